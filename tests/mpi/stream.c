/* Streams checked messages between pairs of ranks, while a test breaks the rails under them.
 *
 * usage: stream STOP_FILE "from=0 to=1 sizes=8,65536 [tags=1] [count=N] [unmap=1]" ...
 * A flow ends after its count, or once STOP_FILE exists. With unmap=1 every buffer is unmapped
 * as soon as its message completes, and the job fails if anything touches that address again. */
#include "check.h"

#include <stdbool.h>
#include <sys/mman.h>
#include <unistd.h>

enum { WINDOW = 8, MAX_SIZES = 16, MAX_RETIRED = 16384, END_TAG = 30000 };

struct flow {
    int from, to, tags, sizes[MAX_SIZES], size_count, largest;
    bool sending, unmap;
    long limit;     /* how many messages there are, once that is known */
    long posted;    /* WINDOW end marks follow the messages, so that no receive is left over */
    long completed; /* in the order of posting */
    double bytes, reported_at;
    char *buffers[WINDOW];
    MPI_Request requests[WINDOW];
};

static struct {
    char *start;
    size_t size;
} retired[MAX_RETIRED];
static int retired_count;
static double started_at;

static char *map(char *address, size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
    char *start = mmap(address, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    REQUIRE(start != MAP_FAILED, "cannot map %zu bytes", size);
    return start;
}

/* Fresh pages take the buffer's place. Any later read or write makes one resident, even the
 * kernel's for a socket, which on an unmapped address would fail unseen. */
static void retire(char *buffer, size_t size) {
    REQUIRE(retired_count < MAX_RETIRED, "too many buffers to watch");
    madvise(map(buffer, size), size, MADV_NOHUGEPAGE);
    retired[retired_count].start = buffer;
    retired[retired_count++].size = size;
}

static void verify_retired(void) {
    size_t page = sysconf(_SC_PAGESIZE);
    for (int i = 0; i < retired_count; i++) {
        size_t pages = (retired[i].size + page - 1) / page;
        unsigned char *resident = allocate(pages);
        REQUIRE(!mincore(retired[i].start, retired[i].size, resident), "mincore failed");
        for (size_t at = 0; at < pages; at++) {
            REQUIRE(!(resident[at] & 1), "page %zu of buffer %d was touched when unmapped", at, i);
        }
        free(resident);
    }
    if (retired_count) {
        say("%d unmapped buffers untouched", retired_count);
    }
}

static struct flow parse(const char *text) {
    struct flow flow = {.from = (int)option(text, "from=", 0),
                        .to = (int)option(text, "to=", 1),
                        .tags = (int)option(text, "tags=", 1),
                        .limit = option(text, "count=", INT32_MAX),
                        .unmap = option(text, "unmap=", 0),
                        .largest = sizeof(long)};
    char *next = strstr(text, "sizes=");
    REQUIRE(next && flow.from != flow.to && flow.tags > 0, "bad flow: %s", text);
    next += strlen("sizes");
    do {
        int size = (int)strtol(next + 1, &next, 0);
        flow.sizes[flow.size_count++] = size;
        flow.largest = size > flow.largest ? size : flow.largest;
    } while (*next == ',' && flow.size_count < MAX_SIZES);
    flow.sending = flow.from == world_rank();
    return flow;
}

static void post(struct flow *flow) {
    long number = flow->posted++;
    char **buffer = &flow->buffers[number % WINDOW];
    MPI_Request *request = &flow->requests[number % WINDOW];
    if (!*buffer) {
        *buffer = map(NULL, flow->largest);
    }
    if (!flow->sending) {
        MPI_Irecv(*buffer, flow->largest, MPI_BYTE, flow->from, MPI_ANY_TAG, MPI_COMM_WORLD,
                  request);
    } else if (number < flow->limit) {
        int size = flow->sizes[number % flow->size_count];
        fill(*buffer, size, stamp(flow->from, flow->to, number));
        MPI_Isend(*buffer, size, MPI_BYTE, flow->to, (int)(number % flow->tags), MPI_COMM_WORLD,
                  request);
    } else {
        MPI_Isend(&flow->limit, 1, MPI_LONG, flow->to, END_TAG, MPI_COMM_WORLD, request);
    }
}

static void check_arrival(struct flow *flow, const char *buffer, const MPI_Status *status) {
    long number = flow->completed;
    double elapsed = MPI_Wtime() - started_at;
    if (status->MPI_TAG == END_TAG) {
        memcpy(&flow->limit, buffer, sizeof flow->limit);
        REQUIRE(flow->limit <= number, "got %ld messages of %ld", number, flow->limit);
        if (flow->limit == number) {
            say("all %ld messages from %d at %.0f Mbit/s", number, flow->from,
                flow->bytes * 8e-6 / elapsed);
        }
        return;
    }
    int size = flow->sizes[number % flow->size_count];
    verify_receive(buffer, status, size, (int)(number % flow->tags), number);
    flow->bytes += size;
    if (number == 0 || elapsed - flow->reported_at > 0.05) {
        say("%ld messages from %d after %.3f s", number + 1, flow->from, elapsed);
        flow->reported_at = elapsed;
    }
}

/* Moves a flow on as far as it goes without waiting. Returns whether it has more to do. */
static bool advance(struct flow *flow, const char *stop_file) {
    if (flow->sending && flow->posted < flow->limit && !access(stop_file, F_OK)) {
        flow->limit = flow->posted;
    }
    while (flow->posted < flow->completed + WINDOW && flow->posted < flow->limit + WINDOW) {
        post(flow);
    }
    if (flow->completed == flow->posted) {
        return false;
    }
    int done;
    MPI_Status status;
    char **buffer = &flow->buffers[flow->completed % WINDOW];
    MPI_Test(&flow->requests[flow->completed % WINDOW], &done, &status);
    if (done) {
        if (!flow->sending) {
            check_arrival(flow, *buffer, &status);
        }
        if (flow->unmap) {
            retire(*buffer, flow->largest);
            *buffer = NULL;
        }
        flow->completed++;
    }
    return true;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    REQUIRE(argc > 2, "usage: stream STOP_FILE FLOW...");
    struct flow *flows = allocate(argc * sizeof *flows);
    int count = 0;
    for (int i = 2; i < argc; i++) {
        flows[count] = parse(argv[i]);
        count += flows[count].sending || flows[count].to == world_rank();
    }
    started_at = MPI_Wtime();
    for (bool busy = true; busy;) {
        busy = false;
        for (int i = 0; i < count; i++) {
            busy |= advance(&flows[i], argv[1]);
        }
    }
    MPI_Barrier(MPI_COMM_WORLD);
    verify_retired();
    free(flows);
    MPI_Finalize();
    return 0;
}
