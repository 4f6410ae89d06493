/* All ranks talk with each other until the file STOP_FILE exists. Whoever starts them cuts and
 * mends a rail meanwhile. */
#include "../harness.h"

enum { BURST = 4 };

static bool must_stop(void) {
    bool stops = false;
    if (rank != 0) {
        hear(0, &stops, sizeof stops);
        return stops;
    }
    const char *file = getenv("STOP_FILE");
    CHECK(file);
    stops = access(file, F_OK) == 0;
    for (int other = 1; other < ranks; other++)
        tell(other, &stops, sizeof stops);
    return stops;
}

/* A sender's messages all have one tag, so only their order puts each in its buffer. */
static void exchange(struct port *port, size_t size, uint64_t round) {
    void *received[MAX_RANKS][BURST] = {{NULL}};
    for (int i = 0; i < BURST; i++) {
        for (int other = 0; other < ranks; other++) {
            if (other == rank)
                continue;
            void *sent = patterned(size, (round * BURST + i) * MAX_RANKS + rank);
            received[other][i] = start_receive(port, size, other);
            POST(fi_tsend(port->ep, sent, size, NULL, port->addresses[other], rank, sent));
        }
    }
    drain(port->rx, (size_t)BURST * (ranks - 1));
    drain(port->tx, (size_t)BURST * (ranks - 1));
    for (int i = 0; i < BURST; i++)
        for (int other = 0; other < ranks; other++)
            if (other != rank)
                HOLDS(received[other][i], size, (round * BURST + i) * MAX_RANKS + other);
    free_buffers();
}

static void talk_until_stopped(size_t size) {
    struct port *port = OPEN(0);
    for (uint64_t round = 0; !must_stop(); round++) {
        doing("round %d", (int)round);
        exchange(port, size, round);
    }
}

NAMED_CASE(small_messages_arrive_whole_and_in_order) {
    talk_until_stopped(8 * KIB);
}

NAMED_CASE(large_messages_arrive_whole_and_in_order) {
    talk_until_stopped(256 * KIB);
}
