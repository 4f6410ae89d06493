/* The benchmark program. Each rank dials the driver's socket and sleeps until it is told
 * `WORK SIZE COUNT SECONDS`, does that, and answers with a line of JSON. So the jobs of all
 * stacks can stand side by side, and take turns. */
#include "link.h"
#include "util.h"
#include "works.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static const struct {
    const char *name;
    void (*run)(struct work *);
} WORKS[] = {
    {"stream", work_stream},       {"alternate", work_alternate},
    {"timeline", work_timeline},   {"gather", work_gather},
    {"latency", work_latency},     {"burst", work_burst},
    {"write", work_write},         {"read", work_read},
    {"posted", work_posted},       {"unexpected", work_unexpected},
    {"allreduce", work_allreduce}, {"alltoall", work_alltoall},
    {"overlap", work_overlap},     {"device", work_device_latency},
};

void barrier(const struct work *work) {
    uint64_t ranks = (uint64_t)work->ranks;
    uint64_t everyone = (atomic_fetch_add(&work->board->arrivals, 1) / ranks + 1) * ranks;
    while (work->board->arrivals < everyone) {
        link_progress();
        if (ranks > 2)
            sched_yield();
    }
}

static void *map(size_t size, int flags, int file) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, file, 0);
    if (memory == MAP_FAILED)
        DIE("cannot map %zu bytes", size);
    return memory;
}

static struct board *map_board(const char *folder) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/board", folder);
    int file = open(path, O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, sizeof(struct board)))
        DIE("cannot make %s", path);
    struct board *board = map(sizeof *board, MAP_SHARED, file);
    close(file);
    return board;
}

static int dial(const char *folder) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/driver", folder);
    int driver = socket(AF_UNIX, SOCK_STREAM, 0);
    if (driver < 0 || connect(driver, (struct sockaddr *)&address, sizeof address))
        DIE("cannot reach the driver at %s", address.sun_path);
    return driver;
}

static void obey(struct work work, char *command) {
    char *numbers = command + strcspn(command, " ");
    if (*numbers)
        *numbers++ = '\0';
    work.size = strtoul(numbers, &numbers, 10);
    work.count = strtoul(numbers, &numbers, 10);
    work.seconds = strtod(numbers, NULL);
    if (!work.size || !work.count)
        DIE("%s needs a size and a count", command);
    size_t index = 0;
    while (strcmp(WORKS[index].name, command) != 0)
        if (++index == sizeof WORKS / sizeof *WORKS)
            DIE("there is no work called %s", command);

    if (work.rank == 1) {
        work.board->granted = 0;
        work.board->final = false;
    }
    barrier(&work);
    fputc('{', work.reply);
    WORKS[index].run(&work);
    barrier(&work);
    fprintf(work.reply, "\"misordered\": %llu, \"corrupt\": %llu}\n",
            (unsigned long long)work.faults.misordered, (unsigned long long)work.faults.corrupt);
    fflush(work.reply);
}

int main(int argc, char **argv) {
    if (argc != 2)
        DIE("usage: %s FOLDER (started by `python3 -m bench`)", argv[0]);
    struct work job = {.board = map_board(argv[1]),
                       .arena = map(ARENA_SIZE, MAP_PRIVATE | MAP_ANONYMOUS, -1)};
    job.arena_for_link = job.arena;
    open_device();
    link_open(argv[1], job.arena, ARENA_SIZE, &job.rank, &job.ranks);

    int driver = dial(argv[1]);
    FILE *commands = fdopen(driver, "r");
    job.reply = fdopen(dup(driver), "w");
    if (!commands || !job.reply)
        DIE("out of memory");
    fprintf(job.reply, "{\"rank\": %d}\n", job.rank);
    fflush(job.reply);
    char command[128];
    while (fgets(command, sizeof command, commands))
        obey(job, command);
    link_close();
    fclose(commands);
    fclose(job.reply);
    return 0;
}
