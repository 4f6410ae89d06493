/* Two ranks move data from and to device memory, and check every byte. Rank 0 sends.
 *
 * usage: device WORK...
 *   "sizes largest=N"   each size up to N, alone, between all pairs of host and device memory
 *   "matched"           the same up to 1 MiB, received by MPI_Mprobe and MPI_Imrecv
 *   "order"             bursts of mixed sizes and places under one tag, half of them unexpected
 *   "fresh"             messages from allocations that are freed at once, and whose address returns
 *   "stream until=FILE" bursts, until that file exists
 *   "window largest=N"  puts, gets and accumulates on windows in device memory */
#include "../cuda/back_door.h"
#include "../cuda/driver.h"
#include "check.h"

#include <unistd.h>

enum { KIB = 1 << 10, MIB = 1 << 20, TAG = 7 };
/* Bytes around a buffer that must stay as they are. Odd, so that no buffer is aligned. */
enum { MARGIN = 67, UNTOUCHED = 0xa5 };
enum place { HOST, DEVICE };

#define CU(call) REQUIRE((call) == CUDA_SUCCESS, "%s", #call)

static const int SIZES[] = {0,        1,      8,   100,          4 * KIB,  8 * KIB + 1,
                            64 * KIB, 300000, MIB, 4 * MIB + 13, 16 * MIB, 80 * MIB + 1,
                            256 * MIB};
static const int BURST[] = {8, MIB, 0, 20000, 1, 3 * MIB + 5, 1000, 300000, 4, 60000, 70000};

struct buffer {
    enum place place;
    int size;
    char *bytes;
};

/* What the CPU can read of a buffer and its margins; the driver's copies are not under test. */
static char *visible(struct buffer buffer) {
    if (buffer.place == HOST)
        return buffer.bytes;
    return (char *)standin_view(buffer.bytes - MARGIN, buffer.size + 2 * MARGIN, NULL) + MARGIN;
}

static void wipe(struct buffer buffer) {
    memset(visible(buffer) - MARGIN, UNTOUCHED, buffer.size + 2 * MARGIN);
}

static struct buffer new_buffer(enum place place, int size) {
    CUdeviceptr start = 0;
    if (place == DEVICE)
        CU(cuMemAlloc_v2(&start, size + 2 * MARGIN));
    else
        start = (CUdeviceptr)allocate(size + 2 * MARGIN);
    struct buffer buffer = {place, size, (char *)start + MARGIN};
    wipe(buffer);
    return buffer;
}

static void free_buffer(struct buffer buffer) {
    const unsigned char *bytes = (unsigned char *)visible(buffer);
    for (int i = 0; i < MARGIN; i++)
        REQUIRE(bytes[-1 - i] == UNTOUCHED && bytes[buffer.size + i] == UNTOUCHED,
                "a byte beside a buffer of %d has changed", buffer.size);
    if (buffer.place == DEVICE)
        CU(cuMemFree_v2((CUdeviceptr)(buffer.bytes - MARGIN)));
    else
        free(buffer.bytes - MARGIN);
}

/* This rank's end of a message; the two bits of `pairing` are the sender's and the receiver's. */
static enum place own_place(long pairing) {
    return pairing >> world_rank() & 1 ? DEVICE : HOST;
}

static long messages;
static long device_bytes;
static bool probes;

static MPI_Request begin(struct buffer buffer, long number) {
    MPI_Request request;
    device_bytes += buffer.place == DEVICE ? buffer.size : 0;
    if (world_rank() == 0) {
        fill(visible(buffer), buffer.size, stamp(0, 1, number));
        MPI_Isend(buffer.bytes, buffer.size, MPI_BYTE, 1, TAG, MPI_COMM_WORLD, &request);
    } else if (probes) {
        MPI_Message probed;
        MPI_Mprobe(0, TAG, MPI_COMM_WORLD, &probed, MPI_STATUS_IGNORE);
        MPI_Imrecv(buffer.bytes, buffer.size, MPI_BYTE, &probed, &request);
    } else {
        MPI_Irecv(buffer.bytes, buffer.size, MPI_BYTE, 0, TAG, MPI_COMM_WORLD, &request);
    }
    return request;
}

/* Wipes the buffer as soon as it is given back, which spoils any copy that comes later. */
static void end(struct buffer buffer, long number, MPI_Request *request) {
    MPI_Status status;
    MPI_Wait(request, &status);
    if (world_rank() == 1)
        verify_receive(visible(buffer), &status, buffer.size, TAG, number);
    wipe(buffer);
}

static void one_message(struct buffer buffer) {
    MPI_Request request = begin(buffer, messages);
    end(buffer, messages++, &request);
}

static void sizes(long largest) {
    for (int i = 0; i < LENGTH(SIZES) && SIZES[i] <= largest; i++) {
        struct buffer buffers[] = {new_buffer(HOST, SIZES[i]), new_buffer(DEVICE, SIZES[i])};
        for (int pairing = 0; pairing < 4; pairing++)
            one_message(buffers[own_place(pairing)]);
        free_buffer(buffers[HOST]);
        free_buffer(buffers[DEVICE]);
    }
}

static void burst(long round) {
    struct buffer buffers[LENGTH(BURST)];
    MPI_Request requests[LENGTH(BURST)];
    /* The rank that goes second waits here, so that the messages are unexpected or expected. */
    int goes_first = round / 4 % 2 == world_rank();
    if (!goes_first)
        MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < LENGTH(BURST); i++) {
        buffers[i] = new_buffer(own_place(round + i), BURST[i]);
        requests[i] = begin(buffers[i], messages + i);
    }
    if (goes_first)
        MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < LENGTH(BURST); i++) {
        end(buffers[i], messages++, &requests[i]);
        free_buffer(buffers[i]);
    }
}

