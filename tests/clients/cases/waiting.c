/* Threads, and the ways to wait: fi_cq_sread, fi_cq_signal, FI_WAIT_FD and fi_cntr_wait.
 * Waits here have no time limit, so a missed wake-up runs into the case's own. */
#include "../harness.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

static int64_t process_cpu_ms(void) {
    return (int64_t)clock() * 1000 / CLOCKS_PER_SEC;
}

CASE(a_blocked_reader_sleeps_until_its_time_is_up) {
    enum { WAIT_MS = 600 };
    struct port *port = OPEN(.wait = FI_WAIT_UNSPEC);
    converse(port);
    struct fi_cq_tagged_entry entry;
    EQUAL(fi_cq_sread(port->rx, &entry, 1, NULL, 0), -FI_EAGAIN);
    int64_t start = now_ms(), cpu_before = process_cpu_ms();
    EQUAL(fi_cq_sread(port->rx, &entry, 1, NULL, WAIT_MS), -FI_EAGAIN);
    int64_t cpu_used = process_cpu_ms() - cpu_before;
    doing("%d ms of processor time", (int)cpu_used);
    CHECK(now_ms() - start >= WAIT_MS - 1);
    CHECK(cpu_used < WAIT_MS / 4);
}

static void wait_in_sread(struct port *port, struct fid_cq *cq, void *context) {
    struct fi_cq_tagged_entry entry;
    fi_addr_t source;
    EQUAL(fi_cq_sreadfrom(cq, &entry, 1, &source, NULL, -1), 1);
    CHECK(entry.op_context == context);
    CHECK(cq == port->tx || source == port->peer);
}

static void wait_in_poll(struct port *port, struct fid_cq *cq, void *context) {
    struct pollfd wait = {.events = POLLIN};
    struct fid *queue = &cq->fid;
    OK(fi_control(queue, FI_GETWAIT, &wait.fd));
    struct done done;
    while (!poll_done(cq, &done)) {
        int verdict = fi_trywait(port->fabric, &queue, 1);
        CHECK(verdict == 0 || verdict == -FI_EAGAIN);
        if (verdict == 0)
            EQUAL(poll(&wait, 1, -1), 1);
    }
    OK(-done.entry.err);
    CHECK(done.entry.op_context == context);
}

/* The ranks take turns to send, some turns after the other has surely fallen asleep. */
static void play_asleep(enum fi_wait_obj object,
                        void (*wait)(struct port *, struct fid_cq *, void *)) {
    struct port *port = OPEN(.caps = FI_SOURCE, .wait = object);
    for (uint64_t turn = 0; turn < 8 + rounds(100); turn++) {
        size_t size = turn / 2 % 2 ? 200 * KIB : 8;
        doing("turn %d", (int)turn);
        bool sending = turn % 2 == (uint64_t)rank;
        if (turn < 8 && sending == (turn < 4))
            sleep_ms(30);
        void *buffer =
            sending ? start_send(port, port->peer, size, turn) : start_receive(port, size, turn);
        wait(port, sending ? port->tx : port->rx, buffer);
        HOLDS(buffer, size, turn);
    }
}

CASE(a_message_wakes_a_blocked_reader) {
    play_asleep(FI_WAIT_UNSPEC, wait_in_sread);
}

CASE(a_message_makes_the_wait_descriptor_readable) {
    play_asleep(FI_WAIT_FD, wait_in_poll);
}

CASE(trywait_refuses_sleep_only_while_entries_wait) {
    struct port *port = OPEN(.wait = FI_WAIT_FD, .counters = true);
    struct fid *queue = &port->rx->fid;
    struct pollfd wait = {.events = POLLIN};
    OK(fi_control(queue, FI_GETWAIT, &wait.fd));
    void *buffer = start_receive(port, 8, 1);
    send_message(port, port->peer, 8, 1);
    OK(fi_cntr_wait(port->counters[RECEIVED], 1, -1));
    EQUAL(fi_trywait(port->fabric, &queue, 1), -FI_EAGAIN);
    COMPLETES(port->rx, buffer);
    int wakes = 0;
    while (fi_trywait(port->fabric, &queue, 1) != 0 || poll(&wait, 1, 20) != 0) {
        CHECK(++wakes < 1000);
        progress();
    }
}

static void *read_until_signalled(void *cq) {
    struct fi_cq_tagged_entry entry;
    ssize_t result = fi_cq_sread(cq, &entry, 1, NULL, -1);
    CHECK(result == -FI_EAGAIN || result == -FI_ECANCELED);
    return NULL;
}

