/* Messages and reads that plait should move by its rails' RDMA. test_rdma.py runs them over the
 * test provider, whose counters show whether it did. */
#include "../harness.h"

#include <sys/mman.h>

enum { SENDER, RECEIVER };
enum { OWNER, READER };
enum { REPEATS = 200, SMALL = 64 };
#define LARGE (MIB + 24)

static long variable(const char *name) {
    const char *text = getenv(name);
    CHECK(text);
    return strtol(text, NULL, 0);
}

static uint8_t *fresh_pages(void *address, int flags) {
    flags |= MAP_PRIVATE | MAP_ANONYMOUS;
    void *pages = mmap(address, LARGE, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

/* Each end blanks its buffer as soon as it has it back. */
static void move(struct port *port, uint8_t *buffer, size_t size, uint64_t tag) {
    doing("message %d, of %zu bytes", (int)tag, size);
    if (rank == SENDER) {
        fill(buffer, size, tag);
        POST(fi_tsend(port->ep, buffer, size, NULL, port->peer, tag, buffer));
        COMPLETES(port->tx, buffer);
    } else {
        POST(fi_trecv(port->ep, buffer, size, NULL, FI_ADDR_UNSPEC, tag, 0, buffer));
        EQUAL(COMPLETES(port->rx, buffer).len, size);
        HOLDS(buffer, size, tag);
    }
    memset(buffer, BLANK, size);
}

/* Prints how many bytes they had. */
NAMED_CASE(large_messages_arrive_whole) {
    const size_t sizes[] = {64 * KIB + 1, 300 * KIB, MIB + 3, 8 * MIB - 1};
    struct port *port = OPEN(0);
    size_t total = 0;
    converse(port);
    for (size_t i = 0; i < 4 * COUNT(sizes); i++) {
        size_t size = sizes[i % COUNT(sizes)], margin = MARGIN + i;
        uint8_t *memory = blank(size + 2 * margin);
        move(port, memory + margin, size, i);
        UNTOUCHED(memory, size + 2 * margin);
        total += size;
    }
    printf("%zu bytes\n", total);
}

NAMED_CASE(one_buffer_serves_200_messages) {
    struct port *port = OPEN(0);
    uint8_t *buffer = fresh_pages((void *)variable("STRICT_WATCH"), MAP_FIXED_NOREPLACE);
    for (int i = 0; i < REPEATS; i++)
        move(port, buffer, LARGE, i);
}

/* A region that was kept would reach the old pages. */
NAMED_CASE(new_pages_take_a_buffers_address) {
    struct port *port = OPEN(0);
    uint8_t *buffer = fresh_pages(NULL, 0);
    for (int i = 0; i < 24; i++)
        move(port, i % 4 == 3 ? fresh_pages(buffer, MAP_FIXED) : buffer, LARGE, i);
}

static void outwait_the_stall(struct port *port, const uint8_t *buffer, size_t size) {
    doing("waiting for what was stalled");
    barrier();
    progress_for((int)variable("STRICT_STALL_MS") + QUIET_MS);
    UNTOUCHED(buffer, size);
    converse(port);
}

NAMED_CASE(a_late_write_leaves_a_buffer_alone_that_was_given_back) {
    struct port *port = OPEN(0);
    uint8_t *buffer = blank(LARGE);
    for (int i = 0; i < 24; i++)
        move(port, buffer, LARGE, i);
    outwait_the_stall(port, buffer, LARGE);
}

/* plait lends a region to a NIC only in these modes. */
static struct port *open_for_reads(uint64_t order) {
    return OPEN(.caps = FI_RMA, .order = order, .mr_mode = FI_MR_PROV_KEY | FI_MR_ALLOCATED);
}

static void read_repeatedly(struct port *port, uint8_t *buffer, struct remote at, uint64_t seed) {
    barrier();
    for (int i = 0; i < REPEATS && rank == READER; i++) {
        doing("read %d of pattern %d", i, (int)seed);
        read_now(port, buffer, SMALL, at);
        HOLDS(buffer, SMALL, seed);
        memset(buffer, BLANK, SMALL);
    }
    barrier();
}

NAMED_CASE(a_late_read_leaves_a_buffer_alone_that_was_given_back) {
    struct port *port = open_for_reads(0);
    struct window window = open_window(port, SMALL, FI_REMOTE_READ);
    uint8_t *buffer = blank(SMALL);
    fill(window.memory, SMALL, 1);
    read_repeatedly(port, buffer, window.theirs, 1);
    outwait_the_stall(port, buffer, SMALL);
    close_window(&window);
}

NAMED_CASE(repeated_reads_see_each_write_and_stay_within_their_region) {
    struct port *port = open_for_reads(0);
    struct window window = open_window(port, SMALL, REMOTE_ACCESS);
    uint8_t *buffer = blank(SMALL);
    for (uint64_t seed = 1; seed <= 2; seed++) {
        fill(window.memory, SMALL, seed);
        read_repeatedly(port, buffer, window.theirs, seed);
    }
    if (rank == READER)
        write_now(port, patterned(SMALL, 3), SMALL, window.theirs);
    read_repeatedly(port, buffer, window.theirs, 3);
    if (rank == READER) {
        POST(read_with(port, buffer, SMALL, offset_by(window.theirs, 1), FI_COMPLETION));
        FAILS(port->tx, buffer, FI_EACCES);
        UNTOUCHED(buffer, SMALL);
    }
    close_window(&window);
}

NAMED_CASE(a_read_does_not_overtake_a_write) {
    struct port *port = open_for_reads(FI_ORDER_RAW);
    struct window window = open_window(port, SMALL, REMOTE_ACCESS);
    uint8_t *buffer = blank(SMALL), *written = blank(SMALL);
    fill(window.memory, SMALL, 0);
    read_repeatedly(port, buffer, window.theirs, 0);
    for (uint64_t seed = 1; seed <= REPEATS && rank == READER; seed++) {
        fill(written, SMALL, seed);
        POST(write_with(port, written, SMALL, window.theirs, FI_COMPLETION));
        POST(read_with(port, buffer, SMALL, window.theirs, FI_COMPLETION));
        drain(port->tx, 2);
        HOLDS(buffer, SMALL, seed);
    }
    close_window(&window);
}

/* Here rank 1 is the target, since only that one can be stopped. */
NAMED_CASE(a_target_that_is_stopped_is_read_all_the_same) {
    struct port *port = open_for_reads(0);
    struct window window = open_window(port, SMALL, FI_REMOTE_READ);
    uint8_t *buffer = blank(SMALL);
    fill(window.memory, SMALL, 1);
    barrier();
    for (int i = 0; i < REPEATS && rank == 0; i++)
        read_now(port, buffer, SMALL, window.theirs);
    barrier();
    freeze_rank_1();
    if (rank == 0) {
        memset(buffer, BLANK, SMALL);
        read_now(port, buffer, SMALL, window.theirs);
        HOLDS(buffer, SMALL, 1);
        thaw_rank_1();
    } else {
        idle_barrier();
    }
    close_window(&window);
}

/* A reader that is stopped cannot be told of the close, which must not wait for it. */
static void close_a_region_that_was_read(bool stops_the_reader) {
    struct port *port = open_for_reads(0);
    struct window window = open_window(port, SMALL, FI_REMOTE_READ);
    uint8_t *buffer = blank(SMALL);
    fill(window.memory, SMALL, 1);
    read_repeatedly(port, buffer, window.theirs, 1);
    doing("closing the region");
    if (stops_the_reader)
        freeze_rank_1();
    OK(fi_close(&window.mr->fid));
    if (stops_the_reader && rank == OWNER)
        thaw_rank_1();
    else
        idle_barrier();
    for (int i = 0; i < 3 && rank == READER; i++) {
        POST(read_with(port, buffer, SMALL, window.theirs, FI_COMPLETION));
        FAILS(port->tx, buffer, FI_EACCES);
        UNTOUCHED(buffer, SMALL);
    }
    barrier();
    converse(port);
}

NAMED_CASE(a_closed_region_is_refused) {
    close_a_region_that_was_read(false);
}

NAMED_CASE(a_region_is_refused_that_closed_while_its_reader_was_stopped) {
    close_a_region_that_was_read(true);
}
