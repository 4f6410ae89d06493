/* The entry point, the settings, and the objects that hold little state. An endpoint's name is its
 * pointer, and so is its fi_addr_t. */
#include "../strict/description.h"
#include "nic.h"

#include <rdma/providers/fi_prov.h>

#define CAPS                                                                                       \
    (FI_MSG | FI_TAGGED | FI_RMA | FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ |       \
     FI_REMOTE_WRITE)

struct settings settings;

static double setting(const char *variable, double otherwise, double most) {
    const char *text = getenv(variable);
    if (!text)
        return otherwise;
    char *end;
    double value = strtod(text, &end);
    if (*end || !(value >= 1 && value <= most))
        DIE("%s=%s is not a number from 1 to %.0f", variable, text, most);
    return value;
}

__attribute__((constructor)) static void read_settings(void) {
    settings.nics = (unsigned)setting("MODEL_NICS", 4, 32);
    settings.seconds_per_byte = 1e-9 / setting("MODEL_GBS", 25, 1000);
    settings.latency = 1e-9 * setting("MODEL_LATENCY_NS", 2000, 1e6);
}

double model_bytes_per_second(void) {
    return settings.nics / settings.seconds_per_byte;
}

void *new_object(size_t size) {
    void *object = aligned_alloc(LINE, (size + LINE - 1) / LINE * LINE);
    if (!object)
        DIE("out of memory");
    return memset(object, 0, size);
}

static int close_nothing(struct fid *fid) {
    (void)fid;
    return 0;
}

static struct fi_ops plain_ops = {.size = sizeof plain_ops, .close = close_nothing};

static int close_endpoint(struct fid *fid) {
    struct endpoint *endpoint = (struct endpoint *)fid;
    endpoint->is_closed = true;
    if (endpoint->queue)
        endpoint->queue->endpoint = NULL;
    return 0;
}

static int bind_queue(struct fid *fid, struct fid *object, uint64_t flags) {
    (void)flags;
    struct endpoint *endpoint = (struct endpoint *)fid;
    struct queue *queue = (struct queue *)object;
    if (object->fclass != FI_CLASS_CQ)
        return 0;
    if ((endpoint->queue || queue->endpoint) && endpoint->queue != queue)
        DIE("the model gives an endpoint one completion queue, of its own");
    endpoint->queue = queue;
    queue->endpoint = endpoint;
    return 0;
}

static int enable(struct fid *fid, int command, void *argument) {
    (void)fid, (void)argument;
    return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

static int get_name(struct fid *endpoint, void *name, size_t *size) {
    fi_addr_t address = (uintptr_t)endpoint;
    bool fits = *size >= sizeof address;
    *size = sizeof address;
    if (fits)
        memcpy(name, &address, sizeof address);
    return fits ? 0 : -FI_ETOOSMALL;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
                         void *context) {
    (void)info;
    static struct fi_ops fid_ops = {
        .size = sizeof fid_ops, .close = close_endpoint, .bind = bind_queue, .control = enable};
    static struct fi_ops_ep ops = {.size = sizeof ops, .cancel = cancel_receive};
    static struct fi_ops_cm naming = {.size = sizeof naming, .getname = get_name};
    struct endpoint *endpoint = new_object(sizeof *endpoint);
    endpoint->outer = (struct fid_ep){{FI_CLASS_EP, context, &fid_ops},
                                      &ops,
                                      &naming,
                                      &message_ops,
                                      &rma_ops,
                                      &tagged_ops,
                                      NULL,
                                      NULL};
    endpoint->nic = (struct nic *)domain;
    for (int tagged = 0; tagged < 2; tagged++) {
        TAILQ_INIT(&endpoint->posted[tagged]);
        TAILQ_INIT(&endpoint->unexpected[tagged]);
    }
    TAILQ_INIT(&endpoint->spare);
    *opened = &endpoint->outer;
    return 0;
}

static int insert(struct fid_av *av, const void *names, size_t count, fi_addr_t *addresses,
                  uint64_t flags, void *context) {
    (void)av, (void)flags, (void)context;
    memcpy(addresses, names, count * sizeof *addresses);
    return (int)count;
}

static int open_av(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened,
                   void *context) {
    (void)domain, (void)attr;
    static struct fi_ops_av ops = {.size = sizeof ops, .insert = insert};
    *opened = new_object(sizeof **opened);
    **opened = (struct fid_av){{FI_CLASS_AV, context, &plain_ops}, &ops};
    return 0;
}

static int open_nic(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
                    void *context) {
    (void)fabric, (void)info;
    static struct fi_ops_domain ops = {
        .size = sizeof ops, .av_open = open_av, .cq_open = open_queue, .endpoint = open_endpoint};
    struct nic *nic = new_object(sizeof *nic);
    nic->outer = (struct fid_domain){{FI_CLASS_DOMAIN, context, &plain_ops}, &ops, &region_ops};
    add_nic(nic);
    *opened = &nic->outer;
    return 0;
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context) {
    static struct fi_ops_fabric ops = {.size = sizeof ops, .domain = open_nic};
    *opened = new_object(sizeof **opened);
    **opened = (struct fid_fabric){{FI_CLASS_FABRIC, context, &plain_ops}, &ops, attr->api_version};
    return 0;
}

static struct fi_info *describe(unsigned index) {
    char name[16];
    snprintf(name, sizeof name, "nic%u", index);
    struct fi_info *info = fi_allocinfo();
    info->caps = CAPS;
    *info->tx_attr = (struct fi_tx_attr){.caps = CAPS,
                                         .inject_size = INJECT_SIZE,
                                         .size = DEPTH,
                                         .iov_limit = 1,
                                         .rma_iov_limit = 1};
    *info->rx_attr = (struct fi_rx_attr){.caps = CAPS, .size = DEPTH, .iov_limit = 1};
    *info->ep_attr = (struct fi_ep_attr){.type = FI_EP_RDM, .max_msg_size = 1 << 30};
    *info->domain_attr = (struct fi_domain_attr){.name = strdup(name),
                                                 .threading = FI_THREAD_DOMAIN,
                                                 .mr_mode = FI_MR_PROV_KEY | FI_MR_ALLOCATED,
                                                 .mr_key_size = 8,
                                                 .cq_data_size = 4};
    info->fabric_attr->name = strdup("model");
    info->nic = describe_nic((uint64_t)(8e-9 / settings.seconds_per_byte + 0.5));
    return info;
}

static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
                    const struct fi_info *hints, struct fi_info **found) {
    (void)version, (void)flags;
    if (node || service || !hints || hints->caps & ~CAPS || hints->ep_attr->type != FI_EP_RDM)
        return -FI_ENODATA;
    for (unsigned index = 0; index < settings.nics; index++, found = &(*found)->next)
        *found = describe(index);
    return 0;
}

struct fi_provider *fi_prov_ini(void) {
    static struct fi_provider provider = {
        .version = 1, .name = "model", .getinfo = get_info, .fabric = open_fabric};
    provider.fi_version = fi_version();
    return &provider;
}
