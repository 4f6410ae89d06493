/* The read and write orders of fi_endpoint(3), up to their stated sizes. A long operation is
 * followed at once by a short one on the same bytes, which a faster rail would let overtake it. */
#include "../harness.h"

enum family { RMA, ATOMIC, FAMILIES };
enum access { READS, WRITES };
enum { WORD = sizeof(uint64_t), PAIRS = 48 };

/* ORDERS[second][first]: the flags for all operations, for RMA alone and for atomics alone. */
static const uint64_t ORDERS[2][2][3] = {
    [READS][READS] = {FI_ORDER_RAR, FI_ORDER_RMA_RAR, FI_ORDER_ATOMIC_RAR},
    [READS][WRITES] = {FI_ORDER_RAW, FI_ORDER_RMA_RAW, FI_ORDER_ATOMIC_RAW},
    [WRITES][READS] = {FI_ORDER_WAR, FI_ORDER_RMA_WAR, FI_ORDER_ATOMIC_WAR},
    [WRITES][WRITES] = {FI_ORDER_WAW, FI_ORDER_RMA_WAW, FI_ORDER_ATOMIC_WAW},
};

static struct port *open_ordered(enum access second, enum access first) {
    const uint64_t *flags = ORDERS[second][first];
    uint64_t order = flags[0] | flags[1] | flags[2];
    struct port *port =
        OPEN(.caps = FI_RMA | FI_ATOMIC, .order = order, .op_flags = FI_DELIVERY_COMPLETE);
    EQUAL(port->info->tx_attr->msg_order & order, order);
    converse(port);
    return port;
}

static void start(struct port *port, enum family family, enum access access, void *buffer,
                  size_t size, struct remote at) {
    if (family == RMA)
        POST(access == READS ? read_with(port, buffer, size, at, 0)
                             : write_with(port, buffer, size, at, FI_DELIVERY_COMPLETE));
    else if (access == READS)
        POST(fi_fetch_atomic(port->ep, NULL, size / WORD, NULL, buffer, NULL, port->peer,
                             at.address, at.key, FI_UINT64, FI_ATOMIC_READ, buffer));
    else
        POST(fi_atomic(port->ep, buffer, size / WORD, NULL, port->peer, at.address, at.key,
                       FI_UINT64, FI_ATOMIC_WRITE, buffer));
}

static size_t longest(struct port *port, enum family family, size_t ordered_size) {
    CHECK(ordered_size >= WORD);
    size_t words = (ordered_size < 64 * KIB ? ordered_size : 64 * KIB) / WORD, atomic_words = 0;
    OK(fi_fetch_atomicvalid(port->ep, FI_UINT64, FI_ATOMIC_READ, &atomic_words));
    return WORD * (family == ATOMIC && atomic_words < words ? atomic_words : words);
}

/* Each pair has a blank slot of its own. The short operation is on the slot's last word. */
static void run_pairs(struct port *port, enum access second, enum access first, int families,
                      size_t size) {
    struct window window = open_window(port, PAIRS * size, REMOTE_ACCESS);
    uint8_t *longs = patterned(PAIRS * size, 1), *shorts = patterned((size_t)PAIRS * WORD, 2);
    uint8_t *final = blank(PAIRS * size);
    for (size_t i = 0; rank == 0 && i < PAIRS; i++) {
        start(port, families / FAMILIES, first, longs + i * size, size,
              offset_by(window.theirs, i * size));
        start(port, families % FAMILIES, second, shorts + i * WORD, WORD,
              offset_by(window.theirs, (i + 1) * size - WORD));
    }
    if (rank == 0) {
        drain(port->tx, (size_t)2 * PAIRS);
        read_now(port, final, PAIRS * size, window.theirs);
        if (first == READS)
            UNTOUCHED(longs, PAIRS * size);
        for (size_t i = 0; i < PAIRS; i++)
            OK(memcmp(final + (i + 1) * size - WORD, shorts + i * WORD, WORD));
    }
    close_window(&window);
}

static void check_order(enum access second, enum access first) {
    struct port *port = open_ordered(second, first);
    const struct fi_ep_attr *limits = port->info->ep_attr;
    size_t limit = second == READS  ? limits->max_order_raw_size
                   : first == READS ? limits->max_order_war_size
                                    : limits->max_order_waw_size;
    for (int families = 0; families < FAMILIES * FAMILIES; families++) {
        doing("family %d after family %d", families % FAMILIES, families / FAMILIES);
        run_pairs(port, second, first, families, longest(port, families / FAMILIES, limit));
    }
}

CASE(a_read_after_a_write_sees_it) {
    check_order(READS, WRITES);
}

CASE(a_write_after_a_read_is_not_seen_by_it) {
    check_order(WRITES, READS);
}

CASE(a_write_after_a_write_prevails) {
    check_order(WRITES, WRITES);
}

/* Atomic additions between the reads make the word grow. */
CASE(a_read_after_a_read_sees_nothing_older) {
    struct port *port = open_ordered(READS, READS);
    size_t size = longest(port, ATOMIC, port->info->ep_attr->max_order_raw_size);
    struct window window = open_window(port, size, REMOTE_ACCESS);
    uint64_t *seen[4 * PAIRS];
    for (size_t i = 0; i < COUNT(seen); i++) {
        seen[i] = blank(size);
        start(port, scramble(i) % FAMILIES, READS, seen[i], i % 2 ? WORD : size, window.theirs);
        POST(fi_inject_atomic(port->ep, &(uint64_t){1}, 1, port->peer, window.theirs.address,
                              window.theirs.key, FI_UINT64, FI_SUM));
    }
    drain(port->tx, COUNT(seen));
    for (size_t i = 1; i < COUNT(seen); i++)
        CHECK(*seen[i] >= *seen[i - 1]);
    CHECK(*seen[COUNT(seen) - 1] > *seen[0]);
    close_window(&window);
}
