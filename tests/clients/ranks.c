/* The side channel between ranks: unix sockets in a shared directory, which cross network
 * namespaces. A rank that dies closes them, so the others end too. */
#include "harness.h"

#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>

int rank, ranks = 2;
static int links[MAX_RANKS];
static pid_t frozen;

static struct sockaddr_un door_of(const char *directory, int owner) {
    struct sockaddr_un door = {.sun_family = AF_UNIX};
    int length = snprintf(door.sun_path, sizeof door.sun_path, "%s/%d", directory, owner);
    CHECK((size_t)length < sizeof door.sun_path);
    return door;
}

static void read_exactly(int link, void *bytes, size_t size) {
    for (size_t have = 0; have < size;) {
        ssize_t got = recv(link, (char *)bytes + have, size - have, 0);
        if (got == 0 || (got < 0 && errno != EINTR))
            FAIL("another rank has left");
        have += got > 0 ? (size_t)got : 0;
    }
}

void meet(const char *directory) {
    struct sockaddr_un mine = door_of(directory, rank);
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    OK(bind(listener, (struct sockaddr *)&mine, sizeof mine));
    OK(listen(listener, MAX_RANKS));
    for (int lower = 0; lower < rank; lower++) {
        struct sockaddr_un theirs = door_of(directory, lower);
        links[lower] = socket(AF_UNIX, SOCK_STREAM, 0);
        while (connect(links[lower], (struct sockaddr *)&theirs, sizeof theirs) != 0)
            sleep_ms(5);
        tell(lower, &rank, sizeof rank);
    }
    for (int waiting = rank + 1; waiting < ranks; waiting++) {
        int link = accept(listener, NULL, NULL);
        int higher = 0;
        read_exactly(link, &higher, sizeof higher);
        CHECK(higher > rank && higher < ranks);
        links[higher] = link;
    }
    close(listener);
    unlink(mine.sun_path);
}

void tell(int to, const void *bytes, size_t size) {
    if (send(links[to], bytes, size, MSG_NOSIGNAL) != (ssize_t)size)
        FAIL("another rank has left");
}

void hear(int from, void *bytes, size_t size) {
    struct pollfd link = {.fd = links[from], .events = POLLIN};
    while (poll(&link, 1, 0) <= 0)
        progress();
    read_exactly(links[from], bytes, size);
}

void swap(const void *mine, void *theirs, size_t size) {
    tell(1 - rank, mine, size);
    hear(1 - rank, theirs, size);
}

static void wait_for_all(bool idle) {
    char token = 0;
    for (int other = 0; other < ranks; other++)
        if (other != rank)
            tell(other, &token, 1);
    for (int other = 0; other < ranks; other++) {
        if (other != rank && idle)
            read_exactly(links[other], &token, 1);
        else if (other != rank)
            hear(other, &token, 1);
    }
}

void barrier(void) {
    wait_for_all(false);
}

void idle_barrier(void) {
    wait_for_all(true);
}

static bool all_threads_stopped(pid_t process) {
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/stat", process);
    glob_t threads;
    OK(glob(pattern, 0, NULL, &threads));
    bool stopped = true;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char line[256] = "";
        FILE *stat = fopen(threads.gl_pathv[i], "r");
        CHECK(stat && fgets(line, sizeof line, stat));
        fclose(stat);
        stopped = stopped && strstr(line, ") T ");
    }
    globfree(&threads);
    return stopped;
}

void freeze_rank_1(void) {
    pid_t me = getpid();
    swap(&me, &frozen, sizeof me);
    if (rank != 0)
        return;
    OK(kill(frozen, SIGSTOP));
    while (!all_threads_stopped(frozen))
        sleep_ms(1);
}

void thaw_rank_1(void) {
    if (rank == 0)
        OK(kill(frozen, SIGCONT));
    barrier();
}
