/* The ranks spawn one more on a host. Rank 0 sends it large messages, and it sends them back.
 * Every process first prints the named variables, as it has them.
 *
 * usage: spawn HOST [VARIABLE...] */
#include "check.h"

enum { SIZE = 1 << 20, ROUNDS = 32 };

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    REQUIRE(argc > 1, "usage: spawn HOST [VARIABLE...]");
    MPI_Comm others;
    MPI_Comm_get_parent(&others);
    int is_child = others != MPI_COMM_NULL;
    for (int i = 2; i < argc; i++) {
        const char *value = getenv(argv[i]);
        say("%s has %s=%s", is_child ? "child" : "parent", argv[i], value ? value : "(unset)");
    }
    if (!is_child) {
        MPI_Info place;
        MPI_Info_create(&place);
        MPI_Info_set(place, "host", argv[1]);
        MPI_Comm_spawn(argv[0], argv + 1, 1, place, 0, MPI_COMM_WORLD, &others,
                       MPI_ERRCODES_IGNORE);
        MPI_Info_free(&place);
    }

    char *buffer = allocate(SIZE);
    for (int round = 0; round < ROUNDS && world_rank() == 0; round++) {
        if (!is_child) {
            fill(buffer, SIZE, stamp(0, 0, round));
            MPI_Send(buffer, SIZE, MPI_BYTE, 0, 0, others);
            memset(buffer, 0, SIZE);
        }
        MPI_Recv(buffer, SIZE, MPI_BYTE, 0, 0, others, MPI_STATUS_IGNORE);
        verify(buffer, SIZE, stamp(0, 0, round));
        if (is_child) {
            MPI_Send(buffer, SIZE, MPI_BYTE, 0, 0, others);
        }
    }
    if (!is_child && world_rank() == 0) {
        say("all %d messages came back", ROUNDS);
    }
    free(buffer);
    MPI_Comm_disconnect(&others);
    MPI_Finalize();
    return 0;
}
