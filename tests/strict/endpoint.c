/* The strict provider's endpoints: binding, naming, cancelling and closing.
 * As under cxi, an endpoint has no name until it is enabled, and a send cannot be cancelled. */
#include "strict.h"

#include <unistd.h>

static int bind_to(struct fid *fid, struct fid *object, uint64_t flags) {
    struct endpoint *endpoint = (struct endpoint *)fid;
    RULE(!endpoint->enabled, "an endpoint is bound before it is enabled");
    if (flags & FI_SELECTIVE_COMPLETION)
        return -FI_ENOSYS;
    struct fid *inner = object->fclass == FI_CLASS_AV ? &((struct av *)object)->inner->fid
                                                      : &((struct cq *)object)->inner->fid;
    return fi_ep_bind(endpoint->inner, inner, flags);
}

static int control(struct fid *fid, int command, void *argument) {
    (void)argument;
    struct endpoint *endpoint = (struct endpoint *)fid;
    if (command != FI_ENABLE)
        return -FI_ENOSYS;
    endpoint->enabled = true;
    return fi_enable(endpoint->inner);
}

static int get_name(struct fid *fid, void *name, size_t *size) {
    struct endpoint *endpoint = (struct endpoint *)fid;
    RULE(endpoint->enabled, "an endpoint is enabled before fi_getname");
    struct sockaddr_in inner;
    size_t inner_size = sizeof inner, room = *size;
    int error = fi_getname(&endpoint->inner->fid, &inner, &inner_size);
    if (error)
        return error;
    struct address address = address_of(&inner);
    *size = sizeof address;
    if (room < sizeof address)
        return -FI_ETOOSMALL;
    memcpy(name, &address, sizeof address);
    return 0;
}

static ssize_t cancel(struct fid *fid, void *context) {
    struct endpoint *endpoint = (struct endpoint *)fid;
    for (size_t i = 0; i < RX_DEPTH; i++)
        if (endpoint->receives[i].pending && endpoint->receives[i].context == context)
            return fi_cancel(&endpoint->inner->fid, &endpoint->receives[i]);
    return -FI_ENOENT;
}

static int close_endpoint(struct fid *fid) {
    struct endpoint *endpoint = (struct endpoint *)fid;
    RULE(endpoint->regions == 0, "an endpoint is closed after its regions");
    endpoint->enabled = false;
    if (getenv("STRICT_SLOW_CLOSE")) {
        fputs("strict: a slow close begins\n", stderr);
        sleep(2);
        fputs("strict: a slow close ends\n", stderr);
    }
    for (size_t i = 0; i < TX_DEPTH; i++)
        endpoint->sends[i].has_checksum = false;
    return fi_close(&endpoint->inner->fid);
}

int open_endpoint(struct fid_domain *outer, struct fi_info *info, struct fid_ep **opened,
                  void *context) {
    static struct fi_ops fid_ops = {
        .size = sizeof fid_ops, .close = close_endpoint, .bind = bind_to, .control = control};
    static struct fi_ops_ep ops = {.size = sizeof ops, .cancel = cancel};
    static struct fi_ops_cm cm_ops = {.size = sizeof cm_ops, .getname = get_name};
    struct domain *domain = (struct domain *)outer;
    const struct fi_ep_attr *attr = info->ep_attr;
    RULE(!attr->auth_key || (attr->auth_key_size == AUTH_KEY_SIZE &&
                             memcmp(attr->auth_key, domain->auth_key, AUTH_KEY_SIZE) == 0),
         "an endpoint's auth_key is its domain's");
    RULE(info->tx_attr->size <= TX_DEPTH && info->rx_attr->size <= RX_DEPTH,
         "an endpoint's queues are no deeper than offered");
    struct fid_ep *inner;
    int error = fi_endpoint(domain->inner, domain->info, &inner, NULL);
    if (error)
        return error;
    struct endpoint *endpoint = zeroed(sizeof *endpoint);
    endpoint->outer = (struct fid_ep){.fid = {FI_CLASS_EP, context, &fid_ops},
                                      .ops = &ops,
                                      .cm = &cm_ops,
                                      .msg = &message_ops,
                                      .tagged = &tagged_ops};
    endpoint->inner = inner;
    endpoint->older = atomic_exchange(&domain->endpoints, endpoint);
    *opened = &endpoint->outer;
    return 0;
}
