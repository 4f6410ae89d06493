/* Acts out a short story, so that a test can spell out who does what. Each argument is a step:
 * a rank or a range of ranks, a verb, and its options.
 *
 *   "0 send to=1 size=8 tag=7 count=1"     also ssend, and isend with a later "0 waitall"
 *   "1 recv from=0 size=8 tag=7 count=1"   from=-1 is any source; every byte is checked
 *   "0-3 barrier"   "1 sleep ms=500"   "0 await FILE"   "1 say TEXT"
 *   "1 memory"      prints the peak of resident memory
 *   "0 tolerate"    from here on, a failed call is reported and the story goes on */
#include "check.h"

#include <sys/resource.h>
#include <unistd.h>

static MPI_Request *pending;
static char **pending_buffers;
static int pending_count;

static void report(int error, const char *step) {
    if (error != MPI_SUCCESS) {
        say("error in: %s", step);
    }
}

static void send_all(const char *verb, const char *step) {
    int to = (int)option(step, "to=", 0);
    int size = (int)option(step, "size=", 8);
    int tag = (int)option(step, "tag=", 0);
    for (long number = 0, count = option(step, "count=", 1); number < count; number++) {
        char *buffer = allocate(size);
        fill(buffer, size, stamp(world_rank(), to, number));
        if (!strcmp(verb, "isend")) {
            pending_buffers[pending_count] = buffer;
            MPI_Isend(buffer, size, MPI_BYTE, to, tag, MPI_COMM_WORLD, &pending[pending_count++]);
            continue;
        }
        report(!strcmp(verb, "ssend") ? MPI_Ssend(buffer, size, MPI_BYTE, to, tag, MPI_COMM_WORLD)
                                      : MPI_Send(buffer, size, MPI_BYTE, to, tag, MPI_COMM_WORLD),
               step);
        free(buffer);
    }
}

static void receive_all(const char *step) {
    int from = (int)option(step, "from=", 0);
    int size = (int)option(step, "size=", 8);
    int tag = (int)option(step, "tag=", 0);
    char *buffer = allocate(size);
    long *numbers = allocate(world_size() * sizeof *numbers);
    for (long left = option(step, "count=", 1); left > 0; left--) {
        MPI_Status status;
        int error = MPI_Recv(buffer, size, MPI_BYTE, from < 0 ? MPI_ANY_SOURCE : from, tag,
                             MPI_COMM_WORLD, &status);
        report(error, step);
        if (error == MPI_SUCCESS) {
            verify_receive(buffer, &status, size, tag, numbers[status.MPI_SOURCE]++);
        }
    }
    free(numbers);
    free(buffer);
}

static void wait_all(const char *step) {
    for (int i = 0; i < pending_count; i++) {
        report(MPI_Wait(&pending[i], MPI_STATUS_IGNORE), step);
        free(pending_buffers[i]);
    }
    pending_count = 0;
}

static void act(const char *step) {
    char *rest;
    long first = strtol(step, &rest, 10);
    long last = *rest == '-' ? strtol(rest + 1, &rest, 10) : first;
    char verb[16];
    int length = 0;
    REQUIRE(sscanf(rest, " %15s %n", verb, &length) == 1, "no verb in: %s", step);
    rest += length;
    if (world_rank() < first || world_rank() > last) {
        return;
    }
    if (!strcmp(verb, "send") || !strcmp(verb, "ssend") || !strcmp(verb, "isend")) {
        send_all(verb, step);
    } else if (!strcmp(verb, "recv")) {
        receive_all(step);
    } else if (!strcmp(verb, "waitall")) {
        wait_all(step);
    } else if (!strcmp(verb, "barrier")) {
        report(MPI_Barrier(MPI_COMM_WORLD), step);
    } else if (!strcmp(verb, "sleep")) {
        usleep(option(step, "ms=", 0) * 1000);
    } else if (!strcmp(verb, "await")) {
        while (access(rest, F_OK)) {
            usleep(5000);
        }
    } else if (!strcmp(verb, "say")) {
        say("%s", rest);
    } else if (!strcmp(verb, "memory")) {
        struct rusage usage;
        getrusage(RUSAGE_SELF, &usage);
        say("peak memory %ld KiB", usage.ru_maxrss);
    } else {
        REQUIRE(!strcmp(verb, "tolerate"), "unknown verb in: %s", step);
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    long messages = 0;
    for (int i = 1; i < argc; i++) {
        messages += option(argv[i], "count=", 1);
    }
    pending = allocate(messages * sizeof(MPI_Request));
    pending_buffers = allocate(messages * sizeof *pending_buffers);
    for (int i = 1; i < argc; i++) {
        act(argv[i]);
    }
    MPI_Finalize();
    return 0;
}
