/* How long messages take: back and forth, and at the end of a burst. */
#include "link.h"
#include "util.h"
#include "works.h"

enum { BATCH_LIMIT = 1 << 16, BURST_LIMIT = 64 };
/* A sender computes for this long at most; a stack that holds a message back then shows it. */
static const double COMPUTE_LIMIT = 0.02;

static void send_numbered(struct work *work, uint64_t number) {
    payload_stamp(work->arena, work->size, number);
    link_send(work->arena_for_link, work->size, 1 - work->rank, 0);
}

static void receive_numbered(struct work *work, uint64_t number) {
    size_t offset = (work->size / 128 + 1) * 128;
    link_start_receive(0, work->arena_for_link + offset, work->size, 1 - work->rank, 0);
    link_wait(0);
    payload_check(work->arena + offset, work->size, number, &work->faults);
}

/* Half a round trip: the median over batches of `count` trips. */
void work_latency(struct work *work) {
    static double batches[BATCH_LIMIT];
    size_t done = 0;
    uint64_t number = 0;
    double deadline = now() + work->seconds;
    for (bool last = false; !last; done++) {
        double start = now();
        if (work->rank == 0 && (start > deadline || done + 1 == BATCH_LIMIT))
            work->board->granted = done + 1;
        for (size_t trip = 0; trip < work->count; trip++, number++) {
            if (work->rank == 0)
                send_numbered(work, number);
            receive_numbered(work, number);
            if (work->rank == 1)
                send_numbered(work, number);
        }
        batches[done] = (now() - start) / 2 / (double)work->count;
        last = work->board->granted == done + 1;
    }
    if (work->rank == 0)
        fprintf(work->reply, "\"us\": %.4f, ", sort_for_median(batches, done) * 1e6);
}

/* From the return of a burst's last send to that message's arrival, while the sender
 * makes no call. */
void work_burst(struct work *work) {
    double delays[BURST_LIMIT];
    double deadline = now() + work->seconds;
    uint64_t number = 0;
    size_t done = 0;
    struct board *board = work->board;
    for (bool last = false; !last; done++) {
        /* Lengths vary, lest every burst end just where a packet is full. */
        uint64_t end = number + work->count + done;
        if (work->rank == 0) {
            while (number < end)
                send_numbered(work, number++);
            double sent = now();
            while (board->granted <= done && now() < sent + COMPUTE_LIMIT)
                ;
            board->moment = sent;
        } else {
            while (number < end)
                receive_numbered(work, number++);
            delays[done] = now();
            board->final = delays[done] > deadline || done + 1 == BURST_LIMIT;
            board->granted = done + 1;
        }
        barrier(work);
        last = board->final;
        if (work->rank == 1)
            delays[done] = delays[done] > board->moment ? delays[done] - board->moment : 0;
        barrier(work);
    }
    if (work->rank == 1)
        fprintf(work->reply, "\"us\": %.2f, ", sort_for_median(delays, done) * 1e6);
}
