/* The personality "cxi": Slingshot, after prov/cxi of libfabric 2.7. */
#include "strict.h"

enum { ANY_PID = NUMBERS - 1, UNTAGGED_RENDEZVOUS_IDS = 256, OVERFLOW_BUFFERS = 3 };
/* enum c_return_code, of the NIC's own headers. */
enum { UNDELIVERABLE = 2, ENTRY_NOT_FOUND = 18, VNI_NOT_FOUND = 25, PTLTE_NOT_FOUND = 26 };

/* struct cxip_addr */
struct address {
    uint32_t pid : 9, nic : 20, pad : 3;
    uint16_t vni, tail;
};

static void write_address(const struct nic *nic, const struct location *at, void *bytes) {
    struct address address = {.pid = at ? number_at(*at) : ANY_PID, .nic = id_of_nic(nic)};
    memcpy(bytes, &address, sizeof address);
}

static struct location read_address(const void *bytes) {
    struct address address;
    memcpy(&address, bytes, sizeof address);
    return locate_numbered(address.nic, address.pid);
}

/* cxip_check_auth_key_info: a key names a service, which each NIC has or lacks. */
static bool accepts_key(const struct fi_domain_attr *domain) {
    const char *valid = getenv("STRICT_AUTH_KEY"), *nics = getenv("STRICT_KEY_NICS");
    return !domain->auth_key ||
           ((!valid || strncmp((char *)domain->auth_key, valid, AUTH_KEY_SIZE) == 0) &&
            (!nics || place_in(nics, domain->name) >= 0));
}

/* cxip_alter_auth_key_validate leaves out the NICs that refuse a key. cxip_getinfo hands back the
 * source address of the hints. */
static bool describe(struct fi_info *info, const struct fi_info *hints) {
    if (hints && hints->src_addr && hints->src_addrlen == sizeof(struct address))
        memcpy(info->src_addr, hints->src_addr, sizeof(struct address));
    return accepts_key(info->domain_attr);
}

/* cxip_getinfo takes FI_HMEM away only from hints that do not ask. It demands no FI_MR_HMEM. */
static bool offers_hmem(uint32_t api_version) {
    (void)api_version;
    return true;
}

/* cxip_nic_get_rgroup_vni: all three variables, with this NIC among the devices; or else a service
 * that the node has for everybody. */
static int default_vni(const char *nic) {
    const char *vnis = getenv("SLINGSHOT_VNIS");
    if (vnis && getenv("SLINGSHOT_SVC_IDS") && place_in(getenv("SLINGSHOT_DEVICES"), nic) >= 0)
        return (uint16_t)strtol(vnis, NULL, 10);
    return setting("STRICT_DEFAULT_SERVICE", 0) ? 1 : -1;
}

/* cxip_domain: writedata turns the key cache off. cxip_mr_enable: so do match events. */
static void choose_keys(struct domain *domain) {
    const char *key_cache = getenv("FI_CXI_PROV_KEY_CACHE");
    domain->lacks_writedata =
        !is_true(getenv("FI_CXI_ENABLE_WRITEDATA")) || !domain->info->domain_attr->cq_data_size;
    domain->caches_keys = domain->lacks_writedata && (!key_cache || is_true(key_cache)) &&
                          !is_true(getenv("FI_CXI_MR_MATCH_EVENTS"));
}

/* cxip_map pins through the cache. cxip_mr_disable_std revokes a region's own key, whereas
 * cxip_mr_prov_cache_disable_std only lowers a count. */
static struct mapping *map(struct domain *domain, struct range range, uint64_t access,
                           uint64_t flags) {
    (void)flags;
    release(domain, map_cached(domain, range));
    struct mapping *mapping = new_mapping(domain, range, access);
    mapping->uses += domain->caches_keys && access & REMOTE_ACCESS;
    return mapping;
}

/* cxip_domain, cxip_gen_auth_key */
static int choose_vni(struct domain *domain) {
    const struct fi_domain_attr *attr = domain->info->domain_attr;
    domain->has_cache = true;
    choose_keys(domain);
    if (attr->auth_key) {
        /* struct cxi_auth_key: a service of 32 bits, and then the VNI. */
        memcpy(&domain->vni, attr->auth_key + 4, sizeof domain->vni);
        return accepts_key(attr) ? 0 : -FI_EINVAL;
    }
    int vni = default_vni(attr->name);
    domain->vni = (uint16_t)vni;
    return vni < 0 ? -FI_ENOSYS : 0;
}

/* cxip_oflow_bufpool_init */
static size_t overflow_room(void) {
    return (size_t)(setting("FI_CXI_OFLOW_BUF_SIZE", 12 * MIB) *
                    setting("FI_CXI_OFLOW_BUF_MIN_POSTED", OVERFLOW_BUFFERS));
}

/* cxip_alloc_endpoint */
static int choose_pid(struct endpoint *endpoint, const struct fi_info *info) {
    struct address source = {.pid = ANY_PID, .nic = id_of_nic(&endpoint->domain->nic)};
    if (info->src_addr)
        memcpy(&source, info->src_addr, sizeof source);
    endpoint->wanted_number = source.pid == ANY_PID ? -1 : (int)source.pid;
    endpoint->counters.pinned_bytes = overflow_room();
    return source.nic == id_of_nic(&endpoint->domain->nic) ? 0 : -FI_EINVAL;
}

