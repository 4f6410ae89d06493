/* Several endpoints of one domain under several threads. These cases avoid the harness's waits
 * where it matters, since those drive every port. */
#include "../harness.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>

enum { ENDPOINTS = 3 };

#define POST_ON(port, call)                                                                        \
    do {                                                                                           \
        ssize_t verdict;                                                                           \
        while ((verdict = (call)) == -FI_EAGAIN)                                                   \
            (void)fi_cq_read((port)->tx, NULL, 0);                                                 \
        OK(verdict);                                                                               \
    } while (0)

static pthread_t start(void *(*run)(void *), void *argument) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, run, argument));
    return thread;
}

static void join_all(const pthread_t *threads, size_t count) {
    for (size_t i = 0; i < count; i++)
        OK(pthread_join(threads[i], NULL));
}

static void completes_alone(struct fid_cq *cq, const void *context) {
    struct done done;
    while (!poll_done(cq, &done))
        sched_yield();
    OK(-done.entry.err);
    CHECK(done.entry.op_context == context);
}

struct lane {
    struct port *port;
    uint64_t index;
};

static void *exchange_alone(void *argument) {
    struct lane *lane = argument;
    struct port *port = lane->port;
    void *out = blank(MIB), *in = blank(MIB);
    for (uint64_t round = 0; round < rounds(200); round++) {
        uint64_t seed = lane->index << 32 | round;
        size_t size = SIZES[scramble(seed) % (COUNT(SIZES) - 1)];
        fill(out, size, seed);
        POST_ON(port, fi_trecv(port->ep, in, size, NULL, FI_ADDR_UNSPEC, 0, 0, in));
        POST_ON(port, fi_tsend(port->ep, out, size, NULL, port->peer, 0, out));
        completes_alone(port->rx, in);
        completes_alone(port->tx, out);
        HOLDS(in, size, seed);
    }
    return NULL;
}

CASE(each_thread_has_its_own_endpoint_and_queues) {
    struct lane lanes[ENDPOINTS];
    pthread_t threads[ENDPOINTS];
    for (size_t i = 0; i < ENDPOINTS; i++)
        lanes[i] = (struct lane){OPEN(.domain_of = i ? lanes[0].port : NULL), i};
    for (size_t i = 0; i < ENDPOINTS; i++)
        threads[i] = start(exchange_alone, &lanes[i]);
    join_all(threads, ENDPOINTS);
}

struct operation {
    _Atomic int seen;
    int error;
    void *buffer;
    size_t length;
    uint64_t tag;
};

static bool is_truncated(uint64_t round) {
    return round % 7 == 1;
}

static struct operation *new_operation(struct operation fields) {
    return memcpy(blank(sizeof fields), &fields, sizeof fields);
}

static size_t messages_each(void) {
    return rounds(200);
}

static void *post_everything(void *argument) {
    struct lane *lane = argument;
    struct port *port = lane->port;
    for (uint64_t round = 0; round < messages_each(); round++) {
        uint64_t tag = lane->index << 32 | round;
        size_t size = SIZES[2 + scramble(tag) % (COUNT(SIZES) - 4)];
        size_t room = is_truncated(round) ? size / 2 : size;
        int error = is_truncated(round) ? FI_ETRUNC : 0;
        struct operation *in = new_operation((struct operation){0, error, blank(room), room, tag});
        struct operation *out =
            new_operation((struct operation){0, 0, patterned(size, tag), size, tag});
        POST_ON(port, fi_trecv(port->ep, in->buffer, room, NULL, FI_ADDR_UNSPEC, tag, 0, in));
        POST_ON(port, fi_tsend(port->ep, out->buffer, size, NULL, port->peer, tag, out));
    }
    return NULL;
}

static void see(struct operation *operation, int error) {
    EQUAL(atomic_fetch_add(&operation->seen, 1), 0);
    EQUAL(error, operation->error);
    HOLDS(operation->buffer, operation->length, operation->tag);
}

/* Each reader takes an equal share and waits without a limit, so a missed wake-up hangs. */
static void *read_a_share(void *cq) {
    for (size_t left = messages_each(); left > 0;) {
        struct fi_cq_tagged_entry entries[4];
        size_t room = left < COUNT(entries) ? left : COUNT(entries);
        ssize_t count = fi_cq_sread(cq, entries, room, NULL, -1);
        for (ssize_t i = 0; i < count; i++)
            see(entries[i].op_context, 0);
        if (count == -FI_EAVAIL) {
            struct fi_cq_err_entry error = {0};
            count = fi_cq_readerr(cq, &error, 0);
            if (count == 1)
                see(error.op_context, error.err);
        }
        /* Another reader may have been first. */
        CHECK(count > 0 || count == -FI_EAGAIN);
        left -= count > 0 ? (size_t)count : 0;
    }
    return NULL;
}

static void *wait_for_all_sends(void *counter) {
    OK(fi_cntr_wait(counter, ENDPOINTS * messages_each(), -1));
    return NULL;
}

static void wait_until_counted(struct fid_cntr *counter, uint64_t good, uint64_t bad) {
    while (fi_cntr_read(counter) + fi_cntr_readerr(counter) < good + bad)
        sched_yield();
    EQUAL(fi_cntr_read(counter), good);
    EQUAL(fi_cntr_readerr(counter), bad);
}

