/* The personality "efa": the RDM endpoint of AWS's adapter, after prov/efa of libfabric 2.7. */
#include "strict.h"

/* enum efa_errno */
enum {
    BAD_ADDRESS = 7,
    BAD_DEST_QPN = 9,
    BAD_STATUS = 12,
    UNREACH_REMOTE = 15,
    PKT_ALREADY_PROCESSED = 4104,
    RMA_ADDR = 4111,
    ESTABLISHED_RECV_UNRESP = 4124,
};
enum { MIN_READ_SIZE = MIB, FIRST_DEVICE_WITH_RDMA_BY_DEFAULT = 0xefa2 };

/* struct efa_ep_addr */
struct address {
    uint8_t gid[16];
    uint16_t qpn, pad;
    uint32_t qkey;
    uint64_t next;
};

/* The GID is fe80:: and the EUI-64 of a MAC address. AWS draws 40 bits of that at random; here they
 * are the NIC's id times an odd number, which can be undone. */
#define SCRAMBLE UINT64_C(0x9e3779b97f4a7c15)
#define UNSCRAMBLE UINT64_C(0xf1de83e19937733d)
static const uint8_t GID[16] = {0xfe, 0x80, [8] = 0x08, [11] = 0xff, 0xfe};
static const int MAC_BYTES[5] = {15, 14, 13, 10, 9};

static void write_address(const struct nic *nic, const struct location *at, void *bytes) {
    struct address address = {.qpn = at ? (uint16_t)number_at(*at) : 0, .qkey = at ? at->qkey : 0};
    memcpy(address.gid, GID, sizeof GID);
    for (int i = 0; i < 5; i++)
        address.gid[MAC_BYTES[i]] = (uint8_t)(id_of_nic(nic) * SCRAMBLE >> 8 * i);
    memcpy(bytes, &address, sizeof address);
}

static struct location read_address(const void *bytes) {
    struct address address;
    memcpy(&address, bytes, sizeof address);
    uint64_t mac = 0;
    for (int i = 0; i < 5; i++) {
        mac |= (uint64_t)address.gid[MAC_BYTES[i]] << 8 * i;
        address.gid[MAC_BYTES[i]] = 0;
    }
    uint64_t nic = mac * UNSCRAMBLE & 0xffffffffff;
    RULE(memcmp(address.gid, GID, sizeof GID) == 0 && nic >> 20 == 0 && address.qpn < NUMBERS,
         "an address has the GID and the QPN that fi_getname gave");
    struct location location = locate_numbered((uint32_t)nic, address.qpn);
    location.qkey = address.qkey;
    return location;
}

/* efa_get_user_info */
static bool describe(struct fi_info *info, const struct fi_info *hints) {
    if (hints && hints->caps & FI_REMOTE_COMM && !(hints->caps & FI_LOCAL_COMM))
        info->caps &= ~FI_LOCAL_COMM;
    return true;
}

/* efa_rdm_domain_init. A user's own registration never goes through this cache. */
static int open_cache(struct domain *domain) {
    domain->has_cache = !(domain->info->domain_attr->mr_mode & FI_MR_LOCAL);
    return 0;
}

/* efa_shm_info_create */
static bool has_shm(const struct domain *domain) {
    uint64_t caps = domain->info->caps;
    return setting("FI_EFA_ENABLE_SHM_TRANSFER", 1) &&
           (caps & FI_LOCAL_COMM || !(caps & FI_REMOTE_COMM));
}

/* efa_rdm_cq_configure_wait */
static int check_wait(const struct domain *domain, const struct fi_cq_attr *attr) {
    return attr->wait_obj == FI_WAIT_FD && has_shm(domain) ? -FI_ENOSYS : 0;
}

/* efa_rdm_get_use_device_rdma, which came with 1.18. Before, RDMA was off unless asked for. */
static bool uses_device_rdma(uint32_t api_version) {
    bool can_read = !setting("STRICT_EFA_NO_RDMA_READ", 0), is_on = can_read;
    if (api_version < FI_VERSION(1, 18)) {
        is_on = fi_version() >= FI_VERSION(1, 18) &&
                setting("STRICT_EFA_DEVICE", 0xefa1) >= FIRST_DEVICE_WITH_RDMA_BY_DEFAULT;
        if (is_on && !can_read)
            abort_as("efa_rdm_get_use_device_rdma", "API 1.17 on a newer device without RDMA read");
    }
    is_on = setting("FI_EFA_USE_DEVICE_RDMA", is_on);
    if (is_on && !can_read)
        abort_as("efa_rdm_get_use_device_rdma", "FI_EFA_USE_DEVICE_RDMA without RDMA read");
    return is_on;
}

/* efa_user_info_should_support_hmem */
static bool offers_hmem(uint32_t api_version) {
    return has_driver() && (api_version >= FI_VERSION(1, 18) || uses_device_rdma(api_version));
}

/* efa_base_ep_create_qp: the device chooses the QPN, and efa_generate_rdm_connid the qkey. */
static int open_queue_pair(struct endpoint *endpoint, const struct fi_info *info) {
    (void)info;
    endpoint->location.qkey = (uint32_t)random_number() >> 1;
    endpoint->counters.device_rdma = uses_device_rdma(endpoint->domain->api_version);
    endpoint->counters.shm = has_shm(endpoint->domain);
    return 0;
}

