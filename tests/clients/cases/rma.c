/* fi_rma(3): every form of read and write, what the target is told, and FI_FENCE. */
#include "../harness.h"

enum form { PLAIN, VECTOR, MESSAGE, DATA, INJECT, INJECT_DATA, WRITE_FORMS };
enum { READ_FORMS = DATA, PIECES = 4, OFFSET = 3, WINDOW = 2 << 20 };

static ssize_t write_as(struct port *port, enum form form, void *buffer, size_t size,
                        struct remote at) {
    struct fid_ep *ep = port->ep;
    struct iovec pieces[PIECES];
    split(buffer, size, pieces, PIECES);
    switch (form) {
    case PLAIN:
        return fi_write(ep, buffer, size, NULL, port->peer, at.address, at.key, buffer);
    case VECTOR:
        return fi_writev(ep, pieces, NULL, PIECES, port->peer, at.address, at.key, buffer);
    case MESSAGE:
        return write_with(port, buffer, size, at, 0);
    case DATA:
        return fi_writedata(ep, buffer, size, NULL, CQ_DATA, port->peer, at.address, at.key,
                            buffer);
    case INJECT:
        return fi_inject_write(ep, buffer, size, port->peer, at.address, at.key);
    default:
        return fi_inject_writedata(ep, buffer, size, CQ_DATA, port->peer, at.address, at.key);
    }
}

static ssize_t read_as(struct port *port, enum form form, void *buffer, size_t size,
                       struct remote at) {
    struct iovec pieces[PIECES];
    split(buffer, size, pieces, PIECES);
    if (form == PLAIN)
        return fi_read(port->ep, buffer, size, NULL, port->peer, at.address, at.key, buffer);
    if (form == VECTOR)
        return fi_readv(port->ep, pieces, NULL, PIECES, port->peer, at.address, at.key, buffer);
    return read_with(port, buffer, size, at, 0);
}

static void check_remote_data(struct port *port) {
    struct fi_cq_err_entry entry = COMPLETES(port->rx, NULL);
    const uint64_t flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA;
    EQUAL(entry.flags & flags, flags);
    EQUAL(entry.data, CQ_DATA);
}

/* The target looks as soon as its counter or the remote CQ data says that the write is there. */
CASE(every_form_of_write_has_landed_when_the_target_is_told) {
    struct port *port = OPEN(.caps = FI_RMA | FI_RMA_EVENT, .counters = true);
    struct window window = open_window(port, WINDOW, REMOTE_ACCESS);
    uint64_t writes = 0;
    for (enum form form = PLAIN; form < WRITE_FORMS; form++) {
        EACH_SIZE(size) {
            if (form >= INJECT && size > port->info->tx_attr->inject_size)
                break;
            doing("form %d, %zu bytes", form, size);
            writes++;
            if (rank == 0) {
                void *buffer = patterned(size, writes);
                POST(write_as(port, form, buffer, size, offset_by(window.theirs, OFFSET)));
                if (form < INJECT)
                    EQUAL(COMPLETES(port->tx, buffer).flags & ~FI_COMPLETION, FI_RMA | FI_WRITE);
                memset(buffer, 0, size);
            } else {
                if (form == DATA || form == INJECT_DATA)
                    check_remote_data(port);
                else
                    OK(fi_cntr_wait(port->counters[REMOTE_WRITTEN], writes, -1));
                HOLDS(window.memory + OFFSET, size, writes);
                UNTOUCHED(window.memory, OFFSET);
                UNTOUCHED(window.memory + OFFSET + size, MARGIN);
                memset(window.memory, BLANK, OFFSET + size);
            }
            barrier();
        }
    }
    CHECK(stays_empty(rank == 0 ? port->tx : port->rx));
    struct fid_cntr *counter = port->counters[rank == 0 ? WRITTEN : REMOTE_WRITTEN];
    OK(fi_cntr_wait(counter, writes, -1));
    EQUAL(fi_cntr_read(counter), writes);
    close_window(&window);
}

CASE(every_form_of_read_fetches_the_bytes_and_is_counted) {
    struct port *port = OPEN(.caps = FI_RMA | FI_RMA_EVENT, .counters = true);
    struct window window = open_window(port, WINDOW, REMOTE_ACCESS);
    fill(window.memory + OFFSET, WINDOW - OFFSET, rank);
    barrier();
    for (enum form form = PLAIN; form < (enum form)READ_FORMS; form++) {
        EACH_SIZE(size) {
            doing("form %d, %zu bytes", form, size);
            uint8_t *buffer = blank(size + MARGIN);
            POST(read_as(port, form, buffer, size, offset_by(window.theirs, OFFSET)));
            EQUAL(COMPLETES(port->tx, buffer).flags & ~FI_COMPLETION, FI_RMA | FI_READ);
            HOLDS(buffer, size, 1 - rank);
            UNTOUCHED(buffer + size, MARGIN);
        }
    }
    const uint64_t reads = READ_FORMS * COUNT(SIZES);
    OK(fi_cntr_wait(port->counters[REMOTE_READ], reads, -1));
    EQUAL(fi_cntr_read(port->counters[REMOTE_READ]), reads);
    EQUAL(fi_cntr_read(port->counters[READ]), reads);
    EQUAL(fi_cntr_read(port->counters[WRITTEN]), 0);
    close_window(&window);
}

