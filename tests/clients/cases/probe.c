/* FI_PEEK, FI_CLAIM and FI_DISCARD, as fi_tagged(3) describes them. */
#include "../harness.h"

/* Probes until a message is there. */
static struct done probe_until_found(struct port *port, uint64_t tag, uint64_t ignore,
                                     struct fi_context *context, uint64_t flags) {
    struct fi_msg_tagged wanted = {
        .addr = FI_ADDR_UNSPEC, .tag = tag, .ignore = ignore, .context = context};
    for (;; progress()) {
        POST(fi_trecvmsg(port->ep, &wanted, FI_PEEK | flags));
        struct done done = next_done(port->rx);
        CHECK(done.entry.op_context == context);
        if (done.entry.err == 0)
            return done;
        EQUAL(done.entry.err, FI_ENOMSG);
    }
}

static void probe_finds_nothing(struct port *port, uint64_t tag) {
    struct fi_context context;
    POST(receive_with(port, NULL, 0, tag, &context, FI_PEEK));
    FAILS(port->rx, &context, FI_ENOMSG);
}

CASE(a_probe_that_finds_nothing_does_not_stay_posted) {
    struct port *port = OPEN(0);
    probe_finds_nothing(port, 1);
    barrier();
    send_message(port, port->peer, 8, 1);
    CHECK(stays_empty(port->rx));
    receive_message(port, 8, 1);
}

CASE(a_probe_describes_the_message_and_leaves_it) {
    struct port *port = OPEN(.caps = FI_SOURCE);
    EACH_SIZE(size) {
        if (rank == 0) {
            void *buffer = patterned(size, 0x1234);
            POST(send_with(port, buffer, size, 0x1234, FI_REMOTE_CQ_DATA));
            COMPLETES(port->tx, buffer);
            continue;
        }
        for (int again = 0; again < 2; again++) {
            struct fi_context context;
            struct done found = probe_until_found(port, 0x1200, 0xff, &context, 0);
            EQUAL(found.entry.len, size);
            EQUAL(found.entry.tag, 0x1234);
            EQUAL(found.entry.data, CQ_DATA);
            CHECK(found.entry.flags & FI_REMOTE_CQ_DATA);
            EQUAL(found.source, port->peer);
        }
        receive_message(port, size, 0x1234);
    }
}

/* Rank 0 sends two messages with one tag. Rank 1 acts on the first, and must get the second. */
static void with_first_of_two(void (*act)(struct port *, size_t, struct fi_context *)) {
    struct port *port = OPEN(0);
    EACH_SIZE(size) {
        doing("%zu bytes", size);
        struct fi_context context;
        if (rank == 0) {
            start_send(port, port->peer, size, 7);
            start_send(port, port->peer, 33, 7);
            drain(port->tx, 2);
        } else {
            act(port, size, &context);
            probe_finds_nothing(port, 7);
        }
        barrier();
    }
}

static void claim(struct port *port, size_t size, struct fi_context *context) {
    EQUAL(probe_until_found(port, 7, 0, context, FI_CLAIM).entry.len, size);
    receive_message(port, 33, 7);
}

static void claim_and_receive(struct port *port, size_t size, struct fi_context *context) {
    claim(port, size, context);
    void *buffer = blank(size);
    POST(receive_with(port, buffer, size, 7, context, FI_CLAIM));
    EQUAL(COMPLETES(port->rx, context).len, size);
    HOLDS(buffer, size, 7);
}

static void claim_into_half(struct port *port, size_t size, struct fi_context *context) {
    claim(port, size, context);
    uint8_t *buffer = blank(size);
    POST(receive_with(port, buffer, size / 2, 7, context, FI_CLAIM));
    EQUAL(FAILS(port->rx, context, size ? FI_ETRUNC : 0).olen, size - size / 2);
    HOLDS(buffer, size / 2, 7);
    UNTOUCHED(buffer + size / 2, size - size / 2);
}

static void claim_and_discard(struct port *port, size_t size, struct fi_context *context) {
    claim(port, size, context);
    POST(receive_with(port, NULL, 0, 7, context, FI_CLAIM | FI_DISCARD));
    COMPLETES(port->rx, context);
}

static void discard(struct port *port, size_t size, struct fi_context *context) {
    EQUAL(probe_until_found(port, 7, 0, context, FI_DISCARD).entry.len, size);
    receive_message(port, 33, 7);
}

CASE(a_claimed_message_goes_only_to_its_claim) {
    with_first_of_two(claim_and_receive);
}

CASE(a_claim_into_a_short_buffer_is_truncated) {
    with_first_of_two(claim_into_half);
}

CASE(a_claimed_message_can_be_discarded) {
    with_first_of_two(claim_and_discard);
}

CASE(a_probe_can_discard_and_the_send_completes) {
    with_first_of_two(discard);
}

CASE(a_probe_never_sees_a_message_ahead_of_an_earlier_one) {
    struct port *port = OPEN(0);
    const size_t sizes[] = {16 * KIB, 1, 64 * KIB, 0, 8, 100 * KIB, 1};
    size_t count = rounds(300);
    for (uint64_t i = 0; i < count; i++) {
        size_t size = sizes[i % COUNT(sizes)];
        struct fi_context context;
        if (rank == 0) {
            start_send(port, port->peer, size, i);
        } else {
            EQUAL(probe_until_found(port, 0, ~UINT64_C(0), &context, 0).entry.tag, i);
            receive_message(port, size, i);
        }
    }
    if (rank == 0)
        drain(port->tx, count);
}
