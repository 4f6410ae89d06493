/* What every benchmark program needs: the clock and a way to give up. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define DIE(...)                                                                                   \
    do {                                                                                           \
        fprintf(stderr, "bench: " __VA_ARGS__);                                                    \
        fputc('\n', stderr);                                                                       \
        _Exit(1);                                                                                  \
    } while (0)

static inline double seconds_on(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Seconds on a clock that all nodes and the driver share: they are one machine. */
static inline double now(void) {
    return seconds_on(CLOCK_MONOTONIC);
}

static inline int compare_doubles(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Sorts the values, and returns the middle one. */
static inline double sort_for_median(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
    return values[count / 2];
}
