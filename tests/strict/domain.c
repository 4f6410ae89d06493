/* Domains: one NIC each, with the lock over all that is opened on it. */
#include "strict.h"

void lock(struct domain *domain) {
    pthread_mutex_lock(&domain->lock);
}

void unlock(struct domain *domain) {
    pthread_mutex_unlock(&domain->lock);
}

void count_child(struct domain *domain, int change) {
    lock(domain);
    domain->children += change;
    unlock(domain);
}

static int close_domain(struct fid *fid) {
    struct domain *domain = (struct domain *)fid;
    RULE(domain->children == 0, "a domain is closed after everything in it");
    count_binding(domain->eq, -1);
    destroy_mappings(domain);
    fi_freeinfo(domain->info);
    fi_freeinfo(domain->wire_info);
    free(domain);
    return 0;
}

static int bind_queue(struct fid *fid, struct fid *queue, uint64_t flags) {
    struct domain *domain = (struct domain *)fid;
    RULE(queue->fclass == FI_CLASS_EQ && !flags && !domain->eq,
         "a domain is bound to one event queue, without flags");
    domain->eq = (struct eq *)queue;
    count_binding(domain->eq, 1);
    return 0;
}

int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
                void *context) {
    static struct fi_ops fid_ops = {
        .size = sizeof fid_ops, .close = close_domain, .bind = bind_queue};
    static struct fi_ops_domain ops = {
        .size = sizeof ops, .av_open = open_av, .cq_open = open_cq, .endpoint = open_endpoint};
    const struct fi_domain_attr *attr = info->domain_attr;
    RULE(!(required_mr_mode(info->caps) & ~attr->mr_mode & ~FI_MR_LOCAL),
         "a domain keeps the mr_mode that it was given");
    RULE(!attr->auth_key || attr->auth_key_size == AUTH_KEY_SIZE, "an auth_key has 8 bytes");
    find_driver();
    struct domain *domain = zeroed(sizeof *domain);
    domain->outer = (struct fid_domain){{FI_CLASS_DOMAIN, context, &fid_ops}, &ops, &region_ops};
    pthread_mutex_init(&domain->lock, NULL);
    TAILQ_INIT(&domain->mappings);
    domain->info = fi_dupinfo(info);
    domain->api_version = fabric->api_version;
    if (find_nic(attr->name, &domain->nic))
        domain->wire_info = describe_wire(domain->nic.interface);
    int error = domain->wire_info ? personality->open_domain(domain) : -FI_ENODEV;
    if (error)
        close_domain(&domain->outer.fid);
    else
        *opened = &domain->outer;
    return error;
}