/* efa_base_ep_write_eq_error */
static void raise_event(struct endpoint *endpoint, struct error error) {
    endpoint->counters.events++;
    if (!endpoint->eq)
        abort_as("efa_base_ep_write_eq_error", "an error of no operation, and no event queue");
    RULE(push_event(endpoint->eq, error), "an event queue is read before it is full");
}

/* efa_rdm_peer_reorder_msg: messages are taken in the order of their ids, and one that has failed
 * never comes. Its successors are acknowledged, and kept for good. */
static enum order reorder(struct endpoint *endpoint, struct peer *peer,
                          const struct header *header) {
    if (header->sequence < peer->expected_sequence) {
        /* The sign is upstream's. */
        raise_event(endpoint, (struct error){-FI_EALREADY, PKT_ALREADY_PROCESSED});
        return NEVER_DELIVERED;
    }
    if (header->sequence > peer->expected_sequence) {
        endpoint->counters.held_behind_gap++;
        return NEVER_DELIVERED;
    }
    /* efa_rdm_pke_handle_tx_error: a handshake that fails in an unusual way, for one. */
    long interval = setting("STRICT_EFA_STRAY_ERRORS", 0);
    if (interval && peer->expected_sequence % interval == 0)
        raise_event(endpoint, (struct error){FI_EREMOTEIO, BAD_STATUS});
    peer->expected_sequence++;
    return IN_ORDER;
}

/* efa_rdm_pke_proc_longcts_rtw: without the device's RDMA, only the target hears of a bad key. */
static bool deny(struct endpoint *endpoint, struct caller *caller) {
    (void)caller;
    if (!endpoint->counters.device_rdma)
        raise_event(endpoint, (struct error){FI_EINVAL, RMA_ADDR});
    return endpoint->counters.device_rdma;
}

/* to_fi_errno, efa_rdm_cq_process_prov_errno. Only the end that moves a large message's bytes
 * learns of a failure: the receiver if it reads them, and otherwise the sender. */
static struct error fail(struct endpoint *endpoint, struct peer *peer,
                         const struct operation *operation, enum loss loss) {
    bool is_receive = operation->kind & FI_RECV;
    size_t length = is_receive ? operation->message_length : operation->length;
    bool is_read = endpoint->counters.device_rdma && length >= MIN_READ_SIZE;
    if (is_receive ? !is_read : is_read && operation->stage == ANNOUNCED)
        return (struct error){0};
    if (loss == BAD_KEY)
        return (struct error){FI_EINVAL, BAD_ADDRESS};
    if (loss == MISSING)
        return (struct error){FI_ENOTCONN, BAD_DEST_QPN};
    return peer->has_answered || is_receive
               ? (struct error){FI_ECONNABORTED, ESTABLISHED_RECV_UNRESP}
               : (struct error){FI_EHOSTUNREACH, UNREACH_REMOTE};
}

static const char *error_text(int code) {
    return code == BAD_DEST_QPN              ? "Bad queue pair (QP) number"
           : code == BAD_ADDRESS             ? "Remote memory registration is invalid"
           : code == UNREACH_REMOTE          ? "Unreachable remote"
           : code == ESTABLISHED_RECV_UNRESP ? "Unresponsive receiver"
                                             : "Success";
}

/* efa_rdm_peer_destruct: the peer's operations go without a completion, and its ids start anew, at
 * this end alone. */
static void forget(struct endpoint *endpoint, struct peer *peer) {
    struct caller *caller;
    if (has_live_sends(peer))
        untie(peer);
    discard_sends(endpoint, peer);
    LIST_FOREACH (caller, &endpoint->callers, link)
        if (caller->peer == peer)
            fail_arrival(endpoint, caller, false);
    peer->next_sequence = peer->expected_sequence = 0;
}

const struct personality EFA = {
    .file = "efa",
    .name = "efa",
    .domain_format = "efa_%u-rdm",
    .address_format = FI_ADDR_EFA,
    .address_size = sizeof(struct address),
    .inject_size = 4096,
    .max_message = SIZE_MAX,
    .tx_depth = 4096,
    .rx_depth = 8192,
    /* efa_hmem_info_init_protocol_thresholds: a medium message needs no receive either. */
    .eager_limit = 65536,
    .tag_bits = 64,
    .rma_mr_mode = BASIC_MAP,
    /* efa_user_info_alter_rdm */
    .hmem_mr_mode = FI_MR_HMEM,
    .cq_data_size = 4,
    .takes_local_mr = true,
    .numbers_endpoints = true,
    .write_address = write_address,
    .read_address = read_address,
    .describe = describe,
    .offers_hmem = offers_hmem,
    .open_domain = open_cache,
    .open_cq = check_wait,
    .open_endpoint = open_queue_pair,
    .deny = deny,
    .arrive = reorder,
    .fail = fail,
    .error_text = error_text,
    .remove_peer = forget,
};
