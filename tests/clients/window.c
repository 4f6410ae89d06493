/* Memory that two ranks register and name to each other, and plain reads and writes of it.
 * Follows whichever mr_mode the provider chose. */
#include "harness.h"

uint64_t fresh_key(void) {
    static uint64_t last = UINT64_C(0x8000000000000000);
    return ++last;
}

struct remote remote_of(const struct port *port, struct fid_mr *mr, const void *start) {
    bool by_address = port->info->domain_attr->mr_mode & (FI_MR_VIRT_ADDR | FI_MR_BASIC);
    return (struct remote){by_address ? (uintptr_t)start : 0, fi_mr_key(mr)};
}

struct remote offset_by(struct remote at, uint64_t offset) {
    return (struct remote){at.address + offset, at.key};
}

struct window open_window(struct port *port, size_t size, uint64_t access) {
    struct window window = {.memory = (uint8_t *)blank(MARGIN + size + MARGIN) + MARGIN};
    OK(fi_mr_reg(port->domain, window.memory, size, access, 0, fresh_key(), 0, &window.mr, NULL));
    struct remote mine = remote_of(port, window.mr, window.memory);
    swap(&mine, &window.theirs, sizeof mine);
    return window;
}

void close_window(struct window *window) {
    barrier();
    OK(fi_close(&window->mr->fid));
}

static ssize_t transfer(ssize_t (*call)(struct fid_ep *, const struct fi_msg_rma *, uint64_t),
                        struct port *port, struct iovec local, struct remote at, uint64_t flags) {
    struct fi_rma_iov remote = {at.address, local.iov_len, at.key};
    struct fi_msg_rma message = {.msg_iov = &local,
                                 .iov_count = 1,
                                 .addr = port->peer,
                                 .rma_iov = &remote,
                                 .rma_iov_count = 1,
                                 .context = local.iov_base,
                                 .data = CQ_DATA};
    return call(port->ep, &message, flags);
}

ssize_t write_with(struct port *port, void *buffer, size_t size, struct remote at, uint64_t flags) {
    return transfer(fi_writemsg, port, (struct iovec){buffer, size}, at, flags);
}

ssize_t read_with(struct port *port, void *buffer, size_t size, struct remote at, uint64_t flags) {
    return transfer(fi_readmsg, port, (struct iovec){buffer, size}, at, flags);
}

void write_now(struct port *port, void *buffer, size_t size, struct remote at) {
    POST(write_with(port, buffer, size, at, FI_COMPLETION | FI_DELIVERY_COMPLETE));
    COMPLETES(port->tx, buffer);
}

void read_now(struct port *port, void *buffer, size_t size, struct remote at) {
    POST(read_with(port, buffer, size, at, FI_COMPLETION));
    COMPLETES(port->tx, buffer);
}
