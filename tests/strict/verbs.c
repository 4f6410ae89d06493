/* The personality "verbs": an RDM endpoint that poses as "verbs;ofi_rxm", after prov/rxm and
 * prov/verbs of the libfabric that has loaded it. It takes the place of the real ofi_rxm. */
#include "strict.h"

/* enum ibv_wc_status */
enum { WR_FLUSH_ERR = 5, REM_ACCESS_ERR = 10, RETRY_EXC_ERR = 12 };
/* A receive buffer has room for rxm's header and its own bookkeeping too. */
enum { BUFFER_SIZE = 16384, BUFFER_OVERHEAD = 1024, SHARED_RECEIVES = 4096, OWN_RECEIVES = 128 };

static long receive_count;
static bool closes_on_removal;

/* fi_ini reads FI_AV_REMOVE_CLEANUP before it loads any provider, so none can set it. */
static bool was_true_at_start(const char *assignment) {
    FILE *file = fopen("/proc/self/environ", "re");
    RULE(file, "/proc has the environment");
    char *entry = NULL;
    bool found = false;
    for (size_t room = 0; getdelim(&entry, &room, '\0', file) > 0;)
        if (strncmp(entry, assignment, strlen(assignment)) == 0)
            found = is_true(entry + strlen(assignment));
    free(entry);
    fclose(file);
    return found;
}

/* RXM_INI reads its variables after the providers in FI_PROVIDER_PATH are loaded, and before the
 * first fi_getinfo goes on. */
static void read_variables(void) {
    receive_count = setting("FI_OFI_RXM_MSG_RX_SIZE", 0);
    closes_on_removal = was_true_at_start("FI_AV_REMOVE_CLEANUP=");
}

static void write_address(const struct nic *nic, const struct location *at, void *bytes) {
    struct sockaddr_in address = socket_address(at ? *at : (struct location){.ip = nic->ip});
    memcpy(bytes, &address, sizeof address);
}

static struct location read_address(const void *bytes) {
    struct sockaddr_in address;
    memcpy(&address, bytes, sizeof address);
    RULE(address.sin_family == AF_INET, "an address is the socket address that fi_getname gave");
    return (struct location){address.sin_addr, ntohs(address.sin_port), 0};
}

static bool describe(struct fi_info *info, const struct fi_info *hints) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_variables);
    if (!hints || !hints->src_addr)
        return true;
    bool is_here =
        read_address(hints->src_addr).ip.s_addr == read_address(info->src_addr).ip.s_addr;
    memcpy(info->src_addr, hints->src_addr, info->src_addrlen);
    return is_here;
}

/* vrb_hmem_supported asks only the kernel, and rxm_info_to_rxm passes the answer on. */
static bool offers_hmem(uint32_t api_version) {
    (void)api_version;
    return !is_true(getenv("FI_HMEM_DISABLE_P2P"));
}

/* vrb_mr_reg_iface */
static int open_cache(struct domain *domain) {
    domain->has_cache = setting("FI_MR_CACHE_MAX_COUNT", 1) > 0;
    return 0;
}

/* vrb_mr_cache_reg. vrb_mr_cache_close only ends a use, so a cached region's key goes on working.
 */
static struct mapping *map(struct domain *domain, struct range range, uint64_t access,
                           uint64_t flags) {
    if (!domain->has_cache)
        return map_uncached(domain, range, access);
    return flags & NO_CACHE ? map_uncached(domain, range, REMOTE_ACCESS)
                            : map_cached(domain, range);
}

/* rxm_info_to_core, rxm_use_srx */
static bool shares_receives(void) {
    return is_true(getenv("FI_OFI_RXM_USE_SRX"));
}

static uint64_t queue_bytes(long usual_count) {
    return (uint64_t)(receive_count ?: usual_count) * (BUFFER_SIZE + BUFFER_OVERHEAD);
}

static int open_listener(struct endpoint *endpoint, const struct fi_info *info) {
    if (info->src_addr)
        endpoint->wanted_number = (int)read_address(info->src_addr).port;
    endpoint->counters.pinned_bytes = shares_receives() ? queue_bytes(SHARED_RECEIVES) : 0;
    return 0;
}

