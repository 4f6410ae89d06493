/* Matched receives into types that scatter the data. Rank 0 sends ints that count up, and rank 1
 * compares what MPI_Mrecv and MPI_Imrecv leave with what MPI_Recv leaves.
 *
 * usage: matched [huge|ssend]    (one message of over 2 GiB; one that is sent with MPI_Ssend)
 * Exits with 1 if any case differs. */
#include "check.h"

/* Fortran's bindings call the PMPI_ names. */
enum way { RECV, MRECV, IMRECV, PMRECV, PIMRECV, WAYS };
static const char *const NAMES[] = {"MPI_Recv", "MPI_Mrecv", "MPI_Imrecv", "PMPI_Mrecv",
                                    "PMPI_Imrecv"};

struct shape {
    const char *name;
    MPI_Datatype type;
    int count;
    int sent; /* ints, which may end within an element */
};

static int receive(enum way way, void *buffer, const struct shape *shape, MPI_Status *status) {
    if (way == RECV) {
        return MPI_Recv(buffer, shape->count, shape->type, 0, 7, MPI_COMM_WORLD, status);
    }
    MPI_Message message;
    MPI_Request request;
    MPI_Mprobe(0, 7, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
    int error = 0;
    if (way == MRECV || way == PMRECV) {
        error = (way == MRECV ? MPI_Mrecv : PMPI_Mrecv)(buffer, shape->count, shape->type, &message,
                                                        status);
    } else {
        error = (way == IMRECV ? MPI_Imrecv : PMPI_Imrecv)(buffer, shape->count, shape->type,
                                                           &message, &request);
        // NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it knows no MPI_Imrecv
        error = error ? error : MPI_Wait(&request, status);
    }
    REQUIRE(error || message == MPI_MESSAGE_NULL, "%s has left its message", NAMES[way]);
    return error;
}

static void send_ints(int count, int times, int is_synchronous) {
    int *values = allocate((size_t)count * sizeof(int));
    for (int i = 0; i < count; i++) {
        values[i] = i + 1;
    }
    while (times--) {
        (is_synchronous ? MPI_Ssend : MPI_Send)(values, count, MPI_INT, 1, 7, MPI_COMM_WORLD);
    }
    free(values);
}

/* Gives how many of the first `ways` differ from MPI_Recv. */
static int compare(struct shape shape, enum way ways, int is_synchronous) {
    MPI_Type_commit(&shape.type);
    if (world_rank() == 0) {
        send_ints(shape.sent, (int)ways, is_synchronous);
        return 0;
    }
    MPI_Aint start;
    MPI_Aint extent;
    MPI_Type_get_extent(shape.type, &start, &extent);
    size_t room = (size_t)extent * (size_t)shape.count;
    char *expected = allocate(room);
    int differing = 0;
    for (enum way way = RECV; way < ways; way++) {
        char *buffer = way == RECV ? expected : allocate(room);
        memset(buffer, 0x5a, room);
        MPI_Status status;
        int ints = 0;
        REQUIRE(!receive(way, buffer, &shape, &status), "%s has failed", NAMES[way]);
        MPI_Get_count(&status, MPI_INT, &ints);
        REQUIRE(ints == shape.sent && status.MPI_SOURCE == 0 && status.MPI_TAG == 7,
                "%s into %s has a wrong status", NAMES[way], shape.name);
        if (memcmp(buffer, expected, room) != 0) {
            say("%s into %s has wrong data", NAMES[way], shape.name);
            differing++;
        }
        if (way != RECV) {
            free(buffer);
        }
    }
    free(expected);
    return differing;
}

static void expect_truncation(MPI_Datatype pairs) {
    const struct shape shape = {"too little", pairs, 1, 3};
    if (world_rank() == 0) {
        send_ints(shape.sent, 1, 0);
        return;
    }
    int buffer[3];
    int class = 0;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Error_class(receive(MRECV, buffer, &shape, MPI_STATUS_IGNORE), &class);
    REQUIRE(class == MPI_ERR_TRUNCATE, "a message that is too long gives class %d", class);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    REQUIRE(world_size() == 2, "usage: mpirun -n 2 matched [huge|ssend]");
    const char *mode = argc > 1 ? argv[1] : "";
    MPI_Datatype pairs;
    MPI_Datatype swapped;
    MPI_Datatype blocks;
    MPI_Type_vector(2, 1, 2, MPI_INT, &pairs);
    MPI_Type_create_indexed_block(2, 1, (int[]){1, 0}, MPI_INT, &swapped);
    MPI_Type_vector(2049, 1 << 18, (1 << 18) + 1, MPI_INT, &blocks);
    MPI_Type_commit(&pairs);

    int differing = 0;
    if (!strcmp(mode, "huge")) {
        differing = compare((struct shape){"2 GiB", blocks, 1, 2049 << 18}, IMRECV, 0);
    } else if (!strcmp(mode, "ssend")) {
        differing = compare((struct shape){"ints", MPI_INT, 4, 4}, IMRECV, 1);
    } else {
        const struct shape shapes[] = {
            {"ints", MPI_INT, 4, 4},
            {"a vector", pairs, 2, 4},
            {"half an element", pairs, 4, 3},
            {"nothing", pairs, 4, 0},
            {"a type that reorders", swapped, 2, 4},
            {"a large vector", pairs, 300000, 600000},
        };
        for (int i = 0; i < LENGTH(shapes); i++) {
            differing += compare(shapes[i], WAYS, 0);
        }
        expect_truncation(pairs);
    }
    if (world_rank() == 1) {
        say("%d receives differ", differing);
    }
    MPI_Finalize();
    return differing != 0;
}
