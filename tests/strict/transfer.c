/* The calls that send, receive, write and read. Every form goes through `post_as`, which checks the
 * rules and refuses one call in four with -FI_EAGAIN. */
#include "strict.h"

/* Marks fi_inject, which has no context and no completion. */
#define UNREPORTED (UINT64_C(1) << 63)
#define ALLOWED_FLAGS                                                                              \
    (FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)

uint64_t checksum(const void *buffer, size_t length) {
    uint64_t sum = 0;
    for (size_t i = 0; i < length && i < 256; i++)
        sum = sum * 31 + ((const uint8_t *)buffer)[i];
    return sum;
}

static bool feigns_being_busy(void) {
    static _Atomic uint64_t calls;
    uint64_t mixed = ++calls * UINT64_C(0x9e3779b97f4a7c15);
    return (mixed ^ mixed >> 31) * UINT64_C(0xbf58476d1ce4e5b9) >> 62 == 0;
}

static void check_region(const struct endpoint *endpoint, const struct region *region,
                         struct iovec piece, uint64_t access) {
    int mr_mode = endpoint->domain->info->domain_attr->mr_mode;
    RULE(region || !(mr_mode & FI_MR_LOCAL) || !piece.iov_len, "a buffer is registered");
    if (!region)
        return;
    struct range range = range_at(piece.iov_base, piece.iov_len);
    RULE(region->domain == endpoint->domain, "a region is of the endpoint's domain");
    RULE(!(mr_mode & FI_MR_ENDPOINT) || (region->enabled && region->endpoint == endpoint),
         "a region is bound to the endpoint that uses it, and enabled");
    RULE(contains(region->range, range), "a buffer lies within its region");
    RULE(region->access & access, "a region allows the access that is made");
    lock(region->domain);
    RULE(!is_stale(region->domain, region->mapping, range),
         "a region is not used once its memory has been unmapped");
    unlock(region->domain);
}

static int admit_send(struct endpoint *endpoint, struct operation *send, fi_addr_t to) {
    const struct av *av = endpoint->av;
    RULE(to < av->count && av->entries[to].uses, "a send goes to an address in the vector");
    send->to = peer_at(endpoint, av->entries[to].location);
    if (endpoint->send_count >= personality->tx_depth)
        return -FI_EAGAIN;
    uint64_t kind = send->kind | (send->has_data ? FI_REMOTE_CQ_DATA : 0);
    return personality->admit ? personality->admit(endpoint, send->to, kind, send->length) : 0;
}

static void start_send(struct endpoint *endpoint, struct operation *send, uint64_t flags) {
    send->is_unreported = flags & UNREPORTED;
    send->owns_buffer = flags & FI_INJECT;
    if (send->owns_buffer)
        send->buffer = copy_of(send->buffer, send->length);
    /* A tagged send may be from a window that its owner goes on changing. */
    send->has_checksum = send->kind & FI_MSG && !send->owns_buffer;
    send->checksum = send->has_checksum ? checksum(send->buffer, send->length) : 0;
    struct counters *counters = &endpoint->counters;
    if (send->kind & FI_SEND) {
        counters->sends++;
        counters->sends_over_eager_limit += send->length > endpoint->eager_limit;
    } else if (send->kind & FI_WRITE) {
        counters->writes++;
        counters->written_bytes += send->length;
    } else {
        counters->reads++;
    }
    queue_send(endpoint, send);
}

static int start(struct endpoint *endpoint, struct operation wanted, fi_addr_t to,
                 bool is_registered, uint64_t flags) {
    bool is_send = !(wanted.kind & FI_RECV);
    if (is_send ? admit_send(endpoint, &wanted, to)
                : endpoint->receive_count >= personality->rx_depth)
        return -FI_EAGAIN;
    if (demands_registration() && !(flags & UNREPORTED)) {
        RULE(wanted.context, "an operation has a context");
        memset(wanted.context, 0xa5, sizeof(struct fi_context2));
    }
    /* cxip_map, efa_rdm_ope_try_fill_desc, rxm_msg_mr_regv: what is not copied is registered. */
    if (!is_registered && (wanted.length > personality->inject_size || wanted.kind & FI_READ))
        release(endpoint->domain,
                map_cached(endpoint->domain, range_at(wanted.buffer, wanted.length)));
    struct operation *operation = copy_of(&wanted, sizeof wanted);
    if (is_send)
        start_send(endpoint, operation, flags);
    else
        post_receive(endpoint, operation);
    return 0;
}

