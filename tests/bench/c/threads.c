/* What a second thread gains. `threads SECONDS CORE CORE` runs two threads in one domain, each
 * with an endpoint that sends to itself and a queue. They work alone and together by turns. */
#define _GNU_SOURCE
#include "fabric.h"
#include "payload.h"

#include <pthread.h>
#include <sched.h>

enum { THREADS = 2, WINDOW = 16, SIZE = 8, PAIRS = 10 };
enum phase { ALONE, TOGETHER, PHASES };

struct span {
    double start, end;
    uint64_t messages;
};

struct worker {
    pthread_t thread;
    int index, core;
    struct span spans[PAIRS][PHASES];
    struct faults faults;
};

/* It lies on its thread's stack, so that the threads share no cache line of the benchmark's. */
struct loop {
    struct fabric fabric;
    struct endpoint endpoint;
    fi_addr_t self;
    uint64_t number;
    struct faults faults;
};

static struct fabric shared;
static pthread_barrier_t turn;
static double span_seconds;

static void pass_a_window(struct loop *loop) {
    struct operation receives[WINDOW];
    char sent[SIZE], received[WINDOW][SIZE];
    for (int i = 0; i < WINDOW; i++)
        POST(&loop->fabric, fi_trecv(loop->endpoint.ep, received[i], SIZE, NULL, FI_ADDR_UNSPEC, 0,
                                     0, begin(&receives[i])));
    for (int i = 0; i < WINDOW; i++) {
        payload_stamp(sent, SIZE, loop->number + i);
        POST(&loop->fabric, fi_tinject(loop->endpoint.ep, sent, SIZE, loop->self, 0));
    }
    for (int i = 0; i < WINDOW; i++) {
        fabric_wait(&loop->fabric, &receives[i]);
        payload_check(received[i], SIZE, loop->number++, &loop->faults);
    }
}

static struct span run_span(struct loop *loop) {
    struct span span = {.start = now()};
    do {
        pass_a_window(loop);
        span.messages += WINDOW;
        span.end = now();
    } while (span.end - span.start < span_seconds);
    return span;
}

static void *work(void *argument) {
    struct worker *worker = argument;
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(worker->core, &cores);
    if (sched_setaffinity(0, sizeof cores, &cores))
        DIE("cannot run on core %d", worker->core);
    struct loop loop = {.fabric = fabric_with_new_queue(shared)};
    loop.endpoint = fabric_endpoint(&loop.fabric, 1);
    loop.self = fabric_insert(&loop.endpoint, loop.endpoint.address);
    run_span(&loop);
    for (int pair = 0; pair < PAIRS; pair++) {
        for (enum phase phase = ALONE; phase < PHASES; phase++) {
            pthread_barrier_wait(&turn);
            /* Each is the lone one in turn, since cores may differ in speed. */
            if (phase == TOGETHER || pair % THREADS == worker->index)
                worker->spans[pair][phase] = run_span(&loop);
        }
    }
    worker->faults = loop.faults;
    return NULL;
}

static double rate(struct span span) {
    return (double)span.messages / (span.end - span.start);
}

/* From the first start to the last end, so that threads that take turns gain nothing. */
static struct span joined(struct span a, struct span b) {
    return (struct span){a.start < b.start ? a.start : b.start, a.end > b.end ? a.end : b.end,
                         a.messages + b.messages};
}

int main(int argc, char **argv) {
    static struct worker workers[THREADS];
    if (argc != 2 + THREADS)
        DIE("usage: %s SECONDS CORE CORE", argv[0]);
    span_seconds = strtod(argv[1], NULL) / (PAIRS * PHASES);
    shared = fabric_open(FI_TAGGED, FI_THREAD_SAFE, 0);
    pthread_barrier_init(&turn, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (struct worker){.index = i, .core = (int)strtol(argv[2 + i], NULL, 10)};
        if (pthread_create(&workers[i].thread, NULL, work, &workers[i]))
            DIE("cannot start a thread");
    }
    struct faults faults = {0};
    for (int i = 0; i < THREADS; i++) {
        pthread_join(workers[i].thread, NULL);
        faults.misordered += workers[i].faults.misordered;
        faults.corrupt += workers[i].faults.corrupt;
    }
    double one[PAIRS], two[PAIRS], gain[PAIRS];
    for (int pair = 0; pair < PAIRS; pair++) {
        one[pair] = rate(workers[pair % THREADS].spans[pair][ALONE]);
        two[pair] =
            rate(joined(workers[0].spans[pair][TOGETHER], workers[1].spans[pair][TOGETHER]));
        gain[pair] = two[pair] / one[pair];
    }
    printf("{\"one_per_second\": %.0f, \"two_per_second\": %.0f, \"gain\": %.4f, "
           "\"misordered\": %llu, \"corrupt\": %llu}\n",
           sort_for_median(one, PAIRS), sort_for_median(two, PAIRS), sort_for_median(gain, PAIRS),
           (unsigned long long)faults.misordered, (unsigned long long)faults.corrupt);
    fflush(stdout);
    _Exit(0);
}