CASE(threads_see_each_entry_of_a_shared_queue_once) {
    struct port *first = OPEN(.wait = FI_WAIT_UNSPEC, .counters = true);
    struct lane lanes[ENDPOINTS] = {{first, 0}};
    for (size_t i = 1; i < ENDPOINTS; i++)
        lanes[i] = (struct lane){OPEN(.counters = true, .domain_of = first, .queues_of = first), i};
    pthread_t threads[4 * ENDPOINTS];
    size_t started = 0;
    for (size_t i = 0; i < ENDPOINTS; i++) {
        threads[started++] = start(read_a_share, first->rx);
        threads[started++] = start(read_a_share, first->tx);
        threads[started++] = start(wait_for_all_sends, first->counters[SENT]);
        threads[started++] = start(post_everything, &lanes[i]);
    }
    join_all(threads, started);
    uint64_t all = ENDPOINTS * messages_each(), truncated = 0;
    for (uint64_t round = 0; round < messages_each(); round++)
        truncated += is_truncated(round) ? ENDPOINTS : 0;
    wait_until_counted(first->counters[SENT], all, 0);
    wait_until_counted(first->counters[RECEIVED], all - truncated, truncated);
    CHECK(stays_empty(first->rx) && stays_empty(first->tx));
}

CASE(endpoints_that_close_with_entries_unread_keep_no_descriptor) {
    struct port *first = OPEN_ALONE(0);
    progress_for(50);
    size_t descriptors = count_paths("/proc/self/fd/*");
    for (int round = 0; round < 8; round++) {
        struct port *port = OPEN_ALONE(.domain_of = first);
        void *buffer = start_receive(port, 8, 1);
        OK(fi_cancel(&port->ep->fid, buffer));
        sleep_ms(10);
        close_port(port);
    }
    progress_for(50);
    /* The background thread may have taken over the first endpoint meanwhile, which takes one. */
    CHECK(count_paths("/proc/self/fd/*") <= descriptors + 2);
}

CASE(entries_outlive_their_endpoint) {
    struct port *port = OPEN(.counters = true);
    void *whole = start_receive(port, KIB, 1), *cut_short = start_receive(port, 8, 2);
    void *last = start_receive(port, KIB, 3);
    for (uint64_t tag = 1; tag <= 3; tag++)
        start_send(port, port->peer, KIB, tag);
    wait_until_counted(port->counters[SENT], 3, 0);
    wait_until_counted(port->counters[RECEIVED], 2, 1);
    barrier();
    close_endpoint(port);
    drain(port->tx, 3);
    for (int seen = 0; seen != 7;) {
        struct fi_cq_err_entry entry = next_done(port->rx).entry;
        void *const buffers[] = {NULL, whole, cut_short, last};
        CHECK(entry.tag >= 1 && entry.tag <= 3 && entry.op_context == buffers[entry.tag]);
        EQUAL(entry.err, entry.op_context == cut_short ? FI_ETRUNC : 0);
        CHECK(!(seen & 1 << (entry.tag - 1)));
        seen |= 1 << (entry.tag - 1);
    }
    HOLDS(whole, KIB, 1);
    HOLDS(last, KIB, 3);
    CHECK(stays_empty(port->rx) && stays_empty(port->tx));
}

CASE(an_endpoint_that_nobody_polls_works_beside_a_busy_one) {
    struct port *busy = OPEN(0), *neglected = OPEN(.domain_of = busy);
    if (rank == 0) {
        idle_barrier();
        void *sent = patterned(MIB, 1);
        POST(send_with(neglected, sent, MIB, 1, FI_COMPLETION | FI_DELIVERY_COMPLETE));
        COMPLETES(neglected->tx, sent);
        receive_message(neglected, MIB, 2);
        send_message(busy, busy->peer, 8, 3);
        return;
    }
    void *received = start_receive(neglected, MIB, 1), *all_done = start_receive(busy, 8, 3);
    void *sent = start_send(neglected, neglected->peer, MIB, 2);
    idle_barrier();
    struct done done;
    while (!poll_done(busy->rx, &done)) {
    }
    CHECK(done.entry.err == 0 && done.entry.op_context == all_done);
    HOLDS(received, MIB, 1);
    COMPLETES(neglected->rx, received);
    COMPLETES(neglected->tx, sent);
}

static atomic_bool enabling;

/* The same endpoint again and again, whatever the answer: a new one for each call would leave
 * the thread outside fi_enable nearly all the time. fi_trywait hands the work to the background
 * thread, which then wants the locks too. */
static void *enable_without_end(void *argument) {
    struct port *port = argument;
    struct fid *queue = &port->rx->fid;
    for (;; enabling = true) {
        (void)fi_trywait(port->fabric, &queue, 1);
        for (int i = 0; i < 100; i++)
            (void)fi_enable(port->ep);
    }
    return NULL;
}

static void exit_while_enabling(uint64_t round) {
    alarm(10);
    start(enable_without_end, OPEN_ALONE(.wait = FI_WAIT_FD));
    while (!enabling)
        sched_yield();
    usleep(scramble(round) % 1000);
    exit(0);
}

/* libfabric frees its providers at the exit, under any thread: so a child may crash. */
NAMED_CASE(an_exit_does_not_hang_while_another_thread_enables) {
    enum { EXITS = 100 };
    close_port(OPEN_ALONE(0));
    int clean = 0;
    for (uint64_t round = 0; round < EXITS; round++) {
        doing("exit %d", (int)round);
        pid_t child = fork();
        if (child == 0)
            exit_while_enabling(round * ranks + rank);
        int status = 0;
        EQUAL(waitpid(child, &status, 0), child);
        CHECK(status == 0 || WIFSIGNALED(status));
        clean += status == 0;
    }
    printf("%d of %d exits were clean\n", clean, EXITS);
    CHECK(clean > 0);
}
