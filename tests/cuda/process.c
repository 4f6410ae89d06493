/* What the driver has once in a process: its settings, lock, clock and counters. */
#include "standin.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

/* A sleep overshoots by about this much, so the end of a wait spins. */
#define SLEEP_SLACK 200e-6

struct settings settings;
struct counters counters;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static double setting(const char *name, double otherwise) {
    const char *text = getenv(name);
    return text ? strtod(text, NULL) : otherwise;
}

__attribute__((constructor)) static void read_settings(void) {
    settings = (struct settings){
        .devices = (int)setting("STANDIN_DEVICES", 1),
        .bus_ids = getenv("STANDIN_BUS_IDS"),
        .seconds_per_byte = 8e-6 / setting("STANDIN_MBIT", 100000),
        .latency = 1e-6 * setting("STANDIN_LATENCY_US", 10),
        .broken = setting("STANDIN_BROKEN", 0) != 0,
        .no_ipc = setting("STANDIN_NO_IPC", 0) != 0,
        .max_pinned_bytes = (size_t)setting("STANDIN_MAX_PINNED_BYTES", 1e15),
    };
    if (settings.devices > MAX_DEVICES)
        fault("there can be at most %d devices", MAX_DEVICES);
}

__attribute__((destructor)) static void write_counters(void) {
    const char *folder = getenv("STANDIN_COUNTERS");
    if (!folder)
        return;
    char path[PAGE];
    snprintf(path, sizeof path, "%s/standin-%d.json", folder, getpid());
    FILE *file = fopen(path, "w");
    if (!file)
        fault("cannot write %s", path);
    LOCKED;
    fprintf(file, "{\"rank\": %d", (int)setting("OMPI_COMM_WORLD_RANK", 0));
#define AS_JSON(name) fprintf(file, ", \"" #name "\": %llu", (unsigned long long)counters.name);
    EACH_COUNTER(AS_JSON)
    fprintf(file, "}\n");
    fclose(file);
}

uint64_t standin_counter(const char *wanted) {
    LOCKED;
#define IF_WANTED(name)                                                                            \
    if (strcmp(wanted, #name) == 0)                                                                \
        return counters.name;
    EACH_COUNTER(IF_WANTED)
    fault("there is no counter called %s", wanted);
}

void fault(const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments); // NOLINT(clang-analyzer-valist.*)
    va_end(arguments);
    fprintf(stderr, "stand-in driver: %s\n", text);
    abort();
}

void *zeroed(size_t size) {
    void *memory = calloc(1, size);
    if (!memory)
        fault("out of memory");
    return memory;
}

int lock_driver(void) {
    return pthread_mutex_lock(&lock);
}

void unlock_driver(const int *unused) {
    (void)unused;
    pthread_mutex_unlock(&lock);
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

void wait_unlocked_until(double time) {
    pthread_mutex_unlock(&lock);
    for (double left; (left = time - now()) > 0;)
        if (left > SLEEP_SLACK)
            usleep((useconds_t)(1e6 * (left - SLEEP_SLACK)));
    pthread_mutex_lock(&lock);
}