CASE(a_signal_wakes_a_blocked_reader) {
    struct port *port = OPEN(.wait = FI_WAIT_UNSPEC);
    for (int delay_ms = 0; delay_ms <= 50; delay_ms += 25) {
        pthread_t reader;
        OK(pthread_create(&reader, NULL, read_until_signalled, port->rx));
        sleep_ms(delay_ms);
        OK(fi_cq_signal(port->rx));
        OK(pthread_join(reader, NULL));
    }
}

static void *wait_for_one(void *counter) {
    OK(fi_cntr_wait(counter, 1, -1));
    return NULL;
}

CASE(adding_to_a_counter_wakes_its_waiter) {
    struct fid_cntr *counter = OPEN(.counters = true)->counters[SENT];
    pthread_t waiter;
    OK(pthread_create(&waiter, NULL, wait_for_one, counter));
    sleep_ms(30);
    OK(fi_cntr_add(counter, 1));
    OK(pthread_join(waiter, NULL));
}

CASE(a_failed_receive_ends_a_wait_on_its_counter) {
    struct port *port = OPEN(.counters = true);
    if (rank == 0) {
        barrier();
        sleep_ms(3 * QUIET_MS);
        send_message(port, port->peer, 8, 1);
        return;
    }
    start_receive(port, 4, 1);
    barrier();
    EQUAL(fi_cntr_wait(port->counters[RECEIVED], 1, -1), -FI_EAVAIL);
}

CASE(an_error_that_came_before_the_wait_ends_it_once) {
    struct port *port = OPEN(.counters = true);
    start_receive(port, 4, 1);
    barrier();
    send_message(port, port->peer, 8, 1);
    while (fi_cq_read(port->rx, NULL, 0) != -FI_EAVAIL)
        progress();
    EQUAL(fi_cntr_wait(port->counters[RECEIVED], 1, -1), -FI_EAVAIL);
    EQUAL(fi_cntr_wait(port->counters[RECEIVED], 1, 1), -FI_ETIMEDOUT);
}

CASE(messages_move_while_the_sender_makes_no_call) {
    struct port *port = OPEN(0);
    enum { BURST = 200 };
    for (uint64_t tag = 0; tag <= BURST; tag++) {
        size_t size = tag < BURST ? 8 : MIB;
        if (rank == 1)
            receive_message(port, size, tag);
        else if (tag < BURST)
            POST(fi_tinject(port->ep, patterned(size, tag), size, port->peer, tag));
        else
            start_send(port, port->peer, size, tag);
    }
    idle_barrier();
}

struct worker {
    pthread_t thread;
    struct port *port;
    uint64_t tag;
    /* Any thread may read the completion that another waits for. */
    _Atomic int pending;
};

static void take_any_completion(struct fid_cq *cq) {
    struct done done;
    if (!poll_done(cq, &done))
        return;
    OK(-done.entry.err);
    CHECK(atomic_fetch_sub(&((struct worker *)done.entry.op_context)->pending, 1) > 0);
}

static void *exchange_messages(void *argument) {
    struct worker *worker = argument;
    struct port *port = worker->port;
    void *out = blank(MIB), *in = blank(MIB);
    for (uint64_t round = 0; round < rounds(200); round++) {
        uint64_t seed = worker->tag << 32 | round;
        size_t size = SIZES[scramble(seed) % (COUNT(SIZES) - 2)];
        fill(out, size, seed);
        worker->pending = 2;
        POST(fi_trecv(port->ep, in, size, NULL, FI_ADDR_UNSPEC, worker->tag, 0, worker));
        POST(fi_tsend(port->ep, out, size, NULL, port->peer, worker->tag, worker));
        while (worker->pending > 0) {
            take_any_completion(port->tx);
            take_any_completion(port->rx);
            sched_yield();
        }
        HOLDS(in, size, seed);
    }
    return NULL;
}

CASE(threads_share_one_endpoint_and_its_queues) {
    struct port *port = OPEN(0);
    struct worker workers[4];
    for (size_t i = 0; i < COUNT(workers); i++) {
        workers[i] = (struct worker){.port = port, .tag = i};
        OK(pthread_create(&workers[i].thread, NULL, exchange_messages, &workers[i]));
    }
    for (size_t i = 0; i < COUNT(workers); i++)
        OK(pthread_join(workers[i].thread, NULL));
}
