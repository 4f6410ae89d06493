/* Buffers whose every byte can be checked, and the clock.
 * A pattern depends on both seed and offset, so a misplaced chunk shows. */
#include "harness.h"

#include <pthread.h>
#include <time.h>

const size_t SIZES[12] = {0,           1,        KIB,          KIB + 1,  8 * KIB,
                          8 * KIB + 1, 16 * KIB, 16 * KIB + 1, 64 * KIB, 64 * KIB + 1,
                          300 * KIB,   MIB + 3};

struct allocation {
    struct allocation *older;
    _Alignas(16) uint8_t bytes[];
};

static struct allocation *newest;
static pthread_mutex_t allocations = PTHREAD_MUTEX_INITIALIZER;

void *blank(size_t size) {
    struct allocation *fresh = malloc(sizeof *fresh + size);
    CHECK(fresh);
    pthread_mutex_lock(&allocations);
    fresh->older = newest;
    newest = fresh;
    pthread_mutex_unlock(&allocations);
    return memset(fresh->bytes, BLANK, size);
}

void free_buffers(void) {
    while (newest) {
        struct allocation *older = newest->older;
        free(newest);
        newest = older;
    }
}

uint64_t scramble(uint64_t value) {
    value = (value + 1) * UINT64_C(0x9e3779b97f4a7c15);
    return (value ^ value >> 29) * UINT64_C(0xbf58476d1ce4e5b9) ^ value >> 32;
}

void fill(void *buffer, size_t size, uint64_t seed) {
    uint64_t base = scramble(seed);
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = scramble(base + at);
        if (size - at >= 8)
            memcpy((char *)buffer + at, &word, 8);
        else
            memcpy((char *)buffer + at, &word, size - at);
    }
}

void *patterned(size_t size, uint64_t seed) {
    void *buffer = blank(size);
    fill(buffer, size, seed);
    return buffer;
}

size_t pattern_length(const void *buffer, size_t size, uint64_t seed) {
    uint64_t base = scramble(seed);
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = scramble(base + at);
        const char *here = (const char *)buffer + at;
        if (size - at >= 8 ? memcmp(here, &word, 8) != 0 : memcmp(here, &word, size - at) != 0)
            return at;
    }
    return size;
}

size_t blank_length(const void *buffer, size_t size) {
    size_t at = 0;
    while (at < size && ((const uint8_t *)buffer)[at] == BLANK)
        at++;
    return at;
}

void split(void *buffer, size_t size, struct iovec *pieces, size_t count) {
    char *rest = buffer;
    for (size_t i = 0; i < count; i++) {
        size_t length = i + 1 == count ? size : size / 3;
        if (i == 1 && count > 3)
            length = 0;
        pieces[i] = (struct iovec){rest, length};
        rest += length;
        size -= length;
    }
}

int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void sleep_ms(int milliseconds) {
    usleep((useconds_t)milliseconds * 1000);
}
