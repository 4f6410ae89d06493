/* Cancelled receives.
 *
 * usage: cancel wait    one thread blocks in MPI_Wait on a receive from its own rank, and
 *                       another cancels it
 *        cancel probe   the same, but the first thread loops over MPI_Iprobe and MPI_Test
 *        cancel race    100,000 cancels on rank 0 race the messages of the last rank */
#include "check.h"

#include <pthread.h>
#include <unistd.h>

enum { ROUNDS = 20, RACES = 100000, BATCH = 100, DATA_TAG = 1, GO_TAG = 2 };

static void *cancel_soon(void *request) {
    usleep(10000);
    MPI_Cancel(request);
    return NULL;
}

static void cancel_under_waiter(int probing) {
    int value = -1;
    int done = 0;
    int cancelled;
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(&value, 1, MPI_INT, world_rank(), DATA_TAG, MPI_COMM_WORLD, &request);
    MPI_Request handle = request;
    pthread_t canceller;
    REQUIRE(!pthread_create(&canceller, NULL, cancel_soon, &handle), "cannot start a thread");
    while (probing && !done) {
        int found;
        MPI_Iprobe(world_rank(), DATA_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        REQUIRE(!found, "a probe found a message that nobody sent");
        MPI_Test(&request, &done, &status);
    }
    if (!probing) {
        MPI_Wait(&request, &status);
    }
    pthread_join(canceller, NULL);
    MPI_Test_cancelled(&status, &cancelled);
    REQUIRE(cancelled && value == -1, "the receive was not cancelled");

    int sent = 42;
    MPI_Sendrecv(&sent, 1, MPI_INT, world_rank(), DATA_TAG, &value, 1, MPI_INT, world_rank(),
                 DATA_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    REQUIRE(value == sent, "the cancelled receive took a later message");
}

/* Receives the values from `next` on, cancelling each receive once. Returns the cancels won. */
static int race_batch(int next, int sender) {
    int values[BATCH];
    MPI_Request requests[BATCH];
    int end = next + BATCH;
    for (int i = 0; i < BATCH; i++) {
        values[i] = -1;
        MPI_Irecv(&values[i], 1, MPI_INT, sender, DATA_TAG, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Send(NULL, 0, MPI_INT, sender, GO_TAG, MPI_COMM_WORLD);
    /* A head start that varies lets either side win. */
    for (int done = next / BATCH % 2; !done;) {
        MPI_Request_get_status(requests[next / BATCH / 2 % BATCH], &done, MPI_STATUS_IGNORE);
    }
    for (int i = 0; i < BATCH; i++) {
        MPI_Cancel(&requests[i]);
    }
    for (int i = 0; i < BATCH; i++) {
        int cancelled;
        MPI_Status status;
        MPI_Wait(&requests[i], &status);
        MPI_Test_cancelled(&status, &cancelled);
        int expected = cancelled ? -1 : next++;
        REQUIRE(values[i] == expected, "a receive holds %d, not %d", values[i], expected);
    }
    int won = end - next;
    for (; next < end; next++) {
        MPI_Recv(values, 1, MPI_INT, sender, DATA_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        REQUIRE(values[0] == next, "got %d after the cancels, not %d", values[0], next);
    }
    return won;
}

static void race(void) {
    int sender = world_size() - 1;
    int won = 0;
    REQUIRE(sender > 0, "the race needs two ranks");
    for (int first = 0; first < RACES; first += BATCH) {
        if (world_rank() == 0) {
            won += race_batch(first, sender);
        } else if (world_rank() == sender) {
            MPI_Recv(NULL, 0, MPI_INT, 0, GO_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            for (int value = first; value < first + BATCH; value++) {
                MPI_Send(&value, 1, MPI_INT, 0, DATA_TAG, MPI_COMM_WORLD);
            }
        }
    }
    if (world_rank() == 0) {
        say("%d cancelled, %d matched", won, RACES - won);
    }
}

int main(int argc, char **argv) {
    int level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    REQUIRE(level == MPI_THREAD_MULTIPLE, "this MPI has no MPI_THREAD_MULTIPLE");
    REQUIRE(argc == 2, "usage: cancel wait|probe|race");
    if (!strcmp(argv[1], "race")) {
        race();
    } else {
        for (int round = 0; round < ROUNDS; round++) {
            cancel_under_waiter(!strcmp(argv[1], "probe"));
        }
        say("the waiter woke");
    }
    MPI_Finalize();
    return 0;
}
