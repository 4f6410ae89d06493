/* The wire: frames between endpoints, in order, through libfabric's TCP provider. */
#pragma once

#include <netinet/in.h>
#include <rdma/fabric.h>
#include <stdbool.h>

enum { SEGMENT = 64 * 1024 };

struct header {
    enum {
        DATA,
        /* The answers to a message. */
        BEGUN,
        DELIVERED,
        REFUSED,
        /* The answers to a write or read, beside DELIVERED. */
        FETCHED,
        DENIED,
    } type;
    uint32_t sequence;
    uint64_t tether, id, kind, tag, length, offset;
    uint64_t key, address, data;
};

/* The bytes in the frame that begins at `offset`. */
static inline size_t segment_length(const struct header *header) {
    size_t left = header->length - header->offset;
    return left < SEGMENT ? left : SEGMENT;
}

struct wire;
struct route;

/* TCP's description of an interface, or NULL. */
struct fi_info *describe_wire(const char *interface);
struct wire *open_wire(struct fi_info *info);
void close_wire(struct wire *wire);
struct sockaddr_in wire_address(const struct wire *wire);
struct route *route_to(struct wire *wire, struct sockaddr_in address);
/* Copies the frame. False when it must be tried again later. */
bool send_frame(struct wire *wire, struct route *route, const struct header *header,
                const char *bytes, size_t length);
/* Hands each frame that has come to `take`. */
void read_frames(struct wire *wire, void (*take)(void *, const struct header *, const char *),
                 void *argument);
/* A descriptor to sleep on, or -1 when there is work. */
int wire_descriptor(struct wire *wire);
