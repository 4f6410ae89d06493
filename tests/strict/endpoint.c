/* Endpoints: binding, naming, cancelling and closing. An endpoint has no name until it is enabled.
 */
#include "strict.h"

#include <inttypes.h>
#include <limits.h>

static int bind_to(struct fid *fid, struct fid *object, uint64_t flags) {
    struct endpoint *endpoint = (struct endpoint *)fid;
    RULE(endpoint->state == NEW, "an endpoint is bound before it is enabled");
    if (flags & FI_SELECTIVE_COMPLETION)
        return -FI_ENOSYS;
    lock(endpoint->domain);
    if (object->fclass == FI_CLASS_AV) {
        endpoint->av = (struct av *)object;
    } else if (object->fclass == FI_CLASS_EQ) {
        count_binding(endpoint->eq, -1);
        endpoint->eq = (struct eq *)object;
        count_binding(endpoint->eq, 1);
    } else {
        RULE(object->fclass == FI_CLASS_CQ, "an endpoint is bound to queues and a vector");
        endpoint->tx = flags & FI_TRANSMIT ? (struct cq *)object : endpoint->tx;
        endpoint->rx = flags & FI_RECV ? (struct cq *)object : endpoint->rx;
    }
    unlock(endpoint->domain);
    return 0;
}

static int control(struct fid *fid, int command, void *argument) {
    (void)argument;
    struct endpoint *endpoint = (struct endpoint *)fid;
    if (command != FI_ENABLE)
        return -FI_ENOSYS;
    RULE(endpoint->av && endpoint->tx && endpoint->rx && endpoint->state == NEW,
         "an endpoint is enabled once, when it has its queues and its vector");
    int error = listen_for_tethers(endpoint);
    if (error)
        return error;
    lock(endpoint->domain);
    endpoint->wire = open_wire(endpoint->domain->wire_info);
    endpoint->state = ENABLED;
    start_hardware(endpoint);
    unlock(endpoint->domain);
    return 0;
}

static int get_name(struct fid *fid, void *name, size_t *size) {
    struct endpoint *endpoint = (struct endpoint *)fid;
    RULE(endpoint->state == ENABLED, "an endpoint is enabled before fi_getname");
    size_t room = *size;
    *size = personality->address_size;
    if (room < *size)
        return -FI_ETOOSMALL;
    personality->write_address(&endpoint->domain->nic, &endpoint->location, name);
    return 0;
}

static ssize_t cancel(struct fid *fid, void *context) {
    struct endpoint *endpoint = (struct endpoint *)fid;
    lock(endpoint->domain);
    int verdict = cancel_receive(endpoint, context);
    unlock(endpoint->domain);
    return verdict;
}

static int no_option(struct fid *fid, int level, int name, const void *value, size_t size) {
    (void)fid, (void)level, (void)name, (void)value, (void)size;
    return -FI_ENOPROTOOPT;
}

void linger(struct endpoint *endpoint, bool (*waits)(const struct endpoint *), int64_t limit_us) {
    for (int64_t end = now_us() + limit_us; (!waits || waits(endpoint)) && now_us() < end;) {
        poll_endpoint(endpoint);
        unlock(endpoint->domain);
        usleep(100);
        lock(endpoint->domain);
    }
}

/* A NIC would have sent these already. */
static bool has_frames_to_send(const struct endpoint *endpoint) {
    const struct caller *caller;
    const struct peer *peer;
    const struct operation *send;
    LIST_FOREACH (caller, &endpoint->callers, link)
        if (!STAILQ_EMPTY(&caller->answers))
            return true;
    LIST_FOREACH (peer, &endpoint->peers, link)
        TAILQ_FOREACH (send, &peer->sends, link)
            if (send->stage == QUEUED)
                return true;
    return false;
}

