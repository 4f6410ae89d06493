/* The transport under measurement. link_mpi.c and link_fabric.c each implement it,
 * so both levels run the very same works. A call that fails ends the process. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A slot names one operation in flight. */
enum { LINK_SLOTS = 20480 };

/* Joins the job. `arena` is the memory that one-sided operations may reach. */
void link_open(const char *folder, void *arena, size_t size, int *rank, int *ranks);
void link_close(void);

void link_send(const void *data, size_t size, int peer, int tag);
void link_start_send(int slot, const void *data, size_t size, int peer, int tag);
void link_start_receive(int slot, void *data, size_t size, int peer, int tag);
bool link_test(int slot);
void link_wait(int slot);
void link_progress(void);

/* MPI's collectives. `size` is that of the block for each rank. */
void link_sum(const long *terms, long *sums, size_t count);
void link_all_to_all(const void *outgoing, void *incoming, size_t size);

/* Collective; comes before the one-sided calls. */
void link_expose(void);
/* These move bytes between the same offsets of the two arenas. */
void link_write(size_t offset, size_t size, int peer);
void link_read(size_t offset, size_t size, int peer);
/* Returns when all writes have landed at the peer, and all reads here. */
void link_flush(int peer);
