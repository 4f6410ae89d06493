/* The strict provider's sends and receives. Every form goes through `post`, which checks the
 * rules, refuses one call in four with -FI_EAGAIN, and hands the rest to TCP. */
#include "strict.h"

/* Marks fi_inject, which has no context and no completion. */
#define UNREPORTED (UINT64_C(1) << 63)
#define ALLOWED_FLAGS                                                                              \
    (FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)

static uint64_t checksum(const void *buffer, size_t length) {
    uint64_t sum = 0;
    for (size_t i = 0; i < length && i < 256; i++)
        sum = sum * 31 + ((const uint8_t *)buffer)[i];
    return sum;
}

void *finish(struct operation *operation) {
    RULE(!operation->has_checksum ||
             operation->checksum == checksum(operation->buffer, operation->length),
         "a send's buffer is left alone until its completion");
    void *context = operation->context;
    operation->pending = false;
    return context;
}

static bool feigns_being_busy(void) {
    static _Atomic uint64_t calls;
    uint64_t mixed = ++calls * UINT64_C(0x9e3779b97f4a7c15);
    return (mixed ^ mixed >> 31) * UINT64_C(0xbf58476d1ce4e5b9) >> 62 == 0;
}

static struct operation *free_place(struct operation *queue, size_t depth) {
    for (size_t i = 0; i < depth; i++)
        if (!queue[i].pending && !atomic_exchange(&queue[i].pending, true))
            return &queue[i];
    return NULL;
}

static void check_region(const struct endpoint *endpoint, const struct region *region,
                         struct iovec piece, uint64_t access) {
    RULE(region || !demands_registration() || !piece.iov_len, "a buffer is registered");
    if (!region)
        return;
    const char *start = piece.iov_base;
    RULE(region->enabled && region->endpoint == endpoint,
         "a region is bound to the endpoint that uses it, and enabled");
    RULE(start >= region->start && start + piece.iov_len <= region->start + region->length,
         "a buffer lies within its region");
    RULE(region->access & access, "a region allows the access that is made");
}

static ssize_t hand_to_tcp(struct fid_ep *tcp, uint64_t kind, struct fi_msg_tagged tagged,
                           uint64_t flags) {
    struct iovec piece = *tagged.msg_iov;
    struct fi_msg plain = {&piece, NULL, 1, tagged.addr, tagged.context, 0};
    if (flags & UNREPORTED)
        return kind & FI_MSG
                   ? fi_inject(tcp, piece.iov_base, piece.iov_len, tagged.addr)
                   : fi_tinject(tcp, piece.iov_base, piece.iov_len, tagged.addr, tagged.tag);
    if (kind & FI_SEND)
        return kind & FI_MSG ? fi_sendmsg(tcp, &plain, flags) : fi_tsendmsg(tcp, &tagged, flags);
    return kind & FI_MSG ? fi_recvmsg(tcp, &plain, flags) : fi_trecvmsg(tcp, &tagged, flags);
}

/* `kind` is FI_MSG or FI_TAGGED, with FI_SEND or FI_RECV. */
static ssize_t post(struct fid_ep *outer, uint64_t kind, struct fi_msg_tagged call,
                    uint64_t flags) {
    struct endpoint *endpoint = (struct endpoint *)outer;
    RULE(endpoint->enabled, "an endpoint is enabled before it is used");
    RULE(call.iov_count <= 1, "a message has one piece");
    struct iovec piece = call.iov_count ? *call.msg_iov : (struct iovec){0};
    RULE(!((call.tag | call.ignore) >> TAG_BITS), "a tag has 48 bits");
    RULE(!(flags & ~(ALLOWED_FLAGS | UNREPORTED)), "only the flags that were offered are used");
    RULE(piece.iov_len <= (flags & FI_INJECT ? INJECT_SIZE : MAX_MESSAGE),
         "a message is within inject_size or max_msg_size");
    if (!(flags & FI_INJECT))
        check_region(endpoint, call.desc ? *call.desc : NULL, piece, kind & (FI_SEND | FI_RECV));
    if (feigns_being_busy())
        return -FI_EAGAIN;
    void *context = call.context;
    call.msg_iov = &piece;
    call.iov_count = 1;
    call.desc = NULL;
    if (flags & UNREPORTED)
        return hand_to_tcp(endpoint->inner, kind, call, flags);

    struct operation *operation = kind & FI_SEND ? free_place(endpoint->sends, TX_DEPTH)
                                                 : free_place(endpoint->receives, RX_DEPTH);
    if (!operation)
        return -FI_EAGAIN;
    if (demands_registration()) {
        RULE(context, "an operation has a context");
        memset(context, 0xa5, sizeof(struct fi_context2));
    }
    /* A tagged send may be from a window that its owner goes on changing. */
    operation->has_checksum = kind == (FI_MSG | FI_SEND) && !(flags & FI_INJECT);
    operation->checksum = operation->has_checksum ? checksum(piece.iov_base, piece.iov_len) : 0;
    operation->context = context;
    operation->buffer = piece.iov_base;
    operation->length = piece.iov_len;
    call.context = operation;
    ssize_t error = hand_to_tcp(endpoint->inner, kind, call, flags | FI_COMPLETION);
    if (error)
        operation->pending = false;
    return error;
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
