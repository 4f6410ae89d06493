/* Aborts, memory, settings and the clock. */
#include "strict.h"

#include <signal.h>
#include <strings.h>
#include <sys/random.h>
#include <time.h>

void broken(const char *rule) {
    fprintf(stderr, "strict: BROKEN RULE: %s\n", rule);
    abort();
}

void abort_as(const char *function, const char *why) {
    fprintf(stderr, "strict: ABORT in %s: %s\n", function, why);
    abort();
}

void *zeroed(size_t size) {
    void *memory = calloc(1, size ? size : 1);
    if (!memory)
        abort();
    return memory;
}

void *copy_of(const void *bytes, size_t size) {
    return size ? memcpy(zeroed(size), bytes, size) : zeroed(0);
}

long setting(const char *variable, long otherwise) {
    const char *text = getenv(variable);
    if (!text || !*text)
        return otherwise;
    char *end;
    long value = strtol(text, &end, 0);
    if (*end || value < 0) {
        fprintf(stderr, "strict: %s=%s is not a count\n", variable, text);
        abort();
    }
    return value;
}

bool is_true(const char *text) {
    return text && (!strcmp(text, "1") || !strcasecmp(text, "yes") || !strcasecmp(text, "true") ||
                    !strcasecmp(text, "on"));
}

int place_in(const char *list, const char *word) {
    for (int place = 0; list && *list; place++) {
        size_t length = strcspn(list, ",");
        if (length == strlen(word) && strncmp(list, word, length) == 0)
            return place;
        list += length + (list[length] == ',');
    }
    return -1;
}

uint64_t random_number(void) {
    uint64_t number;
    RULE(getrandom(&number, sizeof number, 0) == sizeof number, "the kernel gives random bytes");
    return number;
}

int64_t now_us(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 * MS + time.tv_nsec / 1000;
}

pthread_t start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    RULE(pthread_create(&thread, NULL, run, argument) == 0, "a thread starts");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return thread;
}
