/* fi_cancel: a receive ends once, with its message or with FI_ECANCELED, and wakes its waiter. */
#include "../harness.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

/* Sleeps in fi_cq_sread until there is an entry. */
static struct fi_cq_err_entry sleep_for_entry(struct fid_cq *cq) {
    struct fi_cq_err_entry entry = {0};
    ssize_t count;
    while ((count = fi_cq_sread(cq, &entry, 1, NULL, -1)) == -FI_EAGAIN) {
    }
    EQUAL(count == -FI_EAVAIL ? fi_cq_readerr(cq, &entry, 0) : count, 1);
    return entry;
}

CASE(a_cancelled_receive_completes_once_and_takes_no_message) {
    struct port *port = OPEN(0);
    void *tagged = start_receive(port, 8, 1), *untagged = blank(8);
    POST(fi_recv(port->ep, untagged, 8, NULL, FI_ADDR_UNSPEC, untagged));
    OK(fi_cancel(&port->ep->fid, tagged));
    EQUAL(FAILS(port->rx, tagged, FI_ECANCELED).flags & ~FI_COMPLETION, FI_RECV | FI_TAGGED);
    OK(fi_cancel(&port->ep->fid, untagged));
    EQUAL(FAILS(port->rx, untagged, FI_ECANCELED).flags & ~FI_COMPLETION, FI_RECV | FI_MSG);
    (void)fi_cancel(&port->ep->fid, tagged);
    CHECK(stays_empty(port->rx));
    barrier();
    converse(port);
    send_message(port, port->peer, 8, 1);
    receive_message(port, 8, 1);
    UNTOUCHED(tagged, 8);
}

CASE(cancelling_one_receive_leaves_the_others_in_order) {
    struct port *port = OPEN(0);
    void *first = start_receive(port, 8, 1);
    void *second = start_receive(port, 8, 1);
    void *third = start_receive(port, 8, 1);
    OK(fi_cancel(&port->ep->fid, second));
    FAILS(port->rx, second, FI_ECANCELED);
    barrier();
    send_message(port, port->peer, 1, 1);
    send_message(port, port->peer, 2, 1);
    EQUAL(COMPLETES(port->rx, first).len, 1);
    EQUAL(COMPLETES(port->rx, third).len, 2);
}

CASE(a_multi_receive_buffer_can_be_cancelled) {
    struct port *port = OPEN(.caps = FI_MULTI_RECV);
    struct iovec piece = {blank(MIB), MIB};
    struct fi_msg message = {&piece, NULL, 1, FI_ADDR_UNSPEC, &piece, 0};
    POST(fi_recvmsg(port->ep, &message, FI_MULTI_RECV));
    POST(fi_inject(port->ep, "first", 5, port->peer));
    EQUAL(COMPLETES(port->rx, &piece).len, 5);
    OK(fi_cancel(&port->ep->fid, &piece));
    FAILS(port->rx, &piece, FI_ECANCELED);
    CHECK(stays_empty(port->rx));
}

static void *wait_to_be_cancelled(void *port) {
    struct fi_cq_err_entry entry = sleep_for_entry(((struct port *)port)->rx);
    EQUAL(entry.err, FI_ECANCELED);
    return entry.op_context;
}

CASE(cancel_wakes_a_thread_that_waits_for_its_own_rank) {
    struct port *port = OPEN(.caps = FI_DIRECTED_RECV, .wait = FI_WAIT_UNSPEC);
    for (int delay_ms = 0; delay_ms < 60; delay_ms += 10) {
        void *buffer = blank(8), *woken_for;
        POST(fi_trecv(port->ep, buffer, 8, NULL, port->self, 1, 0, buffer));
        pthread_t waiter;
        OK(pthread_create(&waiter, NULL, wait_to_be_cancelled, port));
        sleep_ms(delay_ms);
        OK(fi_cancel(&port->ep->fid, buffer));
        OK(pthread_join(waiter, &woken_for));
        CHECK(woken_for == buffer);
    }
}

