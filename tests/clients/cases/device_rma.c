/* Reads, writes and atomics with device memory at the initiator, at the target, or at both. */
#include "../gpu.h"

enum { INITIATOR, TARGET, OFFSET = 24 };
#define ONE_SIDED (FI_RMA | FI_ATOMIC)

static void write_from(struct port *port, struct buffer own, struct remote at, uint64_t flags) {
    struct iovec piece = {own.at, own.size};
    struct fi_rma_iov remote = {at.address, own.size, at.key};
    struct fi_msg_rma message = {&piece, &own.desc, 1, port->peer, &remote, 1, own.at, CQ_DATA};
    POST(fi_writemsg(port->ep, &message, FI_COMPLETION | flags));
}

static void read_into(struct port *port, struct buffer own, struct remote at) {
    POST(fi_read(port->ep, own.at, own.size, own.desc, port->peer, at.address, at.key, own.at));
}

/* The target makes no call meanwhile, so its background thread does the copies. */
static void write_and_read_back(struct port *port, enum place own, size_t size) {
    doing("%zu bytes in place %d", size, own);
    struct exposed window = expose(port, own, OFFSET + size);
    struct remote at = offset_by(window.theirs, OFFSET);
    if (rank == INITIATOR) {
        struct buffer out = filled_buffer(port, own, size, 1);
        write_from(port, out, at, FI_DELIVERY_COMPLETE);
        COMPLETES(port->tx, out.at);
        free_buffer(out);
    }
    idle_barrier();
    if (rank == TARGET) {
        UNTOUCHED(window.buffer.seen, OFFSET);
        HOLDS(window.buffer.seen + OFFSET, size, 1);
        fill(window.buffer.seen + OFFSET, size, 2);
    }
    idle_barrier();
    if (rank == INITIATOR) {
        struct buffer in = new_buffer(port, own, size);
        read_into(port, in, at);
        COMPLETES(port->tx, in.at);
        HOLDS(in.seen, size, 2);
        free_buffer(in);
    }
    withdraw(window);
}

DEVICE_CASE(writes_and_reads_of_each_size_go_between_all_places, .caps = ONE_SIDED) {
    EACH_PAIRING(own) {
        EACH_SIZE(size) {
            write_and_read_back(port, own, size);
        }
    }
    write_and_read_back(port, MANAGED, 100);
    write_and_read_back(port, MANAGED, MIB);
}

DEVICE_CASE(a_writes_data_word_comes_after_its_bytes, .caps = ONE_SIDED) {
    EACH_SIZE(size) {
        struct exposed window = expose(port, DEVICE, size);
        if (rank == INITIATOR) {
            struct buffer out = filled_buffer(port, DEVICE, size, size);
            write_from(port, out, window.theirs, FI_REMOTE_CQ_DATA);
            COMPLETES(port->tx, out.at);
            free_buffer(out);
        } else {
            EQUAL(COMPLETES(port->rx, NULL).data, CQ_DATA);
            HOLDS(window.buffer.seen, size, size);
        }
        withdraw(window);
    }
}

DEVICE_CASE(a_small_read_sees_the_write_before_it, .caps = ONE_SIDED,
            .order = FI_ORDER_RAW | FI_ORDER_WAW) {
    const size_t size = 8 * KIB;
    struct exposed window = expose(port, DEVICE, size);
    for (uint64_t seed = 0; seed < 40 && rank == INITIATOR; seed += 2) {
        struct buffer first = filled_buffer(port, DEVICE, size, seed);
        struct buffer second = filled_buffer(port, HOST, size, seed + 1);
        struct buffer in = new_buffer(port, seed % 4 ? DEVICE : HOST, size);
        write_from(port, first, window.theirs, 0);
        write_from(port, second, window.theirs, 0);
        read_into(port, in, window.theirs);
        drain(port->tx, 3);
        HOLDS(in.seen, size, seed + 1);
        free_buffer(first);
        free_buffer(second);
        free_buffer(in);
    }
    withdraw(window);
}

/* In this mode plait may lend a host region to a NIC. */
DEVICE_CASE(repeated_small_reads_see_the_device, .caps = ONE_SIDED,
            .mr_mode = FI_MR_PROV_KEY | FI_MR_ALLOCATED) {
    EACH_PAIRING(own) {
        struct exposed window = expose(port, own, 64);
        fill(window.buffer.seen, 64, 1);
        struct buffer in = new_buffer(port, own, 64);
        barrier();
        for (int i = 0; i < 100 && rank == INITIATOR; i++) {
            memset(in.seen, BLANK, in.size);
            read_into(port, in, window.theirs);
            COMPLETES(port->tx, in.at);
            HOLDS(in.seen, in.size, 1);
        }
        free_buffer(in);
        withdraw(window);
    }
}

