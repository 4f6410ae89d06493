/* Which receive a message goes to: tags, ignore masks, sources, order, and FI_MULTI_RECV. */
#include "../harness.h"

CASE(messages_of_mixed_sizes_match_in_the_order_sent) {
    struct port *port = OPEN(0);
    size_t count = rounds(200);
    void **buffers = blank(count * sizeof *buffers);
    for (size_t i = 0; i < count; i++) {
        size_t size = SIZES[scramble(i) % (COUNT(SIZES) - 1)];
        if (rank == 0) {
            start_send(port, port->peer, size, i);
            continue;
        }
        buffers[i] = blank(size);
        POST(fi_trecv(port->ep, buffers[i], size, NULL, FI_ADDR_UNSPEC, 0, ~UINT64_C(0),
                      &buffers[i]));
    }
    if (rank == 0)
        drain(port->tx, count);
    for (size_t left = count; rank == 1 && left > 0; left--) {
        struct fi_cq_err_entry entry = next_done(port->rx).entry;
        OK(-entry.err);
        EQUAL((void **)entry.op_context - buffers, entry.tag);
        HOLDS(buffers[entry.tag], entry.len, entry.tag);
    }
}

CASE(each_of_the_64_tag_bits_counts_unless_ignored) {
    struct port *port = OPEN(0);
    for (int bit = 0; rank == 0 && bit < 64; bit++)
        send_message(port, port->peer, 8, UINT64_C(1) << bit);
    barrier();
    if (rank == 0)
        return;
    void *unmatched = start_receive(port, 8, 0);
    for (int bit = 63; bit >= 0; bit--) {
        uint64_t tag = UINT64_C(1) << bit;
        void *buffer = blank(8);
        POST(fi_trecv(port->ep, buffer, 8, NULL, FI_ADDR_UNSPEC, 0, tag, buffer));
        EQUAL(COMPLETES(port->rx, buffer).tag, tag);
        HOLDS(buffer, 8, tag);
    }
    UNTOUCHED(unmatched, 8);
}

CASE(tagged_and_untagged_messages_never_meet) {
    struct port *port = OPEN(0);
    void *untagged = rank == 0 ? patterned(8, 99) : blank(8);
    if (rank == 0) {
        POST(fi_inject(port->ep, untagged, 8, port->peer));
        send_message(port, port->peer, 8, 0);
        return;
    }
    receive_message(port, 8, 0);
    POST(fi_recv(port->ep, untagged, 8, NULL, FI_ADDR_UNSPEC, untagged));
    COMPLETES(port->rx, untagged);
    HOLDS(untagged, 8, 99);
}

CASE(a_directed_receive_takes_only_its_source) {
    struct port *port = OPEN(.caps = FI_DIRECTED_RECV | FI_SOURCE);
    void *directed = blank(16);
    POST(fi_trecv(port->ep, directed, 16, NULL, port->peer, 5, 0, directed));
    send_message(port, port->self, 8, 5);
    EQUAL(receive_message(port, 8, 5), port->self);
    barrier();
    send_message(port, port->peer, 16, 5);
    EQUAL(COMPLETES(port->rx, directed).len, 16);
}

CASE(without_directed_receives_the_source_is_ignored) {
    struct port *port = OPEN(0);
    void *buffer = blank(8);
    POST(fi_trecv(port->ep, buffer, 8, NULL, port->self, 5, 0, buffer));
    send_message(port, port->peer, 8, 5);
    COMPLETES(port->rx, buffer);
}

static void set_least_room(struct port *port, size_t least) {
    size_t told = 0, length = sizeof told;
    OK(fi_setopt(&port->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least));
    OK(fi_getopt(&port->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &told, &length));
    EQUAL(told, least);
}

static uint8_t *post_multi_receive(struct port *port, size_t size) {
    struct iovec piece = {blank(size + MARGIN), size};
    struct fi_msg message = {&piece, NULL, 1, FI_ADDR_UNSPEC, piece.iov_base, 0};
    POST(fi_recvmsg(port->ep, &message, FI_MULTI_RECV));
    return piece.iov_base;
}

/* Each message is numbered by its CQ data. */
static void send_numbered(struct port *port, size_t size, uint64_t number) {
    void *buffer = patterned(size, number);
    POST(fi_senddata(port->ep, buffer, size, NULL, number, port->peer, buffer));
}

/* Large and small messages take turns, so a small one may finish before an earlier one. */
static void fill_two_buffers(bool late) {
    enum { EACH = 6, TOTAL = 2 * EACH };
    const size_t sizes[] = {200 * KIB, 64}, room = EACH / 2 * (sizes[0] + sizes[1]) + 32;
    struct port *port = OPEN(.caps = FI_MULTI_RECV);
    if (rank == 0) {
        if (!late)
            barrier();
        for (uint64_t i = 0; i < TOTAL; i++)
            send_numbered(port, sizes[i % 2], i);
        if (late)
            barrier();
        drain(port->tx, TOTAL);
        return;
    }
    set_least_room(port, 64);
    if (late) {
        barrier();
        CHECK(stays_empty(port->rx));
    }
    uint8_t *buffers[2];
    for (int i = 0; i < 2; i++)
        buffers[i] = post_multi_receive(port, room);
    if (!late)
        barrier();
    size_t landed[2] = {0};
    for (int released = 0; released < 2;) {
        struct fi_cq_err_entry entry = next_done(port->rx).entry;
        OK(-entry.err);
        int which = entry.op_context == buffers[1];
        if (entry.flags & FI_RECV) {
            EQUAL(entry.data / EACH, which);
            EQUAL(entry.len, sizes[entry.data % 2]);
            size_t offset = (size_t)((uint8_t *)entry.buf - buffers[which]);
            CHECK(offset <= room - entry.len);
            HOLDS(entry.buf, entry.len, entry.data);
            landed[which]++;
        }
        if (entry.flags & FI_MULTI_RECV) {
            EQUAL(landed[which], EACH);
            UNTOUCHED(buffers[which] + room, MARGIN);
            released++;
        }
    }
}

CASE(a_multi_receive_buffer_is_released_after_its_last_message) {
    fill_two_buffers(false);
}

CASE(a_multi_receive_buffer_takes_messages_that_came_first) {
    fill_two_buffers(true);
}

CASE(a_multi_receive_release_is_reported_under_selective_completion) {
    struct port *port = OPEN(.caps = FI_MULTI_RECV, .bind_flags = FI_SELECTIVE_COMPLETION);
    set_least_room(port, 64);
    uint8_t *buffer = post_multi_receive(port, 256);
    send_numbered(port, 128, 0);
    send_numbered(port, 128, 1);
    CHECK(COMPLETES(port->rx, buffer).flags & FI_MULTI_RECV);
    HOLDS(buffer, 128, 0);
    HOLDS(buffer + 128, 128, 1);
}
