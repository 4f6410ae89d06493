/* The strict provider's entry point, its answer to fi_getinfo, and its fabric.
 * It has one domain for each IPv4 interface, under the interface's name. */
#include "strict.h"

#include <rdma/providers/fi_prov.h>

/* Private flags of libfabric's: add no layers; show the providers that FI_PROVIDER hides. */
#define CORE_PROVIDERS_ONLY (UINT64_C(1) << 59)
#define HIDDEN_PROVIDERS_TOO (UINT64_C(1) << 60)
#define CAPS (FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM)

void broken(const char *rule) {
    fprintf(stderr, "strict: BROKEN RULE: %s\n", rule);
    abort();
}

bool demands_registration(void) {
    return getenv("STRICT_REGISTER") != NULL;
}

void *zeroed(size_t size) {
    void *memory = calloc(1, size);
    if (!memory)
        abort();
    return memory;
}

struct fi_info *inner_info(const char *interface) {
    struct fi_info *hints = fi_allocinfo(), *found = NULL;
    hints->caps = FI_MSG | FI_TAGGED;
    hints->addr_format = FI_SOCKADDR_IN;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    hints->fabric_attr->prov_name = strdup(fi_version() < FI_VERSION(1, 18) ? "net" : "tcp");
    uint64_t flags = CORE_PROVIDERS_ONLY | HIDDEN_PROVIDERS_TOO;
    int error = fi_getinfo(FI_VERSION(1, 17), NULL, NULL, flags, hints, &found);
    fi_freeinfo(hints);
    if (error || !interface)
        return error ? NULL : found;
    /* Some versions ignore a domain's name in the hints. */
    struct fi_info *named = found;
    while (named && strcmp(named->domain_attr->name, interface) != 0)
        named = named->next;
    named = named ? fi_dupinfo(named) : NULL;
    fi_freeinfo(found);
    return named;
}

static int mr_mode(void) {
    return REQUIRED_MR_MODE | (demands_registration() ? FI_MR_LOCAL : 0);
}

static bool can_honour(const struct fi_info *hints, const char *interface) {
    const struct fi_domain_attr *domain = hints->domain_attr;
    const struct fi_tx_attr *tx = hints->tx_attr;
    const struct fi_rx_attr *rx = hints->rx_attr;
    const struct fi_ep_attr *ep = hints->ep_attr;
    return !(hints->caps & ~CAPS) && (!demands_registration() || hints->mode & FI_CONTEXT2) &&
           (!hints->addr_format || hints->addr_format == FI_ADDR_CXI) &&
           (!ep->type || ep->type == FI_EP_RDM) && ep->max_msg_size <= MAX_MESSAGE &&
           !(ep->mem_tag_format >> TAG_BITS) && !(tx->msg_order & ~FI_ORDER_SAS) &&
           tx->inject_size <= INJECT_SIZE && tx->iov_limit <= 1 && rx->iov_limit <= 1 &&
           tx->size <= TX_DEPTH && rx->size <= RX_DEPTH && !(mr_mode() & ~domain->mr_mode) &&
           domain->data_progress != FI_PROGRESS_AUTO &&
           (!domain->auth_key || domain->auth_key_size == AUTH_KEY_SIZE) &&
           (!domain->name || strcmp(domain->name, interface) == 0);
}

static void *copy_of(const void *bytes, size_t size) {
    return memcpy(zeroed(size), bytes, size);
}

static struct fi_info *describe(const struct fi_info *inner, const struct fi_info *hints) {
    struct fi_info *info = fi_allocinfo();
    struct address address = address_of(inner->src_addr);
    info->caps = info->tx_attr->caps = info->rx_attr->caps = CAPS;
    info->mode = demands_registration() ? FI_CONTEXT2 : 0;
    info->addr_format = FI_ADDR_CXI;
    info->src_addrlen = sizeof address;
    info->src_addr = copy_of(&address, sizeof address);
    info->tx_attr->msg_order = info->rx_attr->msg_order = FI_ORDER_SAS;
    info->tx_attr->iov_limit = info->rx_attr->iov_limit = 1;
    info->tx_attr->inject_size = INJECT_SIZE;
    info->tx_attr->size = TX_DEPTH;
    info->rx_attr->size = RX_DEPTH;
    info->ep_attr->type = FI_EP_RDM;
    info->ep_attr->max_msg_size = MAX_MESSAGE;
    info->ep_attr->mem_tag_format = UINT64_C(0xaaaaaaaaaaaaaaaa) >> (64 - TAG_BITS);
    struct fi_domain_attr *domain = info->domain_attr;
    domain->name = strdup(inner->domain_attr->name);
    domain->threading = FI_THREAD_SAFE;
    domain->control_progress = domain->data_progress = FI_PROGRESS_MANUAL;
    domain->resource_mgmt = FI_RM_ENABLED;
    domain->mr_mode = mr_mode();
    domain->mr_key_size = 8;
    domain->mr_iov_limit = 1;
    domain->auth_key_size = AUTH_KEY_SIZE;
    if (hints && hints->domain_attr->auth_key)
        domain->auth_key = copy_of(hints->domain_attr->auth_key, AUTH_KEY_SIZE);
    info->fabric_attr->name = strdup("strict");
    return info;
}

static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
                    const struct fi_info *hints, struct fi_info **found) {
    (void)version, (void)flags;
    static _Thread_local bool asking_tcp;
    *found = NULL;
    if (asking_tcp || node || service)
        return -FI_ENODATA;
    asking_tcp = true;
    struct fi_info *interfaces = inner_info(NULL), **last = found;
    asking_tcp = false;
    for (struct fi_info *inner = interfaces; inner; inner = inner->next) {
        bool listed = false;
        for (struct fi_info *earlier = *found; earlier; earlier = earlier->next)
            listed |= strcmp(earlier->domain_attr->name, inner->domain_attr->name) == 0;
        if (listed || (hints && !can_honour(hints, inner->domain_attr->name)))
            continue;
        *last = describe(inner, hints);
        last = &(*last)->next;
    }
    fi_freeinfo(interfaces);
    return *found ? 0 : -FI_ENODATA;
}

static int close_fabric(struct fid *fabric) {
    free(fabric);
    return 0;
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context) {
    static struct fi_ops fid_ops = {.size = sizeof fid_ops, .close = close_fabric};
    static struct fi_ops_fabric ops = {
        .size = sizeof ops, .domain = open_domain, .trywait = try_wait};
    *opened = zeroed(sizeof **opened);
    **opened = (struct fid_fabric){{FI_CLASS_FABRIC, context, &fid_ops}, &ops, attr->api_version};
    return 0;
}

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void) {
    static struct fi_provider provider = {
        .version = FI_VERSION(1, 0), .name = "strict", .getinfo = get_info, .fabric = open_fabric};
    provider.fi_version = fi_version();
    return &provider;
}
