/* Buffers in the stand-in driver's memory, for the cases on FI_HMEM. The driver is loaded at its
 * first use, so that a case can see whether the provider has loaded it. */
#pragma once

#include "harness.h"

#include "../cuda/back_door.h"
#include "../cuda/driver.h"

#define DRIVER_FILE "libcuda.so.1"
/* The first call gives this thread the primary context of device 0. */
void *driver_function(const char *name);
#define DRIVER(function) ((typeof(&(function)))driver_function(#function))
#define COUNTED(name) DRIVER(standin_counter)(#name)
/* The bytes of all asynchronous copies so far. */
uint64_t bytes_copied(void);

enum place { HOST, DEVICE, MANAGED };

/* Blank memory with a blank margin on both sides. */
struct buffer {
    enum place place;
    size_t size;
    uint8_t *at;   /* for libfabric */
    uint8_t *seen; /* the same bytes, for the CPU */
    struct fid_mr *mr;
    void *desc;
};

/* It is registered only if FI_MR_HMEM demands that of `port`, which may be NULL. */
struct buffer new_buffer(const struct port *port, enum place place, size_t size);
struct buffer filled_buffer(const struct port *port, enum place place, size_t size, uint64_t seed);
/* Checks the margins. The driver aborts if a copy of the memory is still to come. */
void free_buffer(struct buffer buffer);
int register_buffer(const struct port *port, struct buffer *buffer, enum fi_hmem_iface iface,
                    uint64_t access, uint64_t flags);

/* Both ranks register a buffer for remote access, and learn the other's. */
struct exposed {
    struct buffer buffer;
    struct remote theirs;
};
struct exposed expose(const struct port *port, enum place place, size_t size);
/* Waits for the other rank first. */
void withdraw(struct exposed exposed);

/* Tagged, with the buffer's address as context. */
void post_send(struct port *port, struct buffer buffer, fi_addr_t to, uint64_t tag);
void post_receive(struct port *port, struct buffer buffer, uint64_t tag, uint64_t ignore);
/* Rank 0 sends from `own` to rank 1's `own`. Each frees its buffer as soon as it has it back. */
void move_message(struct port *port, enum place own, size_t size, uint64_t tag);

/* A case that runs twice: with descriptors, and on a provider that must ask the driver. */
void with_and_without_descriptors(void (*run)(struct port *), struct setup setup);
#define DEVICE_CASE(name, ...)                                                                     \
    static void name##_on(struct port *port);                                                      \
    CASE(name) {                                                                                   \
        with_and_without_descriptors(name##_on, (struct setup){__VA_ARGS__});                      \
    }                                                                                              \
    static void name##_on(struct port *port)

/* The three pairings of two ranks' places that have device memory in them. */
#define EACH_PAIRING(own)                                                                          \
    for (int pairing = 1, (own) = 0; pairing < 4 && ((own) = pairing >> rank & 1, true); pairing++)
