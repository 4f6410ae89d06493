/* What the stand-in offers to tests and to modelled NICs, and a real driver does not. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Only cuMemcpyAsync counts as a copy, so that a test's own cuMemcpy does not. */
#define STANDIN_COUNTERS(X)                                                                        \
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
    X(pointer_queries)                                                                             \
    X(open_streams)                                                                                \
    X(open_events)                                                                                 \
    X(primary_context_holds)

struct standin_counters {
#define AS_FIELD(name) uint64_t name;
    STANDIN_COUNTERS(AS_FIELD)
#undef AS_FIELD
};

/* Which call reports that a copy has failed. */
enum standin_poison { POISON_NONE, POISON_AT_CALL, POISON_AT_COMPLETION };

#pragma GCC visibility push(default)

struct standin_counters standin_read_counters(void);

/* Fails each cuMemcpyAsync that touches this device memory, in other processes too. An allocation
 * has one poisoned range. */
void standin_poison(const void *address, size_t size, enum standin_poison when);

/* Whether the CPU would fault at this address, be it allocated or not. */
bool standin_is_device(const void *address);

/* Where a NIC reaches these device bytes, or NULL unless one allocation holds them all.
 * `buffer_id` may be NULL. */
void *standin_view(const void *address, size_t size, uint64_t *buffer_id);

#pragma GCC visibility pop
