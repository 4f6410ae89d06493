/* The ordering program: rank 0 sends ints that count up, one in each message,
 * and the last rank counts those that arrive out of place.
 *
 * usage: order [COUNT [TAGS]]    (1048576 values, all with one tag)
 * Exits with 1 if any value is misplaced. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank;
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int count = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 1024 * 1024;
    int tags = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 1;
    if (ranks < 2 || count < 1 || tags < 1) {
        fprintf(stderr, "usage: mpirun -n 2 order [COUNT [TAGS]]\n");
        MPI_Abort(MPI_COMM_WORLD, 2);
        return 2;
    }

    int tag = tags == 1 ? 0 : MPI_ANY_TAG;
    int misplaced = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    if (rank == 0) {
        for (int i = 0; i < count; i++) {
            MPI_Send(&i, 1, MPI_INT, ranks - 1, i % tags, MPI_COMM_WORLD);
        }
    } else if (rank == ranks - 1) {
        for (int i = 0; i < count; i++) {
            int value = -1;
            MPI_Recv(&value, 1, MPI_INT, 0, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            misplaced += value != i;
        }
        printf("misplaced %d of %d in %.3f s\n", misplaced, count, MPI_Wtime() - start);
        fflush(stdout);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return misplaced != 0;
}