/* Appends a line of JSON. The domain's counts start anew, so that the lines add up. */
static void report(struct endpoint *endpoint, int64_t close_us) {
    const char *folder = getenv("STRICT_COUNTERS");
    if (!folder)
        return;
    struct domain *domain = endpoint->domain;
    const struct counters *own = &endpoint->counters;
    const struct {
        const char *name;
        uint64_t value;
    } counts[] = {{"polls", endpoint->polls},
                  {"sends", own->sends},
                  {"sends_over_eager_limit", own->sends_over_eager_limit},
                  {"sends_to_closing", own->sends_to_closing},
                  {"send_errors", own->send_errors},
                  {"receives", own->receives},
                  {"writes", own->writes},
                  {"written_bytes", own->written_bytes},
                  {"reads", own->reads},
                  {"remote_writes", own->remote_writes},
                  {"remote_reads", own->remote_reads},
                  {"denied", own->denied},
                  {"stale_accesses", own->stale_accesses},
                  {"stalls", own->stalls},
                  {"device_bytes_out", own->device_bytes_out},
                  {"device_bytes_in", own->device_bytes_in},
                  {"refused_device_regions", domain->counters.refused_device_regions},
                  {"held_behind_gap", own->held_behind_gap},
                  {"removals", own->removals},
                  {"connections", own->connections},
                  {"events", own->events},
                  {"registrations", domain->counters.registrations},
                  {"watched_registrations", domain->counters.watched_registrations},
                  {"sees_unmapping", sees_unmapping()},
                  {"cache_hits", domain->counters.cache_hits},
                  {"cache_misses", domain->counters.cache_misses},
                  {"pinned_bytes", own->pinned_bytes},
                  {"device_rdma", own->device_rdma},
                  {"shm", own->shm},
                  {"has_event_queue", endpoint->eq != NULL},
                  {"close_ms", (uint64_t)(close_us / MS)}};
    domain->counters = (struct domain_counters){0};
    char path[PATH_MAX], host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    snprintf(path, sizeof path, "%s/strict-%s-%d.jsonl", folder, host, getpid());
    FILE *file = fopen(path, "ae");
    RULE(file, "STRICT_COUNTERS names a folder that can be written");
    fprintf(file, "{\"host\": \"%s\", \"pid\": %d, \"nic\": \"%s\"", host, getpid(),
            domain->info->domain_attr->name);
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
        fprintf(file, ", \"%s\": %" PRIu64, counts[i].name, counts[i].value);
    fputs("}\n", file);
    fclose(file);
}

static void shut_down(struct endpoint *endpoint) {
    int64_t began = now_us();
    stop_hardware(endpoint);
    lock(endpoint->domain);
    endpoint->state = DRAINING;
    if (personality->close)
        personality->close(endpoint);
    linger(endpoint, has_frames_to_send, 20 * MS);
    close_tethers(endpoint);
    discard_receives(endpoint);
    close_wire(endpoint->wire);
    report(endpoint, now_us() - began);
    unlock(endpoint->domain);
}

static int close_endpoint(struct fid *fid) {
    struct endpoint *endpoint = (struct endpoint *)fid;
    RULE(endpoint->regions == 0, "an endpoint is closed after its regions");
    if (endpoint->state == ENABLED)
        shut_down(endpoint);
    lock(endpoint->domain);
    LIST_REMOVE(endpoint, link);
    endpoint->domain->children--;
    unlock(endpoint->domain);
    count_binding(endpoint->eq, -1);
    free(endpoint);
    return 0;
}

int open_endpoint(struct fid_domain *outer, struct fi_info *info, struct fid_ep **opened,
                  void *context) {
    static struct fi_ops fid_ops = {
        .size = sizeof fid_ops, .close = close_endpoint, .bind = bind_to, .control = control};
    static struct fi_ops_ep ops = {.size = sizeof ops, .cancel = cancel, .setopt = no_option};
    static struct fi_ops_cm cm_ops = {.size = sizeof cm_ops, .getname = get_name};
    struct domain *domain = (struct domain *)outer;
    const struct fi_ep_attr *attr = info->ep_attr;
    const uint8_t *domain_key = domain->info->domain_attr->auth_key;
    RULE(!attr->auth_key || (attr->auth_key_size == AUTH_KEY_SIZE && domain_key &&
                             memcmp(attr->auth_key, domain_key, AUTH_KEY_SIZE) == 0),
         "an endpoint's auth_key is its domain's");
    RULE(info->tx_attr->size <= personality->tx_depth &&
             info->rx_attr->size <= personality->rx_depth,
         "an endpoint's queues are no deeper than offered");
    struct endpoint *endpoint = zeroed(sizeof *endpoint);
    endpoint->outer = (struct fid_ep){.fid = {FI_CLASS_EP, context, &fid_ops},
                                      .ops = &ops,
                                      .cm = &cm_ops,
                                      .msg = &message_ops,
                                      .tagged = &tagged_ops,
                                      .rma = &rma_ops};
    endpoint->domain = domain;
    endpoint->wanted_number = -1;
    endpoint->eager_limit = personality->eager_limit;
    TAILQ_INIT(&endpoint->posted);
    TAILQ_INIT(&endpoint->begun);
    TAILQ_INIT(&endpoint->unexpected);
    int error = personality->open_endpoint ? personality->open_endpoint(endpoint, info) : 0;
    if (error) {
        free(endpoint);
        return error;
    }
    lock(domain);
    /* ofi_endpoint_init */
    endpoint->eq = domain->eq;
    count_binding(endpoint->eq, 1);
    LIST_INSERT_HEAD(&domain->endpoints, endpoint, link);
    domain->children++;
    unlock(domain);
    *opened = &endpoint->outer;
    return 0;
}
