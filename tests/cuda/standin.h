/* A stand-in for libcuda.so.1. docs/testing.md tells what it does, and lists the settings.
 *
 * It has no thread: a copy's bytes move when a caller first learns that the copy is done, which is
 * the latest moment that CUDA allows. One lock guards all state. A use of memory that CUDA leaves
 * undefined aborts the process. */
#pragma once

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "back_door.h"
#include "driver.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/types.h>

enum { MAX_DEVICES = 16, PAGE = 4096 };

/* process.c */

/* Only cuMemcpyAsync counts as a copy, so that a test's own cuMemcpy does not. */
#define EACH_COUNTER(X)                                                                            \
    X(pinned_bytes)                                                                                \
    X(peak_pinned_bytes)                                                                           \
    X(copies)                                                                                      \
    X(failed_copies)                                                                               \
    X(bytes_to_device)                                                                             \
    X(bytes_to_host)                                                                               \
    X(bytes_device_to_device)                                                                      \
    X(bytes_host_to_host)                                                                          \
    X(unpinned_copies)                                                                             \
    X(unpinned_bytes)                                                                              \
    X(ipc_bytes)                                                                                   \
    X(ipc_opens)                                                                                   \
    X(ipc_closes)                                                                                  \
    X(ipc_refusals)                                                                                \
    X(waits_for_kernels)                                                                           \
    X(pointer_queries)                                                                             \
    X(open_streams)                                                                                \
    X(open_events)                                                                                 \
    X(primary_context_holds)

struct counters {
#define AS_FIELD(name) uint64_t name;
    EACH_COUNTER(AS_FIELD)
#undef AS_FIELD
};

struct settings {
    int devices;
    const char *bus_ids;
    double seconds_per_byte, latency;
    bool broken, no_ipc;
    size_t max_pinned_bytes;
};
extern struct settings settings;
extern struct counters counters;

__attribute__((noreturn, format(printf, 1, 2))) void fault(const char *format, ...);
void *zeroed(size_t size);
double now(void);
/* Lets other threads into the driver meanwhile. */
void wait_unlocked_until(double time);

int lock_driver(void);
void unlock_driver(const int *unused);
/* Holds the lock to the end of the block. */
#define LOCKED __attribute__((cleanup(unlock_driver), unused)) const int locked = lock_driver()

#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult tried = (call);                                                                   \
        if (tried != CUDA_SUCCESS)                                                                 \
            return tried;                                                                          \
    } while (0)

/* devices.c */

CUresult check_initialized(void);
CUresult check_device(CUdevice device);

/* contexts.c */

struct context {
    CUdevice device;
    unsigned holds;
    unsigned resets;
    struct stream *default_stream;
};

/* Fails unless this thread has a live context. */
CUresult check_context(void);
struct context *current_context(void);

/* ranges.c */

enum range_kind { DEVICE, IMPORTED, MANAGED, HOST_ALLOCATED, HOST_REGISTERED };

/* The page ahead of an allocation's bytes, which its importers see too. */
struct shared_page {
    _Atomic bool freed;
    _Atomic enum standin_poison poison;
    size_t poison_start, poison_end;
};

/* Whose memory a handle names. */
struct origin {
    pid_t pid;
    uint64_t buffer_id;
    CUdeviceptr start;
};

/* Memory that the driver knows. */
struct range {
    CUdeviceptr start;
    size_t size;
    enum range_kind kind;
    struct context *context;
    uint64_t buffer_id;
    bool sync_memops;
    char *view;                 /* where the CPU can reach `start` */
    struct shared_page *shared; /* NULL for host memory */
    int file;                   /* DEVICE */
    struct origin origin;       /* IMPORTED */
    unsigned opens;             /* IMPORTED */
    LIST_ENTRY(range) link;
};
LIST_HEAD(range_list, range);
extern struct range_list ranges;

struct range *add_range(enum range_kind kind, CUdeviceptr start, size_t size);
void remove_range(struct range *range);
struct range *range_at(CUdeviceptr address);
struct range *range_overlapping(CUdeviceptr start, size_t size);

static inline bool overlap(uint64_t start, size_t size, uint64_t other, size_t other_size) {
    return start < other + other_size && other < start + size;
}

static inline bool on_device(const struct range *range) {
    return range && range->shared;
}

/* memory.c */

/* Gives a file's bytes a device address. NULL if there is no room. */
struct range *map_device_file(enum range_kind kind, int file, size_t size);
void unmap_device_file(struct range *range);

/* copies.c */

struct copy {
    CUdeviceptr to, from;
    size_t size;
};

/* Moves the bytes, unless they are poisoned. */
CUresult perform_copy(const struct copy *copy);

/* kernels.c */

/* For a call that would spoil a graph that any thread captures. */
void check_no_capture(const char *call);
void wait_for_kernels(void);

/* streams.c */

/* Checks the handle, and turns NULL into the context's default stream. */
CUresult resolve_stream(CUstream *stream);
/* `engine_free` is when the copy engine has done its earlier work, and is moved on. */
void enqueue_copy(struct stream *stream, struct copy copy, double *engine_free);
bool has_pending_copy(const struct range *range);
void finish_copies_of(const struct range *range);
/* What a call on the default stream waits for. */
void finish_blocking_streams(void);