/* `wanted` has its kind, and for a write or read what it says of the target. */
static ssize_t post_as(struct fid_ep *outer, struct operation wanted, struct fi_msg_tagged call,
                       uint64_t flags) {
    struct endpoint *endpoint = (struct endpoint *)outer;
    RULE(endpoint->state == ENABLED, "an endpoint is enabled before it is used");
    RULE(call.iov_count <= 1, "a message has one piece");
    struct iovec piece = call.iov_count ? *call.msg_iov : (struct iovec){0};
    const struct region *region = call.desc ? *call.desc : NULL;
    RULE(personality->tag_bits == 64 || !((call.tag | call.ignore) >> personality->tag_bits),
         "a tag has 48 bits");
    RULE(!(flags & ~(ALLOWED_FLAGS | UNREPORTED)), "only the flags that were offered are used");
    RULE(piece.iov_len <= (flags & FI_INJECT ? personality->inject_size : personality->max_message),
         "a message is within inject_size or max_msg_size");
    /* rxm_iov_desc_to_hmem_iface_dev: memory without a descriptor is taken for the host's. */
    bool on_device = piece.iov_len && is_on_device(piece.iov_base);
    RULE(region || !on_device, "device memory comes with its descriptor");
    if (on_device || !(flags & FI_INJECT))
        check_region(endpoint, region, piece,
                     wanted.kind & (FI_SEND | FI_RECV | FI_READ | FI_WRITE));
    if (feigns_being_busy())
        return -FI_EAGAIN;
    wanted.tag = call.tag;
    wanted.ignore = call.ignore;
    wanted.context = call.context;
    wanted.buffer = on_device ? reachable(range_at(piece.iov_base, piece.iov_len)) : piece.iov_base;
    wanted.length = piece.iov_len;
    lock(endpoint->domain);
    int verdict = start(endpoint, wanted, call.addr, region != NULL, flags);
    if (on_device && verdict == 0 && wanted.kind & (FI_SEND | FI_WRITE))
        endpoint->counters.device_bytes_out += piece.iov_len;
    else if (on_device && verdict == 0)
        endpoint->counters.device_bytes_in += piece.iov_len;
    unlock(endpoint->domain);
    return verdict;
}

/* `kind` is FI_MSG or FI_TAGGED, with FI_SEND or FI_RECV. */
static ssize_t post(struct fid_ep *ep, uint64_t kind, struct fi_msg_tagged call, uint64_t flags) {
    return post_as(ep, (struct operation){.kind = kind}, call, flags);
}

#define CALL(...) ((struct fi_msg_tagged){__VA_ARGS__})
#define ONE(buffer, length) (&(struct iovec){(void *)(buffer), length})

static ssize_t send_message(struct fid_ep *ep, const struct fi_msg *m, uint64_t flags) {
    return post(ep, FI_MSG | FI_SEND,
                CALL(m->msg_iov, m->desc, m->iov_count, m->addr, 0, 0, m->context, 0), flags);
}

static ssize_t send_pieces(struct fid_ep *ep, const struct iovec *pieces, void **desc, size_t count,
                           fi_addr_t to, void *context) {
    return send_message(ep, &(struct fi_msg){pieces, desc, count, to, context, 0}, 0);
}

static ssize_t send_buffer(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
                           fi_addr_t to, void *context) {
    return send_pieces(ep, ONE(buffer, length), &desc, 1, to, context);
}

static ssize_t inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t to) {
    return send_message(ep, &(struct fi_msg){ONE(buffer, length), NULL, 1, to, NULL, 0},
                        FI_INJECT | UNREPORTED);
}

static ssize_t receive_message(struct fid_ep *ep, const struct fi_msg *m, uint64_t flags) {
    return post(ep, FI_MSG | FI_RECV,
                CALL(m->msg_iov, m->desc, m->iov_count, m->addr, 0, 0, m->context, 0), flags);
}

static ssize_t receive_pieces(struct fid_ep *ep, const struct iovec *pieces, void **desc,
                              size_t count, fi_addr_t from, void *context) {
    return receive_message(ep, &(struct fi_msg){pieces, desc, count, from, context, 0}, 0);
}

static ssize_t receive_buffer(struct fid_ep *ep, void *buffer, size_t length, void *desc,
                              fi_addr_t from, void *context) {
    return receive_pieces(ep, ONE(buffer, length), &desc, 1, from, context);
}

static ssize_t tagged_send_message(struct fid_ep *ep, const struct fi_msg_tagged *message,
                                   uint64_t flags) {
    return post(ep, FI_TAGGED | FI_SEND, *message, flags);
}

static ssize_t tagged_send_pieces(struct fid_ep *ep, const struct iovec *pieces, void **desc,
                                  size_t count, fi_addr_t to, uint64_t tag, void *context) {
    return tagged_send_message(ep, &CALL(pieces, desc, count, to, tag, 0, context, 0), 0);
}

