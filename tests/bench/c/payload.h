/* Messages that prove their order and content. Each is a fixed pattern, stamped with its
 * number at the start, in every 4 KiB and at the end. Stamps are cheap enough to check on
 * the clock; the pattern is checked once the clock has stopped. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct faults {
    uint64_t misordered;
    uint64_t corrupt;
};

void payload_fill(char *data, size_t size);
void payload_stamp(char *data, size_t size, uint64_t number);
/* Checks the stamps, and returns the number that the message carries. */
uint64_t payload_check(const char *data, size_t size, uint64_t expected, struct faults *faults);
/* Checks every byte. Overwrites the stamps. */
void payload_check_all(char *data, size_t size, struct faults *faults);