DEVICE_CASE(an_access_beyond_a_region_is_denied, .caps = ONE_SIDED) {
    struct exposed window = expose(port, DEVICE, MIB);
    struct buffer own = filled_buffer(port, DEVICE, MIB, 1);
    write_from(port, own, offset_by(window.theirs, 1), FI_DELIVERY_COMPLETE);
    FAILS(port->tx, own.at, FI_EACCES);
    read_into(port, own, offset_by(window.theirs, 1));
    FAILS(port->tx, own.at, FI_EACCES);
    HOLDS(own.seen, MIB, 1);
    free_buffer(own);
    barrier();
    UNTOUCHED(window.buffer.seen, MIB);
    withdraw(window);
}

static struct buffer numbers(struct port *port, enum place place, size_t count, uint64_t factor) {
    struct buffer buffer = new_buffer(port, place, count * sizeof(uint64_t));
    for (size_t i = 0; i < count; i++)
        ((uint64_t *)buffer.seen)[i] = (i + 1) * factor;
    return buffer;
}

static void are_multiples(struct buffer buffer, uint64_t factor) {
    for (size_t i = 0; i < buffer.size / sizeof(uint64_t); i++)
        EQUAL(((uint64_t *)buffer.seen)[i], (i + 1) * factor);
}

/* Sets the target's numbers to 2 times their place, adds 3 times, and swaps in 7 times. */
static void write_add_and_swap(struct port *port, enum place own, size_t count, struct remote at) {
    struct buffer two = numbers(port, own, count, 2), three = numbers(port, own, count, 3);
    struct buffer five = numbers(port, own, count, 5), seven = numbers(port, own, count, 7);
    struct buffer found = numbers(port, own, count, 0);
    POST(fi_atomic(port->ep, two.at, count, two.desc, port->peer, at.address, at.key, FI_UINT64,
                   FI_ATOMIC_WRITE, two.at));
    COMPLETES(port->tx, two.at);
    free_buffer(two);

    POST(fi_fetch_atomic(port->ep, three.at, count, three.desc, found.at, found.desc, port->peer,
                         at.address, at.key, FI_UINT64, FI_SUM, found.at));
    COMPLETES(port->tx, found.at);
    free_buffer(three);
    are_multiples(found, 2);

    POST(fi_compare_atomic(port->ep, seven.at, count, seven.desc, five.at, five.desc, found.at,
                           found.desc, port->peer, at.address, at.key, FI_UINT64, FI_CSWAP,
                           found.at));
    COMPLETES(port->tx, found.at);
    free_buffer(five);
    free_buffer(seven);
    are_multiples(found, 5);
    free_buffer(found);
}

DEVICE_CASE(atomics_fetch_and_compare_between_all_places, .caps = ONE_SIDED,
            .order = FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAW) {
    const size_t counts[] = {1, 128};
    EACH_PAIRING(own) {
        for (size_t i = 0; i < COUNT(counts); i++) {
            doing("%zu numbers in place %d", counts[i], own);
            struct exposed window = expose(port, own, counts[i] * sizeof(uint64_t));
            if (rank == INITIATOR)
                write_add_and_swap(port, own, counts[i], window.theirs);
            idle_barrier();
            if (rank == TARGET)
                are_multiples(window.buffer, 7);
            withdraw(window);
        }
    }
}

/* Each addition is a copy out and a copy back, which two endpoints of a domain must not mix. */
DEVICE_CASE(no_addition_is_lost_between_two_initiators, .caps = ONE_SIDED) {
    enum { EACH = 300 };
    struct port *second = open_together((struct setup){
        .caps = port->setup.caps, .mr_mode = port->setup.mr_mode, .domain_of = port});
    struct exposed window = expose(port, DEVICE, sizeof(uint64_t));
    uint64_t *sum = (uint64_t *)window.buffer.seen, one = 1;
    *sum = 0;
    struct remote own = remote_of(port, window.buffer.mr, window.buffer.at);
    struct remote at = rank == TARGET ? own : window.theirs;
    struct port *used = rank == TARGET ? second : port;
    uint64_t *found = blank(EACH * sizeof *found);
    barrier();
    for (int i = 0; i < EACH; i++)
        POST(fi_fetch_atomic(used->ep, &one, 1, NULL, &found[i], NULL, used->addresses[TARGET],
                             at.address, at.key, FI_UINT64, FI_SUM, NULL));
    drain(used->tx, EACH);
    barrier();
    EQUAL(*sum, rank == TARGET ? 2 * EACH : 0);
    withdraw(window);
}
