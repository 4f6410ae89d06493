/* What the test provider's keys allow a plain client, and when they stop doing so. Run with
 * --provider cxi, efa or "verbs;ofi_rxm" on two nodes. */
#include "../harness.h"

#include <sys/mman.h>

enum { INITIATOR, TARGET, SIZE = 200 * 1024, DATA = 0x7e57da7a };
#define NO_CACHE (UINT64_C(1) << 60)

static struct port *open_port(void) {
    struct port *port = OPEN(.caps = FI_RMA, .mr_mode = FI_MR_ENDPOINT | FI_MR_ALLOCATED |
                                                        FI_MR_PROV_KEY | FI_MR_VIRT_ADDR);
    CHECK(port->info->nic && port->info->domain_attr->cq_data_size >= 4);
    converse(port);
    return port;
}

static uint8_t *fresh_pages(void *address) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0);
    void *pages = mmap(address, SIZE, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(pages != MAP_FAILED);
    return memset(pages, BLANK, SIZE);
}

static struct window expose(struct port *port, uint8_t *memory, uint64_t flags) {
    struct window window = {.memory = memory};
    OK(fi_mr_reg(port->domain, memory, SIZE, REMOTE_ACCESS, 0, 0, flags, &window.mr, NULL));
    if (port->info->domain_attr->mr_mode & FI_MR_ENDPOINT) {
        EQUAL(fi_mr_key(window.mr), FI_KEY_NOTAVAIL);
        OK(fi_mr_bind(window.mr, &port->ep->fid, 0));
        OK(fi_mr_enable(window.mr));
    }
    struct remote mine = remote_of(port, window.mr, memory);
    swap(&mine, &window.theirs, sizeof mine);
    return window;
}

static ssize_t write_data(struct port *port, void *bytes, struct remote at) {
    return fi_writedata(port->ep, bytes, SIZE, NULL, DATA, port->peer, at.address, at.key, bytes);
}

NAMED_CASE(writes_and_reads_need_no_call_by_their_target) {
    struct port *port = open_port();
    struct window window = expose(port, fresh_pages(NULL), 0);
    if (rank == INITIATOR) {
        void *written = patterned(SIZE, 1), *read = blank(SIZE);
        POST(write_data(port, written, window.theirs));
        EQUAL(COMPLETES(port->tx, written).flags, FI_RMA | FI_WRITE);
        read_now(port, read, SIZE, window.theirs);
        HOLDS(read, SIZE, 1);
    }
    idle_barrier();
    if (rank == TARGET) {
        HOLDS(window.memory, SIZE, 1);
        struct fi_cq_err_entry entry = COMPLETES(port->rx, NULL);
        CHECK(entry.flags & FI_REMOTE_CQ_DATA);
        EQUAL(entry.data, DATA);
    }
    close_window(&window);
}

NAMED_CASE(there_is_no_writedata) {
    struct port *port = open_port();
    struct window window = expose(port, fresh_pages(NULL), 0);
    EQUAL(write_data(port, blank(SIZE), window.theirs), -FI_ENOSYS);
    close_window(&window);
}

/* Prints the write's error, and whether a message gets through afterwards. */
static void write_to_a_closed_region(uint64_t flags) {
    struct port *port = open_port();
    struct window window = expose(port, fresh_pages(NULL), flags);
    close_window(&window);
    barrier();
    int err = 0;
    if (rank == INITIATOR) {
        POST(write_with(port, patterned(SIZE, 1), SIZE, window.theirs, FI_COMPLETION));
        struct fi_cq_err_entry entry = next_done(port->tx).entry;
        err = entry.err;
        start_send(port, port->peer, 8, 7);
        printf("write %d %d, send %d\n", err, entry.prov_errno, next_done(port->tx).entry.err);
        tell(TARGET, &err, sizeof err);
        return;
    }
    hear(INITIATOR, &err, sizeof err);
    if (err)
        UNTOUCHED(window.memory, SIZE);
    else
        HOLDS(window.memory, SIZE, 1);
}

NAMED_CASE(close_a_region) {
    write_to_a_closed_region(0);
}

NAMED_CASE(close_an_uncached_region) {
    write_to_a_closed_region(NO_CACHE);
}

NAMED_CASE(a_cached_key_lasts_until_its_memory_is_unmapped) {
    struct port *port = open_port();
    uint8_t *memory = fresh_pages(NULL);
    struct window uncached = expose(port, memory, NO_CACHE), first = expose(port, memory, 0);
    CHECK(uncached.theirs.key != first.theirs.key);
    close_window(&first);
    struct window second = expose(port, memory, 0);
    EQUAL(second.theirs.key, first.theirs.key);
    fresh_pages(memory);
    struct window third = expose(port, memory, 0);
    CHECK(third.theirs.key != first.theirs.key);
    doing("writing to the old pages");
    write_now(port, patterned(SIZE, 1), SIZE, uncached.theirs);
    barrier();
    UNTOUCHED(memory, SIZE);
    close_window(&uncached);
    close_window(&second);
    close_window(&third);
}

/* Run with STRICT_STALL_MS. */
NAMED_CASE(a_stalled_write_outlives_its_endpoint) {
    struct port *port = open_port();
    struct window window = expose(port, fresh_pages(NULL), 0);
    close_window(&window);
    if (rank == INITIATOR) {
        POST(write_with(port, patterned(KIB, 1), KIB, window.theirs, FI_COMPLETION));
        CHECK(stays_empty(port->tx));
        close_endpoint(port);
    }
    while (rank == TARGET && pattern_length(window.memory, KIB, 1) < KIB)
        progress_for(1);
}