CASE(remote_data_takes_no_posted_receive) {
    struct port *port = OPEN(.caps = FI_RMA);
    struct window window = open_window(port, KIB, REMOTE_ACCESS);
    void *posted = blank(KIB), *buffer = patterned(KIB, 1);
    POST(fi_recv(port->ep, posted, KIB, NULL, FI_ADDR_UNSPEC, posted));
    POST(write_with(port, buffer, KIB, window.theirs, FI_REMOTE_CQ_DATA));
    COMPLETES(port->tx, buffer);
    check_remote_data(port);
    HOLDS(window.memory, KIB, 1);
    barrier();
    POST(fi_inject(port->ep, "hello", 5, port->peer));
    EQUAL(COMPLETES(port->rx, posted).len, 5);
    close_window(&window);
}

CASE(a_target_that_makes_no_call_is_read_and_written) {
    struct port *port = OPEN(.caps = FI_RMA | FI_ATOMIC);
    struct window window = open_window(port, WINDOW, REMOTE_ACCESS);
    const size_t flag_at = WINDOW - 8;
    if (rank == 0) {
        void *back = blank(MIB);
        write_now(port, patterned(MIB, 1), MIB, window.theirs);
        read_now(port, back, MIB, window.theirs);
        HOLDS(back, MIB, 1);
        POST(fi_inject_atomic(port->ep, &(uint8_t){1}, 1, port->peer,
                              window.theirs.address + flag_at, window.theirs.key, FI_UINT8,
                              FI_ATOMIC_WRITE));
    } else {
        while (__atomic_load_n(&window.memory[flag_at], __ATOMIC_ACQUIRE) != 1)
            usleep(10);
        HOLDS(window.memory, MIB, 1);
    }
    idle_barrier();
    close_window(&window);
}

CASE(a_rank_reads_and_writes_its_own_window) {
    struct port *port = OPEN(.caps = FI_RMA);
    struct window window = open_window(port, WINDOW, REMOTE_ACCESS);
    struct remote own = remote_of(port, window.mr, window.memory);
    port->peer = port->self;
    EACH_SIZE(size) {
        void *back = blank(size);
        write_now(port, patterned(size, size), size, own);
        HOLDS(window.memory, size, size);
        read_now(port, back, size, own);
        HOLDS(back, size, size);
    }
    close_window(&window);
}

CASE(a_fenced_operation_waits_for_a_large_write) {
    struct port *port = OPEN(.caps = FI_RMA | FI_FENCE);
    struct window window = open_window(port, WINDOW, REMOTE_ACCESS);
    for (uint64_t round = 0; round < 6; round++) {
        doing("round %d", (int)round);
        if (rank == 1) {
            receive_message(port, 8, round);
            HOLDS(window.memory, WINDOW, round);
            barrier();
            continue;
        }
        void *large = patterned(WINDOW, round), *back = blank(WINDOW), *note = patterned(8, round);
        POST(write_with(port, large, WINDOW, window.theirs, 0));
        if (round % 2)
            POST(read_with(port, back, WINDOW, window.theirs, FI_FENCE));
        POST(send_with(port, note, 8, round, round % 2 ? 0 : FI_FENCE));
        drain(port->tx, 2 + round % 2);
        if (round % 2)
            HOLDS(back, WINDOW, round);
        barrier();
    }
    close_window(&window);
}

CASE(a_fenced_write_waits_for_a_large_read) {
    struct port *port = OPEN(.caps = FI_RMA | FI_FENCE);
    struct window window = open_window(port, WINDOW, REMOTE_ACCESS);
    void *before = blank(WINDOW), *last = patterned(8, 1);
    POST(read_with(port, before, WINDOW, window.theirs, 0));
    POST(write_with(port, last, 8, offset_by(window.theirs, WINDOW - 8),
                    FI_FENCE | FI_DELIVERY_COMPLETE));
    drain(port->tx, 2);
    UNTOUCHED(before, WINDOW);
    barrier();
    HOLDS(window.memory + WINDOW - 8, 8, 1);
    close_window(&window);
}

CASE(many_writes_at_once_are_counted_without_entries) {
    enum { SLOT = 100 << 10, SLOTS = 40 };
    struct port *port = OPEN(.caps = FI_RMA, .bind_flags = FI_SELECTIVE_COMPLETION,
                             .op_flags = FI_DELIVERY_COMPLETE, .counters = true);
    struct window window = open_window(port, (size_t)SLOT * SLOTS, REMOTE_ACCESS);
    for (size_t i = 0; i < SLOTS; i++) {
        void *buffer = patterned(SLOT >> i % 12, i);
        POST(write_as(port, PLAIN, buffer, SLOT >> i % 12, offset_by(window.theirs, i * SLOT)));
    }
    OK(fi_cntr_wait(port->counters[WRITTEN], SLOTS, -1));
    barrier();
    for (size_t i = 0; i < SLOTS; i++)
        HOLDS(window.memory + i * SLOT, SLOT >> i % 12, i);
    doing("without FI_RMA_EVENT");
    EQUAL(fi_cntr_read(port->counters[REMOTE_WRITTEN]), 0);
    CHECK(stays_empty(port->tx));
    close_window(&window);
}
