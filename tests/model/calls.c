/* libfabric's forms of each call. Descriptors are not needed, and sources are not matched. */
#include "nic.h"

static ssize_t untagged_receive(struct fid_ep *ep, void *bytes, size_t length, void *desc,
                                fi_addr_t from, void *context) {
    (void)desc, (void)from;
    return post_receive(ep, false, bytes, length, 0, 0, context);
}

static ssize_t untagged_send(struct fid_ep *ep, const void *bytes, size_t length, void *desc,
                             fi_addr_t to, void *context) {
    (void)desc;
    return send_message(ep, FI_MSG, bytes, length, to, 0, context);
}

static ssize_t untagged_sendmsg(struct fid_ep *ep, const struct fi_msg *call, uint64_t flags) {
    (void)flags;
    return untagged_send(ep, call->msg_iov->iov_base, call->msg_iov->iov_len, NULL, call->addr,
                         call->context);
}

static ssize_t untagged_inject(struct fid_ep *ep, const void *bytes, size_t length, fi_addr_t to) {
    return length > INJECT_SIZE ? -FI_EMSGSIZE : untagged_send(ep, bytes, length, NULL, to, NULL);
}

struct fi_ops_msg message_ops = {.size = sizeof message_ops,
                                 .recv = untagged_receive,
                                 .send = untagged_send,
                                 .sendmsg = untagged_sendmsg,
                                 .inject = untagged_inject};

static ssize_t tagged_receive(struct fid_ep *ep, void *bytes, size_t length, void *desc,
                              fi_addr_t from, uint64_t tag, uint64_t ignore, void *context) {
    (void)desc, (void)from;
    return post_receive(ep, true, bytes, length, tag, ignore, context);
}

static ssize_t tagged_send(struct fid_ep *ep, const void *bytes, size_t length, void *desc,
                           fi_addr_t to, uint64_t tag, void *context) {
    (void)desc;
    return send_message(ep, FI_TAGGED, bytes, length, to, tag, context);
}

static ssize_t tagged_inject(struct fid_ep *ep, const void *bytes, size_t length, fi_addr_t to,
                             uint64_t tag) {
    return length > INJECT_SIZE ? -FI_EMSGSIZE
                                : tagged_send(ep, bytes, length, NULL, to, tag, NULL);
}

struct fi_ops_tagged tagged_ops = {.size = sizeof tagged_ops,
                                   .recv = tagged_receive,
                                   .send = tagged_send,
                                   .inject = tagged_inject};

static ssize_t plain_read(struct fid_ep *ep, void *bytes, size_t length, void *desc, fi_addr_t from,
                          uint64_t offset, uint64_t key, void *context) {
    (void)desc;
    return write_or_read(ep, FI_READ, bytes, from, (struct fi_rma_iov){offset, length, key}, 0,
                         context);
}

static ssize_t plain_write(struct fid_ep *ep, const void *bytes, size_t length, void *desc,
                           fi_addr_t to, uint64_t offset, uint64_t key, void *context) {
    (void)desc;
    return write_or_read(ep, FI_WRITE, (char *)bytes, to, (struct fi_rma_iov){offset, length, key},
                         0, context);
}

static ssize_t write_data(struct fid_ep *ep, const void *bytes, size_t length, void *desc,
                          uint64_t data, fi_addr_t to, uint64_t offset, uint64_t key,
                          void *context) {
    (void)desc;
    return write_or_read(ep, FI_WRITE | FI_REMOTE_CQ_DATA, (char *)bytes, to,
                         (struct fi_rma_iov){offset, length, key}, (uint32_t)data, context);
}

struct fi_ops_rma rma_ops = {
    .size = sizeof rma_ops, .read = plain_read, .write = plain_write, .writedata = write_data};