struct race {
    struct port *port;
    size_t rounds;
    _Atomic size_t started, aiming, cancelled;
    uint64_t received;
};

/* Up to a microsecond or so, which shifts the two threads against each other. */
static void dawdle(uint64_t seed) {
    for (volatile uint64_t left = scramble(seed) % 1000; left > 0; left--) {
    }
}

static void *cancel_each_round(void *argument) {
    struct race *race = argument;
    for (size_t round = 1; round <= race->rounds; round++) {
        while (race->started < round)
            sched_yield();
        race->aiming = round;
        dawdle(round);
        (void)fi_cancel(&race->port->ep->fid, &race->received);
        race->cancelled = round;
    }
    return NULL;
}

static void post_racing_receive(struct race *race, void *context) {
    POST(receive_with(race->port, &race->received, sizeof race->received, 1, context, 0));
}

/* Now and then the cancel is made to go first or last, so that both outcomes occur under any load.
 */
static bool message_wins(struct race *race, uint64_t round) {
    struct port *port = race->port;
    race->received = 0;
    post_racing_receive(race, &race->received);
    bool is_last = round % 64 == 1, is_first = round % 64 == 2;
    if (!is_last)
        race->started = round;
    while (round % 2 == 0 && (is_first ? race->cancelled : race->aiming) < round)
        sched_yield();
    dawdle(~round);
    POST(fi_tinject(port->ep, &round, sizeof round, port->self, 1));
    struct fi_cq_err_entry entry = sleep_for_entry(port->rx);
    race->started = round;
    while (race->cancelled < round)
        sched_yield();
    CHECK(entry.op_context == &race->received);
    if (entry.err != 0) {
        EQUAL(entry.err, FI_ECANCELED);
        EQUAL(race->received, 0);
        post_racing_receive(race, race);
        COMPLETES(port->rx, race);
    }
    EQUAL(race->received, round);
    return entry.err == 0;
}

NAMED_CASE(a_cancel_that_races_a_match_gives_one_or_the_other) {
    struct race race = {.port = OPEN(.wait = FI_WAIT_UNSPEC), .rounds = rounds(100000)};
    if (rank == 0) {
        pthread_t canceller;
        OK(pthread_create(&canceller, NULL, cancel_each_round, &race));
        size_t matched = 0;
        for (uint64_t round = 1; round <= race.rounds; round++)
            matched += message_wins(&race, round);
        OK(pthread_join(canceller, NULL));
        CHECK(stays_empty(race.port->rx));
        printf("%zu races: %zu matched, %zu cancelled\n", race.rounds, matched,
               race.rounds - matched);
        CHECK(matched > 0 && matched < race.rounds);
    }
    idle_barrier();
}

CASE(a_cancel_that_races_a_peers_message_loses_nothing) {
    struct port *port = OPEN(0);
    const size_t sizes[] = {8, 8, 8, 70 * KIB};
    void *buffer = blank(70 * KIB);
    for (uint64_t round = 0; round < rounds(400); round++) {
        size_t size = sizes[round % COUNT(sizes)];
        if (rank == 0) {
            barrier();
            send_message(port, port->peer, size, round);
            continue;
        }
        memset(buffer, BLANK, size);
        POST(receive_with(port, buffer, size, round, buffer, 0));
        barrier();
        for (uint64_t polls = scramble(round) % 6; polls > 0; polls--)
            progress();
        (void)fi_cancel(&port->ep->fid, buffer);
        struct fi_cq_err_entry entry = next_done(port->rx).entry;
        CHECK(entry.op_context == buffer);
        if (entry.err == 0) {
            HOLDS(buffer, size, round);
            continue;
        }
        EQUAL(entry.err, FI_ECANCELED);
        receive_message(port, size, round);
        UNTOUCHED(buffer, size);
    }
    CHECK(stays_empty(port->rx));
}
