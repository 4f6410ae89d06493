/* The strict provider's domains and memory regions: authorization keys, provider keys, and
 * FI_MR_ENDPOINT, under which a region serves one endpoint, once bound and enabled. */
#include "strict.h"

/* Room for plait's largest packet: 64 KiB and its headers. */
enum { PACKET_BUFFER = 68 * 1024 };

static int close_region(struct fid *fid) {
    struct region *region = (struct region *)fid;
    if (region->endpoint)
        region->endpoint->regions--;
    region->enabled = false;
    free(region);
    return 0;
}

static int bind_region(struct fid *fid, struct fid *to, uint64_t flags) {
    struct region *region = (struct region *)fid;
    RULE(to->fclass == FI_CLASS_EP && !flags, "a region is bound to an endpoint, without flags");
    RULE(!region->endpoint, "a region is bound once");
    region->endpoint = (struct endpoint *)to;
    RULE(region->endpoint->enabled, "a region is bound to an endpoint that is enabled");
    region->endpoint->regions++;
    return 0;
}

static int control_region(struct fid *fid, int command, void *argument) {
    (void)argument;
    struct region *region = (struct region *)fid;
    if (command != FI_ENABLE)
        return -FI_ENOSYS;
    RULE(region->endpoint, "a region is bound before it is enabled");
    region->enabled = true;
    return 0;
}

static bool refuses(size_t length) {
    static atomic_bool told;
    if (length <= PACKET_BUFFER || !getenv("STRICT_REFUSE_LARGE"))
        return false;
    if (!atomic_exchange(&told, true))
        fprintf(stderr, "strict: refused a registration of %zu bytes\n", length);
    return true;
}

static int register_region(struct fid *domain, const void *start, size_t length, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **opened,
                           void *context) {
    (void)domain, (void)key;
    static struct fi_ops ops = {
        .size = sizeof ops, .close = close_region, .bind = bind_region, .control = control_region};
    RULE(!offset && !flags, "a region has no offset and no flags");
    RULE(!(access & (FI_REMOTE_READ | FI_REMOTE_WRITE)), "no remote access without FI_RMA");
    if (refuses(length))
        return -FI_ENOMEM;
    struct region *region = zeroed(sizeof *region);
    *region = (struct region){.outer = {{FI_CLASS_MR, context, &ops}, region, ~(uintptr_t)region},
                              .start = start,
                              .length = length,
                              .access = access};
    *opened = &region->outer;
    return 0;
}

static int register_pieces(struct fid *domain, const struct iovec *pieces, size_t count,
                           uint64_t access, uint64_t offset, uint64_t key, uint64_t flags,
                           struct fid_mr **opened, void *context) {
    RULE(count == 1, "a region has one piece");
    return register_region(domain, pieces->iov_base, pieces->iov_len, access, offset, key, flags,
                           opened, context);
}

static int register_by_attributes(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags,
                                  struct fid_mr **opened) {
    return register_pieces(domain, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
                           attr->requested_key, flags, opened, attr->context);
}

static int close_domain(struct fid *fid) {
    struct domain *domain = (struct domain *)fid;
    RULE(fi_close(&domain->inner->fid) == 0, "a domain is closed after everything in it");
    fi_close(&domain->fabric->fid);
    fi_freeinfo(domain->info);
    for (struct endpoint *next = domain->endpoints, *closed; (closed = next);) {
        next = closed->older;
        free(closed);
    }
    free(domain);
    return 0;
}

int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
                void *context) {
    (void)fabric;
    static struct fi_ops fid_ops = {.size = sizeof fid_ops, .close = close_domain};
    static struct fi_ops_domain ops = {
        .size = sizeof ops, .av_open = open_av, .cq_open = open_cq, .endpoint = open_endpoint};
    static struct fi_ops_mr mr_ops = {sizeof mr_ops, register_region, register_pieces,
                                      register_by_attributes};
    const struct fi_domain_attr *attr = info->domain_attr;
    const char *key = getenv("STRICT_AUTH_KEY");
    RULE(!(REQUIRED_MR_MODE & ~attr->mr_mode), "a domain keeps the mr_mode that it was given");
    RULE(!attr->auth_key || attr->auth_key_size == AUTH_KEY_SIZE, "an auth_key has 8 bytes");
    RULE(!key || (attr->auth_key && strncmp((char *)attr->auth_key, key, AUTH_KEY_SIZE) == 0),
         "a domain is opened with the job's auth_key");
    struct domain *domain = zeroed(sizeof *domain);
    domain->outer = (struct fid_domain){{FI_CLASS_DOMAIN, context, &fid_ops}, &ops, &mr_ops};
    if (attr->auth_key)
        memcpy(domain->auth_key, attr->auth_key, AUTH_KEY_SIZE);
    domain->info = inner_info(attr->name);
    RULE(domain->info && fi_fabric(domain->info->fabric_attr, &domain->fabric, NULL) == 0 &&
             fi_domain(domain->fabric, domain->info, &domain->inner, NULL) == 0,
         "a domain is one that fi_getinfo listed");
    *opened = &domain->outer;
    return 0;
}
