/* The link over MPI. */
#include "link.h"

#include <mpi.h>

static MPI_Request requests[LINK_SLOTS];
static MPI_Win window;
static bool exposed;
static char *memory;
static size_t memory_size;

void link_open(const char *folder, void *arena, size_t size, int *rank, int *ranks) {
    (void)folder;
    memory = arena;
    memory_size = size;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, rank);
    MPI_Comm_size(MPI_COMM_WORLD, ranks);
}

void link_close(void) {
    if (exposed) {
        MPI_Win_unlock_all(window);
        MPI_Win_free(&window);
    }
    MPI_Finalize();
}

void link_send(const void *data, size_t size, int peer, int tag) {
    MPI_Send(data, (int)size, MPI_BYTE, peer, tag, MPI_COMM_WORLD);
}

void link_start_send(int slot, const void *data, size_t size, int peer, int tag) {
    MPI_Isend(data, (int)size, MPI_BYTE, peer, tag, MPI_COMM_WORLD, &requests[slot]);
}

void link_start_receive(int slot, void *data, size_t size, int peer, int tag) {
    MPI_Irecv(data, (int)size, MPI_BYTE, peer, tag, MPI_COMM_WORLD, &requests[slot]);
}

bool link_test(int slot) {
    int done = 0;
    MPI_Test(&requests[slot], &done, MPI_STATUS_IGNORE);
    return done;
}

void link_wait(int slot) {
    MPI_Wait(&requests[slot], MPI_STATUS_IGNORE);
}

void link_progress(void) {
    static MPI_Request endless;
    static bool started;
    int done = 0;
    /* Testing a request that never completes drives progress, and sends no probe to the stack. */
    if (!started)
        MPI_Grequest_start(NULL, NULL, NULL, NULL, &endless);
    started = true;
    MPI_Test(&endless, &done, MPI_STATUS_IGNORE);
}

void link_sum(const long *terms, long *sums, size_t count) {
    MPI_Allreduce(terms, sums, (int)count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
}

void link_all_to_all(const void *outgoing, void *incoming, size_t size) {
    MPI_Alltoall(outgoing, (int)size, MPI_BYTE, incoming, (int)size, MPI_BYTE, MPI_COMM_WORLD);
}

void link_expose(void) {
    if (exposed)
        return;
    MPI_Win_create(memory, (MPI_Aint)memory_size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    exposed = true;
}

void link_write(size_t offset, size_t size, int peer) {
    MPI_Put(memory + offset, (int)size, MPI_BYTE, peer, (MPI_Aint)offset, (int)size, MPI_BYTE,
            window);
}

void link_read(size_t offset, size_t size, int peer) {
    MPI_Get(memory + offset, (int)size, MPI_BYTE, peer, (MPI_Aint)offset, (int)size, MPI_BYTE,
            window);
}

void link_flush(int peer) {
    MPI_Win_flush(peer, window);
}
