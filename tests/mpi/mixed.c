/* Every rank sends every rank, itself too, one stream of mixed sizes and send modes, which is
 * received with wildcards. Then come the common collectives. Every byte is checked.
 *
 * usage: mixed LARGEST    (one message of LARGEST bytes goes to the next rank, in mid-stream) */
#include "check.h"

/* Each side of the sizes where a transport is likely to change its method. */
static const int SIZES[] = {0,     1,     1 << 20, 7,     1023, 65537, 1024,    1025,  0,
                            8191,  8192,  3000001, 8193,  8,    16383, 16384,   16385, 4,
                            65535, 65536, 262145,  32768, 100,  4096,  4 << 20, 2,     131072};
enum { MESSAGES = 2 * LENGTH(SIZES), TAGS = 5 };

static int rank, ranks, largest;

static int size_of(int from, int to, int number) {
    if (number == MESSAGES / 2 && to == (from + 1) % ranks) {
        return largest;
    }
    int size = SIZES[(number + from) % LENGTH(SIZES)];
    return size < largest ? size : largest;
}

static int is_synchronous(int number) {
    return number % 4 == 3;
}

/* Over any provider, Open MPI 4 never acknowledges a synchronous send that MPI_Mrecv takes. */
static int can_claim(int number) {
#if defined(OMPI_MAJOR_VERSION) && OMPI_MAJOR_VERSION < 5
    return !is_synchronous(number);
#else
    (void)number;
    return 1;
#endif
}

/* Receives whatever comes next, directly or after one of the two kinds of probe. */
static void receive_any(char *buffer, int turn, const int *numbers, MPI_Status *status) {
    if (turn % 3 == 0) {
        MPI_Recv(buffer, largest, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, status);
        return;
    }
    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, status);
    if (turn % 3 == 1 || !can_claim(numbers[status->MPI_SOURCE])) {
        MPI_Recv(buffer, largest, MPI_BYTE, status->MPI_SOURCE, status->MPI_TAG, MPI_COMM_WORLD,
                 status);
    } else {
        MPI_Message message;
        MPI_Mprobe(status->MPI_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &message, status);
        MPI_Mrecv(buffer, largest, MPI_BYTE, &message, status);
    }
}

static void streams(void) {
    int total = ranks * MESSAGES;
    MPI_Request *requests = allocate(total * sizeof(MPI_Request));
    char **sent = allocate(total * sizeof *sent);
    for (int i = 0; i < total; i++) {
        int to = i % ranks;
        int number = i / ranks;
        int size = size_of(rank, to, number);
        sent[i] = allocate(size);
        fill(sent[i], size, stamp(rank, to, number));
        (is_synchronous(number) ? MPI_Issend : MPI_Isend)(
            sent[i], size, MPI_BYTE, to, number % TAGS, MPI_COMM_WORLD, &requests[i]);
    }
    char *buffer = allocate(largest);
    int *numbers = allocate(ranks * sizeof *numbers);
    for (int i = 0; i < total; i++) {
        MPI_Status status;
        receive_any(buffer, i, numbers, &status);
        int number = numbers[status.MPI_SOURCE]++;
        verify_receive(buffer, &status, size_of(status.MPI_SOURCE, rank, number), number % TAGS,
                       number);
    }
    for (int i = 0; i < total; i++) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        free(sent[i]);
    }
    free(numbers);
    free(buffer);
    free(sent);
    free(requests);
}

static void synchronous_ring(char *out, char *in, int size) {
    int next = (rank + 1) % ranks;
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(in, size, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
    fill(out, size, stamp(rank, next, size));
    MPI_Ssend(out, size, MPI_BYTE, next, 9, MPI_COMM_WORLD);
    MPI_Wait(&request, &status);
    verify_receive(in, &status, size, 9, size);
}

static void moving_collectives(char *out, char *in, int size) {
    int root = size % ranks;
    fill(in, size, stamp(rank, 0, 1));
    MPI_Bcast(in, size, MPI_BYTE, root, MPI_COMM_WORLD);
    verify(in, size, stamp(root, 0, 1));

    for (int to = 0; to < ranks; to++) {
        fill(out + to * size, size, stamp(rank, to, 2));
    }
    MPI_Scatter(out, size, MPI_BYTE, in, size, MPI_BYTE, root, MPI_COMM_WORLD);
    verify(in, size, stamp(root, rank, 2));
    MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, MPI_COMM_WORLD);
    for (int from = 0; from < ranks; from++) {
        verify(in + from * size, size, stamp(from, rank, 2));
    }

    fill(out, size, stamp(rank, 0, 3));
    MPI_Gather(out, size, MPI_BYTE, in, size, MPI_BYTE, root, MPI_COMM_WORLD);
    for (int from = 0; from < ranks && rank == root; from++) {
        verify(in + from * size, size, stamp(from, 0, 3));
    }
    fill(out, size, stamp(rank, 0, 4));
    MPI_Allgather(out, size, MPI_BYTE, in, size, MPI_BYTE, MPI_COMM_WORLD);
    for (int from = 0; from < ranks; from++) {
        verify(in + from * size, size, stamp(from, 0, 4));
    }
}

/* Checks the sum of the terms i * (rank + 1) of the first `addends` ranks. */
static void verify_sums(long *sums, int count, int addends) {
    for (long i = 0; i < count; i++) {
        REQUIRE(sums[i] == i * addends * (addends + 1) / 2, "wrong sum at %ld of %d", i, count);
        sums[i] = -1;
    }
}

static void reductions(long *terms, long *sums, int count) {
    for (long i = 0; i < count; i++) {
        terms[i] = i * (rank + 1);
    }
    MPI_Allreduce(terms, sums, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    verify_sums(sums, count, ranks);
    MPI_Scan(terms, sums, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    verify_sums(sums, count, rank + 1);
    MPI_Reduce(terms, sums, count, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
    verify_sums(sums, rank == 0 ? count : 0, ranks);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    REQUIRE(argc == 2, "usage: mixed LARGEST");
    rank = world_rank();
    ranks = world_size();
    largest = (int)strtol(argv[1], NULL, 0);
    streams();
    static const int blocks[] = {0, 17, 4098, 70003, 1 << 20};
    for (int i = 0; i < LENGTH(blocks); i++) {
        void *out = allocate((size_t)blocks[i] * ranks);
        void *in = allocate((size_t)blocks[i] * ranks);
        MPI_Barrier(MPI_COMM_WORLD);
        synchronous_ring(out, in, blocks[i]);
        moving_collectives(out, in, blocks[i]);
        reductions(out, in, blocks[i] / (int)sizeof(long));
        free(in);
        free(out);
    }
    say("every byte is right");
    MPI_Finalize();
    return 0;
}
