/* All ranks fetch-and-add one counter of rank 0's, itself included. Each value must be fetched
 * exactly once, whatever happens to the rails meanwhile. */
#include "../harness.h"

enum { IN_FLIGHT = 16, PAUSE_EVERY = 100 };

static void fetch_and_add(struct port *port, struct remote counter, uint64_t *fetched, size_t adds,
                          int pause_ms) {
    static const uint64_t one = 1;
    for (size_t i = 0; i < adds; i++) {
        if (i >= IN_FLIGHT)
            drain(port->tx, 1);
        POST(fi_fetch_atomic(port->ep, &one, 1, NULL, &fetched[i], NULL, port->addresses[0],
                             counter.address, counter.key, FI_UINT64, FI_SUM, &fetched[i]));
        if (i % PAUSE_EVERY == 0)
            sleep_ms(pause_ms);
    }
    drain(port->tx, IN_FLIGHT);
}

static void check_each_value_once(uint64_t *fetched, size_t adds) {
    size_t total = adds * (size_t)ranks;
    uint8_t *seen = blank(total);
    for (int from = 0; from < ranks; from++) {
        if (from > 0)
            hear(from, fetched, adds * sizeof *fetched);
        for (size_t i = 0; i < adds; i++) {
            CHECK(fetched[i] < total);
            if (seen[fetched[i]] != BLANK)
                FAIL("%zu was fetched by rank %d and rank %d", (size_t)fetched[i], seen[fetched[i]],
                     from);
            seen[fetched[i]] = (uint8_t)from;
        }
    }
}

static void count_together(size_t adds, int pause_ms) {
    struct port *port = OPEN(.caps = FI_ATOMIC);
    uint64_t counter = 0, *fetched = blank(adds * sizeof *fetched);
    struct fid_mr *mr;
    OK(fi_mr_reg(port->domain, &counter, 8, REMOTE_ACCESS, 0, fresh_key(), 0, &mr, NULL));
    struct remote at = remote_of(port, mr, &counter);
    for (int other = 1; rank == 0 && other < ranks; other++)
        tell(other, &at, sizeof at);
    if (rank > 0)
        hear(0, &at, sizeof at);
    fetch_and_add(port, at, fetched, adds, pause_ms);
    barrier();
    if (rank == 0) {
        check_each_value_once(fetched, adds);
        EQUAL(counter, adds * (size_t)ranks);
        printf("the counter is %zu\n", (size_t)counter);
    } else {
        tell(0, fetched, adds * sizeof *fetched);
    }
    OK(fi_close(&mr->fid));
}

CASE(no_value_is_fetched_twice) {
    count_together(rounds(5000), 0);
}

/* The pauses make these last some seconds on any machine, so that faults fall inside them. */
NAMED_CASE(no_value_is_fetched_twice_in_a_slow_run) {
    count_together(10000, 25);
}

NAMED_CASE(no_value_is_fetched_twice_in_a_long_run) {
    count_together(100000, 10);
}
