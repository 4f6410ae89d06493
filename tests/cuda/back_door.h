/* What the stand-in offers to tests and to modelled NICs, and a real driver does not. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Which call reports that a copy has failed. */
enum standin_poison { POISON_NONE, POISON_AT_CALL, POISON_AT_COMPLETION };

enum standin_activity { RESTING, COMPUTING, CAPTURING };

#pragma GCC visibility push(default)

/* What the application does with its device from now on. */
void standin_act(enum standin_activity next);

/* standin.h has the names. */
uint64_t standin_counter(const char *name);

/* Fails each cuMemcpyAsync that touches this device memory, in other processes too. An allocation
 * has one poisoned range. */
void standin_poison(const void *address, size_t size, enum standin_poison when);

/* Whether the CPU would fault at this address, be it allocated or not. */
bool standin_is_device(const void *address);

/* Where a NIC reaches these device bytes, or NULL unless one allocation holds them all.
 * `buffer_id` may be NULL. */
void *standin_view(const void *address, size_t size, uint64_t *buffer_id);

#pragma GCC visibility pop
