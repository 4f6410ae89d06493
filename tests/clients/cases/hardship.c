/* Rails that are sound but hard to use. These cases set the strict provider's switches. */
#include "../harness.h"

#include <poll.h>
#include <signal.h>

enum { SENDER, RECEIVER };

/* A message, a write and a read of each size, whose bytes all go from sender to receiver. */
static void transfer_with_refusals(bool refused_here) {
    const size_t sizes[] = {64 * KIB + 1, 300 * KIB, 8 * MIB + 3};
    if (refused_here)
        OK(setenv("STRICT_REFUSE_LARGE", "1", 1));
    struct port *port = OPEN(.caps = FI_RMA);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        size_t size = sizes[i];
        struct window window = open_window(port, size, REMOTE_ACCESS);
        doing("a message of %zu bytes", size);
        if (rank == SENDER) {
            fill(window.memory, size, 3);
            send_message(port, port->peer, size, 1);
            doing("a write of %zu bytes", size);
            write_now(port, patterned(size, 2), size, window.theirs);
            barrier();
        } else {
            receive_message(port, size, 1);
            barrier();
            HOLDS(window.memory, size, 2);
            doing("a read of %zu bytes", size);
            void *fetched = blank(size);
            read_now(port, fetched, size, window.theirs);
            HOLDS(fetched, size, 3);
        }
        close_window(&window);
    }
    OK(unsetenv("STRICT_REFUSE_LARGE"));
}

NAMED_CASE(large_transfers_arrive_when_the_sender_cannot_register) {
    transfer_with_refusals(rank == SENDER);
}

NAMED_CASE(large_transfers_arrive_when_the_receiver_cannot_register) {
    transfer_with_refusals(rank == RECEIVER);
}

NAMED_CASE(large_transfers_arrive_when_both_cannot_register) {
    transfer_with_refusals(true);
}

enum { LARGE = 8 * MIB, BULK = 1, ECHO = 2, LONGEST_GAP_MS = 1000 };

/* Large messages, one after another, so that a cut finds a rail with a user's buffer. */
struct bulk {
    struct port *port;
    void *buffer;
    uint64_t started, finished;
};

static void start_bulk(struct bulk *bulk) {
    struct port *port = bulk->port;
    void *buffer = bulk->buffer;
    if (rank == SENDER) {
        fill(buffer, LARGE, bulk->started);
        POST(fi_tsend(port->ep, buffer, LARGE, NULL, port->peer, BULK, bulk));
    } else {
        POST(fi_trecv(port->ep, buffer, LARGE, NULL, FI_ADDR_UNSPEC, BULK, 0, bulk));
    }
    bulk->started++;
}

/* Takes one entry if there is any, and says whether it was a small message's. */
static bool step(struct bulk *bulk) {
    struct done done;
    if (!poll_done(bulk->port->rx, &done) && !poll_done(bulk->port->tx, &done))
        return false;
    OK(-done.entry.err);
    if (done.entry.op_context != bulk)
        return true;
    HOLDS(bulk->buffer, LARGE, bulk->finished);
    bulk->finished++;
    return false;
}

struct echo {
    uint64_t number, bulk_started, is_last;
};

static struct echo receive_echo(struct bulk *bulk, uint64_t number) {
    struct echo echo;
    POST(fi_trecv(bulk->port->ep, &echo, sizeof echo, NULL, FI_ADDR_UNSPEC, ECHO, 0, &echo));
    while (!step(bulk))
        progress();
    EQUAL(echo.number, number);
    return echo;
}

static bool is_told_to_stop(void) {
    return poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) > 0;
}

/* Runs until rank 0 gets a line of input. Whoever starts it cuts a rail meanwhile. */
NAMED_CASE(small_messages_go_on_while_a_rail_is_slow_to_close) {
    struct port *port = OPEN(0);
    struct bulk bulk = {.port = port, .buffer = blank(LARGE)};
    converse(port);
    OK(setenv("STRICT_SLOW_CLOSE", "1", 1));
    struct echo echo = {0};
    int64_t last = now_ms(), longest = 0;
    for (uint64_t number = 0; !echo.is_last; number++) {
        if (rank == SENDER) {
            if (bulk.finished == bulk.started)
                start_bulk(&bulk);
            echo = (struct echo){number, bulk.started, is_told_to_stop()};
            POST(fi_tinject(port->ep, &echo, sizeof echo, port->peer, ECHO));
        }
        echo = receive_echo(&bulk, number);
        if (rank == RECEIVER) {
            if (bulk.finished == bulk.started && bulk.started < echo.bulk_started)
                start_bulk(&bulk);
            POST(fi_tinject(port->ep, &echo, sizeof echo, port->peer, ECHO));
        }
        int64_t now = now_ms();
        longest = now - last > longest ? now - last : longest;
        last = now;
    }
    OK(unsetenv("STRICT_SLOW_CLOSE"));
    doing("finishing the large messages");
    while (bulk.finished < echo.bulk_started) {
        if (bulk.finished == bulk.started)
            start_bulk(&bulk);
        CHECK(!step(&bulk));
    }
    barrier();
    printf("the longest gap between small messages was %d ms\n", (int)longest);
    fflush(stdout);
    CHECK(longest < LONGEST_GAP_MS);
}

/* Rank 1 dies without a word, and rank 0 ends the run. */
NAMED_CASE(operations_fail_when_their_peer_is_killed) {
    struct port *port = OPEN(.caps = FI_DIRECTED_RECV);
    converse(port);
    barrier();
    if (rank == RECEIVER)
        raise(SIGKILL);
    int64_t began = now_ms();
    void *buffer = blank(8);
    POST(fi_trecv(port->ep, buffer, 8, NULL, port->peer, ECHO, 0, buffer));
    start_send(port, port->peer, LARGE, BULK);
    doing("waiting for the errors");
    CHECK(next_done(port->tx).entry.err);
    CHECK(next_done(port->rx).entry.err);
    printf("the send and the receive have failed after %d ms\n", (int)(now_ms() - began));
    exit(0);
}
