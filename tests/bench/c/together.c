/* Works in which all ranks do the same: collectives, and an exchange beside computation. */
#include "link.h"
#include "util.h"
#include "works.h"

enum { STEP_LIMIT = 1 << 14, PAGE_WORDS = 4096 / sizeof(long) };
static const double COMPUTE_SECONDS = 0.02;

static char *incoming(const struct work *work) {
    return work->arena + ARENA_SIZE / 2;
}

/* The median over batches of `count` steps. */
static void time_steps(struct work *work, void (*step)(struct work *, uint64_t number)) {
    static double batches[STEP_LIMIT];
    if (work->size * (size_t)work->ranks > ARENA_SIZE / 2)
        DIE("%d blocks of %zu bytes don't fit the arena", work->ranks, work->size);
    size_t done = 0;
    for (double deadline = now() + work->seconds; !work->board->final; done++) {
        barrier(work);
        double start = now();
        for (size_t i = 0; i < work->count; i++)
            step(work, done * work->count + i);
        if (work->rank == 0)
            work->board->final = (done >= 2 && now() > deadline) || done + 1 == STEP_LIMIT;
        barrier(work);
        batches[done] = (now() - start) / (double)work->count;
    }
    if (work->rank == 0)
        fprintf(work->reply, "\"us\": %.3f, ", sort_for_median(batches, done) * 1e6);
}

/* One term in each page changes, so that checking costs little beside the sum. */
static void allreduce(struct work *work, uint64_t number) {
    long *terms = (long *)work->arena, *sums = (long *)incoming(work);
    size_t count = work->size / sizeof *terms;
    for (size_t at = 0; at < count; at += PAGE_WORDS)
        terms[at] = (long)(number + at);
    link_sum(terms, sums, count);
    for (size_t at = 0; at < count; at += PAGE_WORDS)
        work->faults.corrupt += sums[at] != (long)(number + at) * work->ranks;
}

static void alltoall(struct work *work, uint64_t number) {
    for (int peer = 0; peer < work->ranks; peer++)
        payload_stamp(work->arena + peer * work->size, work->size, number + work->rank);
    link_all_to_all(work->arena, incoming(work), work->size);
    for (int peer = 0; peer < work->ranks; peer++)
        payload_check(incoming(work) + peer * work->size, work->size, number + peer, &work->faults);
}

/* By the thread's own clock, so that what a stack's other threads take from its core counts. */
static void compute(void) {
    double end = seconds_on(CLOCK_THREAD_CPUTIME_ID) + COMPUTE_SECONDS;
    while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < end)
        for (volatile int i = 0; i < 10000; i++)
            ;
}

static void overlap(struct work *work, uint64_t number) {
    payload_stamp(work->arena, work->size, number);
    link_start_receive(0, incoming(work), work->size, 1 - work->rank, 0);
    link_start_send(1, work->arena, work->size, 1 - work->rank, 0);
    compute();
    link_wait(0);
    link_wait(1);
    payload_check(incoming(work), work->size, number, &work->faults);
}

void work_allreduce(struct work *work) {
    time_steps(work, allreduce);
}

void work_alltoall(struct work *work) {
    time_steps(work, alltoall);
}

void work_overlap(struct work *work) {
    time_steps(work, overlap);
}