static void order(void) {
    for (long round = 0; round < 8; round++)
        burst(round);
}

static void fresh(void) {
    for (int round = 0; round < 8; round++) {
        struct buffer buffer = new_buffer(DEVICE, 2 * MIB);
        one_message(buffer);
        free_buffer(buffer);
    }
}

static void stream(const char *gate) {
    for (long round = 0, stop = 0; !stop; round++) {
        burst(round);
        if (world_rank() == 1)
            say("%ld bursts", round + 1);
        stop = access(gate, F_OK) == 0;
        MPI_Bcast(&stop, 1, MPI_LONG, 0, MPI_COMM_WORLD);
    }
}

static void put_and_get(MPI_Win window, struct buffer exposed, struct buffer own) {
    int rank = world_rank(), other = 1 - rank;
    long number = messages++;
    fill(visible(own), own.size, stamp(rank, other, number));
    MPI_Win_fence(0, window);
    MPI_Put(own.bytes, own.size, MPI_BYTE, other, 0, own.size, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    wipe(own);
    verify(visible(exposed), own.size, stamp(other, rank, number));

    MPI_Get(own.bytes, own.size, MPI_BYTE, other, 0, own.size, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    verify(visible(own), own.size, stamp(rank, other, number));
}

static MPI_Win expose(struct buffer buffer) {
    MPI_Win window;
    MPI_Win_create(buffer.bytes, buffer.size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    return window;
}

static void puts_and_gets(int size) {
    struct buffer exposed = new_buffer(DEVICE, size);
    MPI_Win window = expose(exposed);
    for (enum place place = HOST; place <= DEVICE; place++) {
        struct buffer own = new_buffer(place, size);
        put_and_get(window, exposed, own);
        free_buffer(own);
    }
    MPI_Win_free(&window);
    free_buffer(exposed);
}

/* Each rank adds to the other's numbers, and then takes the first of them back. */
static void accumulates(int count) {
    enum { ROUNDS = 3 };
    int other = 1 - world_rank();
    size_t size = count * sizeof(long);
    CUdeviceptr exposed;
    CU(cuMemAlloc_v2(&exposed, size));
    CU(cuMemsetD8_v2(exposed, 0, size));
    MPI_Win window = expose((struct buffer){DEVICE, (int)size, (char *)exposed});
    long *numbers = allocate(size);
    for (int i = 0; i < count; i++)
        numbers[i] = i + 1;

    MPI_Win_fence(0, window);
    for (int round = 0; round < ROUNDS; round++)
        MPI_Accumulate(numbers, count, MPI_LONG, other, 0, count, MPI_LONG, MPI_SUM, window);
    MPI_Win_fence(0, window);
    CU(cuMemcpyDtoH_v2(numbers, exposed, size));
    for (int i = 0; i < count; i++)
        REQUIRE(numbers[i] == ROUNDS * (i + 1L), "number %d of %d is %ld", i, count, numbers[i]);

    const long minus_one = -1, expected = ROUNDS - 1;
    long fetched = 0, compared = 0;
    MPI_Win_fence(0, window);
    MPI_Fetch_and_op(&minus_one, &fetched, MPI_LONG, other, 0, MPI_SUM, window);
    MPI_Win_fence(0, window);
    MPI_Compare_and_swap(&minus_one, &expected, &compared, MPI_LONG, other, 0, window);
    MPI_Win_fence(0, window);
    CU(cuMemcpyDtoH_v2(numbers, exposed, sizeof(long)));
    REQUIRE(fetched == ROUNDS && compared == expected && numbers[0] == minus_one,
            "fetched %ld, compared with %ld, and left %ld", fetched, compared, numbers[0]);

    MPI_Win_free(&window);
    free(numbers);
    CU(cuMemFree_v2(exposed));
}

static void window(long largest) {
    for (int i = 0; i < LENGTH(SIZES) && SIZES[i] <= largest; i++)
        puts_and_gets(SIZES[i]);
    accumulates(1);
    accumulates(10000);
}

static void matched(void) {
    probes = true;
    sizes(MIB);
    probes = false;
}

static void do_work(const char *work) {
    if (strstr(work, "sizes") == work)
        sizes(option(work, "largest=", MIB));
    else if (!strcmp(work, "matched"))
        matched();
    else if (!strcmp(work, "order"))
        order();
    else if (!strcmp(work, "fresh"))
        fresh();
    else if (strstr(work, "stream until=") == work)
        stream(strchr(work, '=') + 1);
    else if (strstr(work, "window") == work)
        window(option(work, "largest=", MIB));
    else
        REQUIRE(0, "no such work: %s", work);
}

/* Ahead of MPI_Init, as Open MPI asks. Ranks take the devices in turn. */
static int choose_device(void) {
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    int devices;
    CUcontext context;
    return !rank || cuInit(0) || cuDeviceGetCount(&devices) ||
           cuDevicePrimaryCtxRetain(&context, (int)strtol(rank, NULL, 10) % devices) ||
           cuCtxSetCurrent(context);
}

int main(int argc, char **argv) {
    int failed = choose_device();
    MPI_Init(&argc, &argv);
    REQUIRE(!failed, "there is no device");
    REQUIRE(world_size() == 2, "this takes two ranks");
    for (int i = 1; i < argc; i++)
        do_work(argv[i]);
    say("all done, with messages of %ld bytes in device memory", device_bytes);
    MPI_Finalize();
    return 0;
}
