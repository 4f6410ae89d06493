/* Filling, stamping and checking messages. */
#include "payload.h"

#include <stdbool.h>
#include <string.h>

enum { WORD = 8, STRIDE = 4096 };

static uint64_t pattern(size_t offset) {
    return offset * 0x9e3779b97f4a7c15U;
}

static uint64_t load(const char *data) {
    uint64_t word;
    memcpy(&word, data, WORD);
    return word;
}

static void store(char *data, uint64_t word) {
    memcpy(data, &word, WORD);
}

/* Stamps lie on whole words; `size` is at least one. */
static size_t last_word(size_t size) {
    return (size / WORD - 1) * WORD;
}

void payload_fill(char *data, size_t size) {
    size_t offset = 0;
    for (; offset + WORD <= size; offset += WORD)
        store(data + offset, pattern(offset));
    memset(data + offset, 0x5a, size - offset);
}

void payload_stamp(char *data, size_t size, uint64_t number) {
    if (size < WORD) {
        memset(data, (int)(number & 0xff), size);
        return;
    }
    for (size_t offset = 0; offset + WORD <= size; offset += STRIDE)
        store(data + offset, pattern(offset) ^ number);
    store(data + last_word(size), pattern(last_word(size)) ^ number);
}

uint64_t payload_check(const char *data, size_t size, uint64_t expected, struct faults *faults) {
    if (size < WORD) {
        faults->misordered += (uint8_t)data[0] != (uint8_t)expected;
        return expected;
    }
    uint64_t number = load(data);
    uint64_t difference = load(data + last_word(size)) ^ pattern(last_word(size)) ^ number;
    for (size_t offset = STRIDE; offset + WORD <= size; offset += STRIDE)
        difference |= load(data + offset) ^ pattern(offset) ^ number;
    faults->misordered += number != expected;
    faults->corrupt += difference != 0;
    return number;
}

void payload_check_all(char *data, size_t size, struct faults *faults) {
    if (size < WORD)
        return;
    payload_stamp(data, size, 0);
    uint64_t difference = 0;
    size_t offset = 0;
    for (; offset + WORD <= size; offset += WORD)
        difference |= load(data + offset) ^ pattern(offset);
    for (; offset < size; offset++)
        difference |= (uint8_t)data[offset] ^ 0x5aU;
    faults->corrupt += difference != 0;
}