/* rxm_get_conn: -FI_EAGAIN until there is a connection. rxm_handle_error only logs a refusal, so a
 * dead peer gives -FI_EAGAIN for ever. */
static int await_connection(struct endpoint *endpoint, struct peer *peer, uint64_t kind,
                            size_t length) {
    (void)length;
    /* vrb_poll_cq calls all that a shared queue completes a receive, and rxm reads an old buffer.
     */
    RULE(!(kind & FI_REMOTE_CQ_DATA && shares_receives()),
         "no remote CQ data under a shared queue");
    if (peer->is_connected || peer->is_in_error)
        return 0;
    dial(endpoint, peer);
    run_hardware(endpoint);
    return -FI_EAGAIN;
}

static void enter_error_state(struct peer *peer) {
    peer->is_in_error = fi_version() < FI_VERSION(1, 19);
    peer->is_connected = false;
}

/* vrb_cq_readerr: the request whose retries ran out fails, and the others are flushed. Since 1.19
 * vrb_poll_cq then ends the connection; before, it stays "connected", and flushes every send.
 * rxm_close_conn does not know of a rendezvous that waits for the peer's read, which is stranded.
 */
static struct error fail(struct endpoint *endpoint, struct peer *peer,
                         const struct operation *operation, enum loss loss) {
    (void)endpoint;
    if (operation->stage == ANNOUNCED)
        return (struct error){0};
    if ((loss != TIMED_OUT && loss != BAD_KEY) || peer->is_in_error || !peer->is_connected)
        return (struct error){FI_ECANCELED, WR_FLUSH_ERR};
    enter_error_state(peer);
    return (struct error){FI_EIO, loss == BAD_KEY ? REM_ACCESS_ERR : RETRY_EXC_ERR};
}

/* A remote access error is fatal to the responder's queue pair too. */
static bool deny(struct endpoint *endpoint, struct caller *caller) {
    caller->is_broken = true;
    enter_error_state(caller->peer);
    untie(caller->peer);
    fail_sends(endpoint, caller->peer, RESET);
    return true;
}

static const char *error_text(int code) {
    return code == RETRY_EXC_ERR    ? "transport retry counter exceeded"
           : code == REM_ACCESS_ERR ? "remote access error"
           : code == WR_FLUSH_ERR   ? "Work Request Flushed Error"
                                    : "success";
}

/* rxm_av_remove_handler, which rxm_av_open installs only under FI_AV_REMOVE_CLEANUP. */
static void close_connection(struct endpoint *endpoint, struct peer *peer) {
    if (!closes_on_removal)
        return;
    untie(peer);
    fail_sends(endpoint, peer, RESET);
    hang_up_on(endpoint, peer, true);
    peer->is_connected = peer->is_in_error = false;
}

/* rxm_open_conn: without a shared queue, each connection posts receives of its own. */
static void count_own_receives(struct endpoint *endpoint) {
    const struct peer *peer;
    LIST_FOREACH (peer, &endpoint->peers, link)
        endpoint->counters.pinned_bytes += shares_receives() ? 0 : queue_bytes(OWN_RECEIVES);
}

const struct personality VERBS = {
    .file = "verbs",
    .name = "ofi_rxm",
    .core = "verbs",
    .domain_format = "mlx5_%u",
    .address_format = FI_SOCKADDR_IN,
    .address_size = sizeof(struct sockaddr_in),
    .inject_size = BUFFER_SIZE,
    .max_message = 1 << 30,
    .tx_depth = 2048,
    .rx_depth = 2048,
    /* rxm_ep_init_proto */
    .eager_limit = BUFFER_SIZE,
    .tag_bits = 64,
    .rma_mr_mode = BASIC_MAP,
    .hmem_mr_mode = FI_MR_HMEM,
    .cq_data_size = 4,
    .more_order = FI_ORDER_SAW,
    .takes_local_mr = true,
    /* rxm_handle_comp_error */
    .hides_failed_injects = true,
    .write_address = write_address,
    .read_address = read_address,
    .describe = describe,
    .offers_hmem = offers_hmem,
    .open_domain = open_cache,
    .open_endpoint = open_listener,
    .map = map,
    .deny = deny,
    .admit = await_connection,
    .fail = fail,
    .error_text = error_text,
    .remove_peer = close_connection,
    .close = count_own_receives,
};
