/* Each rank puts into its neighbour's window, gets the bytes back, and counts on rank 0.
 *
 * usage: window [ROUNDS]    (32, of 1 MiB each) */
#include "check.h"

enum { SIZE = 1 << 20 };

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 32;
    int rank = world_rank();
    int next = (rank + 1) % world_size();
    int previous = (rank + world_size() - 1) % world_size();
    char *exposed = allocate(SIZE + sizeof(long));
    char *buffer = allocate(SIZE);
    const long one = 1;
    MPI_Win window;
    MPI_Win_create(exposed, SIZE + sizeof(long), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);

    for (long round = 0; round < rounds; round++) {
        fill(buffer, SIZE, stamp(rank, next, round));
        MPI_Win_fence(0, window);
        MPI_Put(buffer, SIZE, MPI_BYTE, next, 0, SIZE, MPI_BYTE, window);
        MPI_Accumulate(&one, 1, MPI_LONG, 0, SIZE, 1, MPI_LONG, MPI_SUM, window);
        MPI_Win_fence(0, window);
        verify(exposed, SIZE, stamp(previous, rank, round));

        memset(buffer, 0, SIZE);
        MPI_Get(buffer, SIZE, MPI_BYTE, next, 0, SIZE, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        verify(buffer, SIZE, stamp(rank, next, round));
    }
    long before = -1;
    MPI_Fetch_and_op(&one, &before, MPI_LONG, 0, SIZE, MPI_MAX, window);
    MPI_Win_fence(0, window);
    REQUIRE(before == rounds * world_size(), "the count is %ld", before);
    MPI_Compare_and_swap(&one, &one, &before, MPI_LONG, next, SIZE, window);
    MPI_Win_fence(0, window);
    REQUIRE(before == (next ? 0 : rounds * world_size()), "the swap has found %ld", before);
    MPI_Win_free(&window);

    say("all %ld rounds", rounds);
    free(buffer);
    free(exposed);
    MPI_Finalize();
    return 0;
}
