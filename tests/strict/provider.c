/* The entry point, the answer to fi_getinfo, and the fabric. */
#include "strict.h"

#include <dlfcn.h>
#include <rdma/providers/fi_prov.h>

#define CAPS (FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM)
#define RMA_DIRECTIONS (FI_READ | FI_WRITE | REMOTE_ACCESS)

const struct personality *personality;

bool demands_registration(void) {
    return getenv("STRICT_REGISTER") != NULL;
}

int required_mr_mode(uint64_t caps) {
    return personality->mr_mode | (caps & FI_RMA ? personality->rma_mr_mode : 0) |
           (caps & FI_HMEM ? personality->hmem_mr_mode : 0) |
           (demands_registration() ? FI_MR_LOCAL : 0);
}

/* ofi_get_caps: RMA and FI_HMEM are there only if they are asked for, and RMA in all directions if
 * none is named. */
static uint64_t caps_for(const struct fi_info *hints) {
    uint64_t wanted = hints ? hints->caps : FI_RMA;
    uint64_t caps = CAPS | (wanted & FI_HMEM);
    if (!personality->cq_data_size || !(wanted & FI_RMA))
        return caps;
    return caps | FI_RMA | (wanted & RMA_DIRECTIONS ?: RMA_DIRECTIONS);
}

static void name_domain(const struct nic *nic, char name[MAX_NAME]) {
    if (personality->domain_format)
        snprintf(name, MAX_NAME, personality->domain_format, nic->index);
    else
        snprintf(name, MAX_NAME, "%s", nic->interface);
}

bool find_nic(const char *domain_name, struct nic *found) {
    struct nic nics[MAX_NICS];
    for (size_t i = 0, count = list_nics(nics); i < count; i++) {
        char name[MAX_NAME];
        name_domain(&nics[i], name);
        *found = nics[i];
        if (strcmp(name, domain_name) == 0)
            return true;
    }
    return false;
}

static uint64_t tag_mask(void) {
    return UINT64_MAX >> (64 - personality->tag_bits);
}

static bool takes_key(const uint8_t *key, size_t size) {
    return !key || (personality->takes_keys && size == AUTH_KEY_SIZE);
}

static bool can_honour(const struct fi_info *hints, const char *name) {
    const struct personality *own = personality;
    const struct fi_domain_attr *domain = hints->domain_attr;
    const struct fi_tx_attr *tx = hints->tx_attr;
    const struct fi_rx_attr *rx = hints->rx_attr;
    const struct fi_ep_attr *ep = hints->ep_attr;
    const char *provider = hints->fabric_attr->prov_name;
    return !(hints->caps & ~caps_for(hints)) && domain->cq_data_size <= own->cq_data_size &&
           (!demands_registration() || hints->mode & FI_CONTEXT2) &&
           (!own->core || !provider || strstr(provider, own->core)) &&
           (!hints->addr_format || hints->addr_format == own->address_format) &&
           (!ep->type || ep->type == FI_EP_RDM) && ep->max_msg_size <= own->max_message &&
           !(ep->mem_tag_format & ~tag_mask()) &&
           !(tx->msg_order & ~(FI_ORDER_SAS | own->more_order)) &&
           tx->inject_size <= own->inject_size && tx->iov_limit <= 1 && rx->iov_limit <= 1 &&
           tx->size <= own->tx_depth && rx->size <= own->rx_depth &&
           !(required_mr_mode(hints->caps) & ~domain->mr_mode) &&
           domain->data_progress != FI_PROGRESS_AUTO &&
           takes_key(domain->auth_key, domain->auth_key_size) &&
           takes_key(ep->auth_key, ep->auth_key_size) &&
           (!domain->name || strcmp(domain->name, name) == 0);
}

/* cxip_alter_auth_key: an endpoint's key is its domain's too, and no key has the size 0. */
static void copy_keys(struct fi_info *info, const struct fi_info *hints) {
    const uint8_t *endpoints = hints->ep_attr->auth_key;
    const uint8_t *domains = hints->domain_attr->auth_key ?: endpoints;
    if (domains) {
        info->domain_attr->auth_key = copy_of(domains, AUTH_KEY_SIZE);
        info->domain_attr->auth_key_size = AUTH_KEY_SIZE;
    }
    if (endpoints) {
        info->ep_attr->auth_key = copy_of(endpoints, AUTH_KEY_SIZE);
        info->ep_attr->auth_key_size = AUTH_KEY_SIZE;
    }
}