/* cxip_send_req_queue refuses a peer that is in flow control; cxip_rdzv_id_alloc has 256 ids. */
static int admit(struct endpoint *endpoint, struct peer *peer, uint64_t kind, size_t length) {
    bool lacks_id = kind & FI_MSG && length > endpoint->eager_limit &&
                    endpoint->untagged_rendezvous >= UNTAGGED_RENDEZVOUS_IDS;
    return peer->flow != FLOWING || lacks_id ? -FI_EAGAIN : 0;
}

static bool awaits_acknowledgement(const struct peer *peer) {
    const struct operation *send;
    TAILQ_FOREACH (send, &peer->sends, link)
        if (send->stage == QUEUED || send->stage == SENT)
            return true;
    return false;
}

static void run_flow_control(struct endpoint *endpoint) {
    /* cxip_recv_pte_cb: buffers that ran out between two polls disable the endpoint for a while. */
    if (endpoint->overflow_bytes && endpoint->overflow_bytes > endpoint->counters.pinned_bytes)
        endpoint->flow_control_until = now_us() + 100 * MS;
    endpoint->overflow_bytes = 0;
    /* cxip_fc_peer_put: when all its sends are accounted for, a peer is told how many it dropped.
     */
    struct peer *peer;
    LIST_FOREACH (peer, &endpoint->peers, link) {
        if (peer->flow != DROPPED || awaits_acknowledgement(peer))
            continue;
        struct operation *notice = zeroed(sizeof *notice);
        *notice = (struct operation){.to = peer, .is_unreported = true};
        peer->flow = NOTIFIED;
        queue_send(endpoint, notice);
    }
}

/* proverr2errno. cxip_send_rdzv_put_cb: once its header is acknowledged, a rendezvous waits for
 * the peer to fetch it, and nothing times that. */
static struct error fail(struct endpoint *endpoint, struct peer *peer,
                         const struct operation *operation, enum loss loss) {
    (void)endpoint, (void)peer;
    if (!operation->kind)
        abort_as("cxip_fc_notify_cb", "a send reached a closing endpoint, which has now gone");
    if (operation->stage == ANNOUNCED)
        return (struct error){0};
    return loss == MISSING   ? (struct error){FI_EIO, PTLTE_NOT_FOUND}
           : loss == BAD_KEY ? (struct error){FI_EIO, ENTRY_NOT_FOUND}
           : loss == FOREIGN ? (struct error){FI_ENOTCONN, VNI_NOT_FOUND}
                             : (struct error){FI_EHOSTUNREACH, UNDELIVERABLE};
}

/* cxip_cq_strerror */
static const char *error_text(int code) {
    return code == PTLTE_NOT_FOUND   ? "PTLTE_NOT_FOUND"
           : code == ENTRY_NOT_FOUND ? "ENTRY_NOT_FOUND"
           : code == VNI_NOT_FOUND   ? "VNI_NOT_FOUND"
           : code == UNDELIVERABLE   ? "UNDELIVERABLE"
                                     : "NO_EVENT";
}

static bool has_sends(const struct endpoint *endpoint) {
    return endpoint->send_count > 0;
}

static bool has_begun_receives(const struct endpoint *endpoint) {
    return !TAILQ_EMPTY(&endpoint->begun);
}

static void wait_for(struct endpoint *endpoint, bool (*outstanding)(const struct endpoint *)) {
    int64_t limit = setting("STRICT_CLOSE_MS", 3000) * MS, unremarkable = limit / 20;
    linger(endpoint, outstanding, unremarkable);
    if (!outstanding(endpoint))
        return;
    fputs("strict: a slow close begins\n", stderr);
    linger(endpoint, outstanding, limit - unremarkable);
    fputs("strict: a slow close ends\n", stderr);
}

/* cxip_free_endpoint: txc_cleanup waits for the sends, while messages are still taken in. Then
 * rxc_msg_disable has them refused, cxip_rxc_recv_req_cleanup waits for the receives that have
 * begun, and rxc_msg_fini frees the hardware, after which the endpoint is missing. */
static void close_in_stages(struct endpoint *endpoint) {
    wait_for(endpoint, has_sends);
    if (now_us() < endpoint->flow_control_until)
        abort_as("rxc_msg_disable", "an endpoint was closed during its flow control");
    endpoint->state = DISABLED;
    wait_for(endpoint, has_begun_receives);
    linger(endpoint, NULL, setting("STRICT_TEARDOWN_MS", 3) * MS);
}

const struct personality CXI = {
    .file = "cxi",
    .name = "cxi",
    .domain_format = "cxi%u",
    .address_format = FI_ADDR_CXI,
    .address_size = sizeof(struct address),
    .inject_size = 192,
    .max_message = UINT32_MAX,
    .tx_depth = 1024,
    .rx_depth = 1024,
    /* cxip_txc_hpc_init_struct: rdzv_threshold + rdzv_get_min */
    .eager_limit = 16384 + 2049,
    .tag_bits = 48,
    .mr_mode = FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY,
    .cq_data_size = 8,
    .takes_keys = true,
    .numbers_endpoints = true,
    .write_address = write_address,
    .read_address = read_address,
    .describe = describe,
    .offers_hmem = offers_hmem,
    .open_domain = choose_vni,
    .open_endpoint = choose_pid,
    .map = map,
    .admit = admit,
    .poll = run_flow_control,
    .fail = fail,
    .error_text = error_text,
    /* cxip_txc_hpc_cancel_msg_send. And cxip_av_remove only frees the entry. */
    .cancel_of_unknown = -FI_ENOENT,
    .close = close_in_stages,
};
