/* All ranks exchange checked data, round after round. Rank 0 prints how long each batch took.
 *
 * usage: exchange STOP_FILE "size=20000 [rounds=5] [batches=N] [mixed=1] [allreduce=1]"
 * It ends after its batches, or once STOP_FILE exists. In a round every rank sends `size` bytes to
 * every other; with mixed=1 up to that many; with allreduce=1 they go into a sum instead. */
#include "check.h"

#include <stdbool.h>
#include <unistd.h>

enum { TAG = 7 };

static int rank, ranks, largest;
static bool is_mixed;
static char *outgoing, *incoming;
static MPI_Request *requests;
static MPI_Status *statuses;

/* Each order of magnitude is about as likely as the next. */
static int size_of(int from, int to, long round) {
    uint64_t dice = stamp(from, to, round) >> 8;
    return is_mixed ? (int)(dice / 16 % ((largest >> dice % 16) + 1)) : largest;
}

static char *slot(char *buffers, int peer) {
    return buffers + (size_t)peer * largest;
}

static void all_to_all(long round) {
    int others = ranks - 1;
    for (int step = 0; step < others; step++) {
        int from = (rank + others - step) % ranks;
        MPI_Irecv(slot(incoming, from), largest, MPI_BYTE, from, TAG, MPI_COMM_WORLD,
                  &requests[step]);
    }
    for (int step = 0; step < others; step++) {
        int to = (rank + 1 + step) % ranks;
        int size = size_of(rank, to, round);
        fill(slot(outgoing, to), size, stamp(rank, to, round));
        MPI_Isend(slot(outgoing, to), size, MPI_BYTE, to, TAG, MPI_COMM_WORLD,
                  &requests[others + step]);
    }
    MPI_Waitall(2 * others, requests, statuses);
    for (int step = 0; step < others; step++) {
        int from = (rank + others - step) % ranks;
        verify_receive(slot(incoming, from), &statuses[step], size_of(from, rank, round), TAG,
                       round);
    }
}

/* One term in each page changes with the round, so that checking costs little beside the sum. */
static void allreduce(long round) {
    enum { STRIDE = 4096 / sizeof(long) };
    long *terms = (long *)outgoing;
    long *sums = (long *)incoming;
    int count = largest / (int)sizeof(long);
    for (int at = 0; at < count; at += STRIDE) {
        terms[at] = (round + at + 1) * (rank + 1);
    }
    MPI_Allreduce(terms, sums, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    for (int at = 0; at < count; at += STRIDE) {
        if (sums[at] != (round + at + 1) * ranks * (ranks + 1) / 2) {
            say("wrong sum in round %ld", round);
            REQUIRE(false, "at %d of %d", at, count);
        }
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    REQUIRE(argc == 3, "usage: exchange STOP_FILE OPTIONS");
    rank = world_rank();
    ranks = world_size();
    largest = (int)option(argv[2], "size=", 20000);
    is_mixed = option(argv[2], "mixed=", 0);
    long rounds = option(argv[2], "rounds=", 5);
    long batches = option(argv[2], "batches=", INT32_MAX);
    void (*one_round)(long) = option(argv[2], "allreduce=", 0) ? allreduce : all_to_all;
    outgoing = allocate((size_t)ranks * largest);
    incoming = allocate((size_t)ranks * largest);
    requests = allocate(2 * sizeof(MPI_Request) * ranks);
    statuses = allocate(2 * sizeof *statuses * ranks);

    MPI_Barrier(MPI_COMM_WORLD);
    int must_stop = 0;
    for (long batch = 0; batch < batches && !must_stop; batch++) {
        double began = MPI_Wtime();
        for (long round = 0; round < rounds; round++) {
            one_round(batch * rounds + round);
        }
        must_stop = rank == 0 && !access(argv[1], F_OK);
        MPI_Allreduce(MPI_IN_PLACE, &must_stop, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
        if (rank == 0) {
            say("batch %ld took %.6f s", batch, MPI_Wtime() - began);
        }
    }
    MPI_Finalize();
    return 0;
}
