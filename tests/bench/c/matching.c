/* The cost of a match in a queue that stays `count` deep, all tags distinct. Rank 0 sends to
 * itself, so that no wire hides the cost, and takes a random entry each time. */
#include "link.h"
#include "util.h"
#include "works.h"

enum { DEPTH_LIMIT = 10000, BATCH = 64, BATCH_LIMIT = 1 << 14 };

/* Only what waits has a slot and a buffer of its own, to keep this program's cache misses few. */
enum { PASSING = DEPTH_LIMIT };
static struct entry {
    uint64_t number; /* grows with each entry queued */
    char bytes[SMALL];
} entries[DEPTH_LIMIT + 1];
static uint64_t queued;

static void start_send(int slot, int tag) {
    payload_stamp(entries[slot].bytes, SMALL, entries[tag].number);
    link_start_send(slot, entries[slot].bytes, SMALL, 0, tag);
}

static void start_receive(int slot, int tag) {
    link_start_receive(slot, entries[slot].bytes, SMALL, 0, tag);
}

static void enqueue(int tag, bool posted) {
    entries[tag].number = ++queued;
    (posted ? start_receive : start_send)(tag, tag);
}

static void match(struct work *work, int tag, bool posted) {
    (posted ? start_send : start_receive)(PASSING, tag);
    link_wait(PASSING);
    link_wait(tag);
    payload_check(entries[posted ? tag : PASSING].bytes, SMALL, entries[tag].number, &work->faults);
}

static int older_first(const void *left, const void *right) {
    return entries[*(const int *)left].number < entries[*(const int *)right].number ? -1 : 1;
}

static void run(struct work *work, bool posted) {
    static double batches[BATCH_LIMIT];
    static int tags[DEPTH_LIMIT];
    int depth = (int)work->count;
    if (depth < 2 || depth > DEPTH_LIMIT)
        DIE("a queue holds 2 to %d entries", DEPTH_LIMIT);
    if (work->rank != 0)
        return;
    for (int tag = 0; tag < depth; tag++) {
        tags[tag] = tag;
        enqueue(tag, posted);
        link_progress();
    }
    uint64_t random = 1;
    size_t done = 0;
    int tag = 0;
    double deadline = now() + work->seconds;
    do {
        double start = now();
        for (int step = 0; step < BATCH; step++) {
            random = random * 6364136223846793005U + 1442695040888963407U;
            /* Any tag but the last one, whose message may not have arrived yet. */
            tag = (tag + 1 + (int)(((random >> 32) * (uint64_t)(depth - 1)) >> 32)) % depth;
            match(work, tag, posted);
            enqueue(tag, posted);
        }
        batches[done++] = (now() - start) / BATCH;
    } while (now() < deadline && done < BATCH_LIMIT);
    fprintf(work->reply, "\"us\": %.4f, ", sort_for_median(batches, done) * 1e6);

    /* Emptying from the front is quick even for a stack that scans. */
    qsort(tags, work->count, sizeof *tags, older_first);
    for (int index = 0; index < depth; index++)
        match(work, tags[index], posted);
}

void work_posted(struct work *work) {
    run(work, true);
}

void work_unexpected(struct work *work) {
    run(work, false);
}
