/* Bandwidth of writes and reads. Rank 0 starts `count` of them, waits until all have
 * landed, and starts again; rank 1 only keeps its link going. */
#include "link.h"
#include "util.h"
#include "works.h"

#include <string.h>

static void check(struct work *work, uint64_t batch) {
    for (size_t slot = 0; slot < work->count; slot++)
        payload_check(work->arena + slot * work->size, work->size, batch * work->count + slot,
                      &work->faults);
}

static void stamp(struct work *work, uint64_t batch) {
    for (size_t slot = 0; slot < work->count; slot++)
        payload_stamp(work->arena + slot * work->size, work->size, batch * work->count + slot);
}

static void initiate(struct work *work, bool writing) {
    uint64_t batches = 0;
    double start = now();
    do {
        /* Before a read this spoils the stamps, so that only new bytes pass the check. */
        stamp(work, ++batches);
        for (size_t slot = 0; slot < work->count; slot++)
            (writing ? link_write : link_read)(slot * work->size, work->size, 1);
        link_flush(1);
        if (!writing)
            check(work, 0);
    } while (now() < start + work->seconds);
    double bytes = (double)(batches * work->count * work->size);
    fprintf(work->reply, "\"mbit\": %.4f, ", bytes * 8e-6 / (now() - start));
    work->board->granted = batches;
}

static void run(struct work *work, bool writing) {
    if (work->count * work->size > ARENA_SIZE)
        DIE("%zu blocks of %zu bytes don't fit the arena", work->count, work->size);
    bool source = (work->rank == 0) == writing;
    link_expose();
    memset(work->arena, 0xff, work->count * work->size);
    if (source) {
        for (size_t slot = 0; slot < work->count; slot++)
            payload_fill(work->arena + slot * work->size, work->size);
        stamp(work, 0);
    }
    barrier(work);
    if (work->rank == 0)
        initiate(work, writing);
    barrier(work);
    if (source)
        return;
    check(work, writing ? work->board->granted : 0);
    for (size_t slot = 0; slot < work->count; slot++)
        payload_check_all(work->arena + slot * work->size, work->size, &work->faults);
}

void work_write(struct work *work) {
    run(work, true);
}

void work_read(struct work *work) {
    run(work, false);
}
