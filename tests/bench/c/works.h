/* The works that a rank can be told to do, and what they share. Rank 0 sends and rank 1
 * receives, unless a work says otherwise. */
#pragma once

#include "payload.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>

enum { ARENA_SIZE = 65 << 20, SMALL = 8 };

/* A page that all ranks map. Starting and stopping go through it, so that the stack
 * under measurement carries nothing but the measured messages. */
struct board {
    _Alignas(128) atomic_ullong arrivals; /* at the barrier, ever */
    _Alignas(128) atomic_ullong granted;  /* messages that the receiver will take */
    atomic_bool final;                    /* nothing more will be granted */
    _Alignas(128) _Atomic double moment;  /* a time that one rank tells the other */
};

struct work {
    /* The same for every work of a job. */
    int rank, ranks;
    struct board *board;
    char *arena;
    char *arena_for_link; /* the same bytes, at another address if they are a device's */
    /* From the driver's command. */
    size_t size;    /* bytes in a message */
    size_t count;   /* messages in flight, in a burst or in a queue */
    double seconds; /* when to stop starting more */
    /* The answer: figures go to `reply` as `"name": value, `. */
    FILE *reply;
    struct faults faults;
};

/* Waits for all ranks, and keeps the link going meanwhile. */
void barrier(const struct work *work);

/* Comes before the link is opened. */
void open_device(void);

void work_stream(struct work *work);
void work_alternate(struct work *work);
void work_timeline(struct work *work);
void work_gather(struct work *work);
void work_latency(struct work *work);
void work_device_latency(struct work *work);
void work_burst(struct work *work);
void work_write(struct work *work);
void work_read(struct work *work);
void work_posted(struct work *work);
void work_unexpected(struct work *work);
void work_allreduce(struct work *work);
void work_alltoall(struct work *work);
void work_overlap(struct work *work);
