/* Whole tagged messages in one call, for cases that are about something else.
 * An operation's context is its buffer, and a message's pattern follows from its tag. */
#include "harness.h"

void *start_send(struct port *port, fi_addr_t to, size_t size, uint64_t tag) {
    void *buffer = patterned(size, tag);
    POST(fi_tsend(port->ep, buffer, size, NULL, to, tag, buffer));
    return buffer;
}

void *start_receive(struct port *port, size_t size, uint64_t tag) {
    void *buffer = blank(size);
    POST(fi_trecv(port->ep, buffer, size, NULL, FI_ADDR_UNSPEC, tag, 0, buffer));
    return buffer;
}

void send_message(struct port *port, fi_addr_t to, size_t size, uint64_t tag) {
    void *buffer = start_send(port, to, size, tag);
    COMPLETES(port->tx, buffer);
}

fi_addr_t receive_message(struct port *port, size_t size, uint64_t tag) {
    void *buffer = start_receive(port, size, tag);
    struct done done = next_done(port->rx);
    OK(-done.entry.err);
    CHECK(done.entry.op_context == buffer);
    EQUAL(done.entry.len, size);
    HOLDS(buffer, size, tag);
    return done.source;
}

void converse(struct port *port) {
    const size_t sizes[] = {100, 300 * KIB};
    for (int speaker = 0; speaker < 2; speaker++) {
        for (size_t i = 0; i < COUNT(sizes); i++) {
            if (rank == speaker)
                send_message(port, port->peer, sizes[i], 0xc0 + i);
            else
                receive_message(port, sizes[i], 0xc0 + i);
        }
    }
    barrier();
}

ssize_t send_with(struct port *port, void *buffer, size_t size, uint64_t tag, uint64_t flags) {
    struct iovec piece = {buffer, size};
    struct fi_msg_tagged message = {.msg_iov = &piece,
                                    .iov_count = 1,
                                    .addr = port->peer,
                                    .tag = tag,
                                    .context = buffer,
                                    .data = CQ_DATA};
    return fi_tsendmsg(port->ep, &message, flags);
}

ssize_t receive_with(struct port *port, void *buffer, size_t size, uint64_t tag, void *context,
                     uint64_t flags) {
    struct iovec piece = {buffer, size};
    struct fi_msg_tagged message = {.msg_iov = buffer ? &piece : NULL,
                                    .iov_count = buffer ? 1 : 0,
                                    .addr = FI_ADDR_UNSPEC,
                                    .tag = tag,
                                    .context = context};
    return fi_trecvmsg(port->ep, &message, flags);
}
