/* What the MPI programs share: message contents that name their message, so that a lost,
 * doubled, misplaced or damaged one is noticed, and a way to fail. */
#ifndef CHECK_H
#define CHECK_H

#include <mpi.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int world_rank(void) {
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

static inline int world_size(void) {
    int size;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    return size;
}

/* Prints one line in one write, so that the lines of several ranks don't mix. */
__attribute__((format(printf, 1, 2))) static inline void say(const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments); // NOLINT(clang-analyzer-valist.*)
    va_end(arguments);
    printf("rank %d: %s\n", world_rank(), text);
    fflush(stdout);
}

#define REQUIRE(condition, ...)                                                                    \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            say("FAILED: " __VA_ARGS__);                                                           \
            MPI_Abort(MPI_COMM_WORLD, 1);                                                          \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

static inline void *allocate(size_t size) {
    void *memory = calloc(1, size + 1);
    REQUIRE(memory, "no memory for %zu bytes", size);
    return memory;
}

/* Names the contents of the message `number` from one rank to another. */
static inline uint64_t stamp(int from, int to, long number) {
    uint64_t mixed = (uint64_t)from << 56 | (uint64_t)to << 48 | (uint64_t)number;
    mixed = (mixed + 1) * 0x9e3779b97f4a7c15U;
    return mixed ^ mixed >> 29;
}

static inline uint64_t word_at(uint64_t message, size_t offset) {
    return message + offset * 0x0123456789abcdefU;
}

static inline void fill(char *buffer, size_t size, uint64_t message) {
    size_t whole = size & ~(size_t)7;
    for (size_t at = 0; at < whole; at += 8) {
        uint64_t word = word_at(message, at);
        memcpy(buffer + at, &word, 8);
    }
    uint64_t last = word_at(message, whole);
    memcpy(buffer + whole, &last, size - whole);
}

static inline void verify(const char *buffer, size_t size, uint64_t message) {
    size_t whole = size & ~(size_t)7;
    for (size_t at = 0; at < whole; at += 8) {
        uint64_t word = word_at(message, at);
        REQUIRE(!memcmp(buffer + at, &word, 8), "wrong bytes at %zu of %zu", at, size);
    }
    uint64_t last = word_at(message, whole);
    REQUIRE(!memcmp(buffer + whole, &last, size - whole), "wrong bytes at the end of %zu", size);
}

/* Checks a receive's length, tag and every byte. */
static inline void verify_receive(const char *buffer, const MPI_Status *status, int size, int tag,
                                  long number) {
    int got;
    MPI_Get_count(status, MPI_BYTE, &got);
    REQUIRE(got == size && status->MPI_TAG == tag,
            "message %ld from rank %d has %d bytes and tag %d, not %d bytes and tag %d", number,
            status->MPI_SOURCE, got, status->MPI_TAG, size, tag);
    verify(buffer, size, stamp(status->MPI_SOURCE, world_rank(), number));
}

/* Reads the number after "name=" in an argument such as "to=1 size=8". */
static inline long option(const char *text, const char *name, long otherwise) {
    const char *found = strstr(text, name);
    return found ? strtol(found + strlen(name), NULL, 0) : otherwise;
}

#endif