static struct fi_info *describe(const struct nic *nic, const char *name,
                                const struct fi_info *hints) {
    struct fi_info *info = fi_allocinfo();
    info->caps = info->tx_attr->caps = info->rx_attr->caps = caps_for(hints);
    info->mode = demands_registration() ? FI_CONTEXT2 : 0;
    info->addr_format = personality->address_format;
    info->src_addrlen = personality->address_size;
    info->src_addr = zeroed(info->src_addrlen);
    personality->write_address(nic, NULL, info->src_addr);
    info->tx_attr->msg_order = info->rx_attr->msg_order = FI_ORDER_SAS | personality->more_order;
    info->tx_attr->iov_limit = info->rx_attr->iov_limit = 1;
    info->tx_attr->rma_iov_limit = info->caps & FI_RMA ? 1 : 0;
    info->nic =
        personality->cq_data_size ? describe_nic((uint64_t)setting("STRICT_GBIT", 0)) : NULL;
    info->tx_attr->inject_size = personality->inject_size;
    info->tx_attr->size = personality->tx_depth;
    info->rx_attr->size = personality->rx_depth;
    info->ep_attr->type = FI_EP_RDM;
    info->ep_attr->max_msg_size = personality->max_message;
    info->ep_attr->mem_tag_format = UINT64_C(0xaaaaaaaaaaaaaaaa) & tag_mask();
    struct fi_domain_attr *domain = info->domain_attr;
    domain->name = strdup(name);
    domain->threading = FI_THREAD_SAFE;
    domain->control_progress = domain->data_progress = FI_PROGRESS_MANUAL;
    domain->resource_mgmt = FI_RM_ENABLED;
    domain->mr_mode = required_mr_mode(info->caps);
    domain->cq_data_size = personality->cq_data_size;
    domain->mr_key_size = 8;
    domain->mr_iov_limit = 1;
    info->fabric_attr->name = strdup(personality->file);
    /* libfabric appends the name of a layer to that of its core. */
    info->fabric_attr->prov_name = personality->core ? strdup(personality->core) : NULL;
    if (!hints)
        return info;
    /* efa_user_info_alter_rdm, rxm_alter_info */
    if (personality->takes_local_mr)
        domain->mr_mode |= hints->domain_attr->mr_mode & FI_MR_LOCAL;
    copy_keys(info, hints);
    return info;
}

static bool offers_hmem(uint32_t api_version) {
    return personality->offers_hmem && !setting("STRICT_NO_HMEM", 0) &&
           personality->offers_hmem(api_version);
}

static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
                    const struct fi_info *hints, struct fi_info **found) {
    (void)flags;
    *found = NULL;
    if (node || service || (hints && hints->caps & FI_HMEM && !offers_hmem(version)))
        return -FI_ENODATA;
    struct nic nics[MAX_NICS];
    struct fi_info **last = found;
    for (size_t i = 0, count = list_nics(nics); i < count; i++) {
        char name[MAX_NAME];
        name_domain(&nics[i], name);
        if (hints && !can_honour(hints, name))
            continue;
        struct fi_info *info = describe(&nics[i], name, hints);
        if (personality->describe(info, hints)) {
            *last = info;
            last = &info->next;
        } else {
            fi_freeinfo(info);
        }
    }
    return *found ? 0 : -FI_ENODATA;
}

static int close_fabric(struct fid *fabric) {
    free(fabric);
    return 0;
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context) {
    static struct fi_ops fid_ops = {.size = sizeof fid_ops, .close = close_fabric};
    static struct fi_ops_fabric ops = {
        .size = sizeof ops, .domain = open_domain, .eq_open = open_eq, .trywait = try_wait};
    *opened = zeroed(sizeof **opened);
    **opened = (struct fid_fabric){{FI_CLASS_FABRIC, context, &fid_ops}, &ops, attr->api_version};
    return 0;
}

static const struct personality *personality_of_this_file(void) {
    const struct personality *all[] = {&CXI, &EFA, &VERBS, &PLAIN, NULL};
    Dl_info library;
    RULE(dladdr(&personality, &library), "the loader knows this library");
    for (const struct personality **it = all; *it; it++)
        if (strstr(basename(library.dli_fname), (*it)->file))
            return *it;
    broken("the library's file is named for a personality");
}

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void) {
    /* Of two providers with one name, libfabric takes that with the higher version. */
    static struct fi_provider provider = {
        .version = FI_VERSION(999, 0), .getinfo = get_info, .fabric = open_fabric};
    personality = personality_of_this_file();
    if (!sees_unmapping())
        start_monitor();
    provider.name = personality->name;
    provider.fi_version = fi_version();
    return &provider;
}