static ssize_t tagged_send_buffer(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
                                  fi_addr_t to, uint64_t tag, void *context) {
    return tagged_send_pieces(ep, ONE(buffer, length), &desc, 1, to, tag, context);
}

static ssize_t tagged_inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t to,
                             uint64_t tag) {
    return tagged_send_message(ep, &CALL(ONE(buffer, length), NULL, 1, to, tag, 0, NULL, 0),
                               FI_INJECT | UNREPORTED);
}

static ssize_t tagged_receive_message(struct fid_ep *ep, const struct fi_msg_tagged *message,
                                      uint64_t flags) {
    return post(ep, FI_TAGGED | FI_RECV, *message, flags);
}

static ssize_t tagged_receive_pieces(struct fid_ep *ep, const struct iovec *pieces, void **desc,
                                     size_t count, fi_addr_t from, uint64_t tag, uint64_t ignore,
                                     void *context) {
    return tagged_receive_message(ep, &CALL(pieces, desc, count, from, tag, ignore, context, 0), 0);
}

static ssize_t tagged_receive_buffer(struct fid_ep *ep, void *buffer, size_t length, void *desc,
                                     fi_addr_t from, uint64_t tag, uint64_t ignore, void *context) {
    return tagged_receive_pieces(ep, ONE(buffer, length), &desc, 1, from, tag, ignore, context);
}

static ssize_t post_access(struct fid_ep *ep, uint64_t direction, const struct fi_msg_rma *m,
                           uint64_t flags) {
    const struct domain *domain = ((struct endpoint *)ep)->domain;
    bool has_data = flags & FI_REMOTE_CQ_DATA;
    RULE(domain->info->caps & direction, "no write or read without FI_RMA");
    RULE(m->iov_count == 1 && m->rma_iov_count == 1 && m->rma_iov->len == m->msg_iov->iov_len,
         "a write or read has one piece at each end, of one length");
    RULE(direction == FI_WRITE || !(flags & (FI_INJECT | FI_REMOTE_CQ_DATA)),
         "a read is not injected, and has no data");
    RULE(!has_data || personality->cq_data_size == 8 || m->data <= UINT32_MAX,
         "a write's data is within cq_data_size");
    /* cxip_ep_rma_ops */
    if (has_data && domain->lacks_writedata)
        return -FI_ENOSYS;
    struct operation wanted = {.kind = FI_RMA | direction,
                               .key = m->rma_iov->key,
                               .address = m->rma_iov->addr,
                               .data = m->data,
                               .has_data = has_data};
    return post_as(ep, wanted, CALL(m->msg_iov, m->desc, 1, m->addr, 0, 0, m->context, 0),
                   flags & ~FI_REMOTE_CQ_DATA);
}

#define ACCESS(data)                                                                               \
    (&(struct fi_msg_rma){ONE(buffer, length), &desc, 1, peer,                                     \
                          &(struct fi_rma_iov){address, length, key}, 1, context, data})

static ssize_t read_message(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) {
    return post_access(ep, FI_READ, message, flags);
}

static ssize_t read_buffer(struct fid_ep *ep, void *buffer, size_t length, void *desc,
                           fi_addr_t peer, uint64_t address, uint64_t key, void *context) {
    return read_message(ep, ACCESS(0), 0);
}

static ssize_t write_message(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) {
    return post_access(ep, FI_WRITE, message, flags);
}

static ssize_t write_buffer(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
                            fi_addr_t peer, uint64_t address, uint64_t key, void *context) {
    return write_message(ep, ACCESS(0), 0);
}

static ssize_t write_with_data(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
                               uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key,
                               void *context) {
    return write_message(ep, ACCESS(data), FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma rma_ops = {.size = sizeof rma_ops,
                             .read = read_buffer,
                             .readmsg = read_message,
                             .write = write_buffer,
                             .writemsg = write_message,
                             .writedata = write_with_data};

struct fi_ops_msg message_ops = {.size = sizeof message_ops,
                                 .recv = receive_buffer,
                                 .recvv = receive_pieces,
                                 .recvmsg = receive_message,
                                 .send = send_buffer,
                                 .sendv = send_pieces,
                                 .sendmsg = send_message,
                                 .inject = inject};

struct fi_ops_tagged tagged_ops = {.size = sizeof tagged_ops,
                                   .recv = tagged_receive_buffer,
                                   .recvv = tagged_receive_pieces,
                                   .recvmsg = tagged_receive_message,
                                   .send = tagged_send_buffer,
                                   .sendv = tagged_send_pieces,
                                   .sendmsg = tagged_send_message,
                                   .inject = tagged_inject};
