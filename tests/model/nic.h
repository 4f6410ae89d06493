/* The provider "model": RDMA NICs between the threads of one process, with the speed and latency
 * of MODEL_GBS and MODEL_LATENCY_NS. Bytes move at once, and completions are held back until the
 * time at which a wire would have brought them. docs/performance.md tells what it leaves out.
 *
 * A domain is a NIC, and belongs to one thread at a time. NICs and endpoints are never freed, since
 * another thread may still point at them. */
#pragma once

#include "../bench/c/util.h"
#include "model.h"

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/queue.h>

enum { INJECT_SIZE = 192, EAGER_LIMIT = 16384, DEPTH = 1024, LINE = 64 };
enum { INBOX_SLOTS = 4096, QUEUE_SLOTS = 8192, REGIONS = 8192, CACHE_ENTRIES = 1024 };

struct settings {
    unsigned nics;
    double seconds_per_byte, latency;
};
extern struct settings settings;

/* When a NIC's outgoing wire is free. Eager messages slip in between the packets of the rest. */
struct wire {
    _Atomic double eager_free, bulk_free;
};

struct region {
    struct fid_mr outer;
    struct nic *nic;
    _Atomic uint64_t live_key; /* 0 once it is closed */
    char *start;
    size_t length;
    uint64_t access;
    struct region *next_free;
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the peer books the wire too. */
struct nic {
    struct fid_domain outer;
    struct nic *older;
    _Alignas(LINE) struct wire wire;
    /* No entry lies within another, so they are in the order of both their ends. */
    _Alignas(LINE) struct pinned { const char *start, *end; } cache[CACHE_ENTRIES];
    size_t cached, regions_made;
    atomic_uint misses;
    struct region *free_regions, regions[REGIONS];
};

struct packet {
    enum { MESSAGE, TAKEN, WRITTEN } type;
    uint32_t length;
    uint64_t kind, tag; /* a write's data is its tag */
    double due;
    struct endpoint *from;
    union {
        struct {
            const char *bytes;
            void *context;
        };
        char injected[INJECT_SIZE];
    };
};

/* A posted receive, or a message that has come before one. */
struct pending {
    TAILQ_ENTRY(pending) link;
    uint64_t ignore;
    struct packet packet;
};
TAILQ_HEAD(pendings, pending);

struct endpoint {
    struct fid_ep outer;
    struct nic *nic;
    atomic_bool is_closed;

    _Alignas(LINE) struct queue *queue;
    struct pendings posted[2], unexpected[2], spare; /* untagged, and tagged */
    size_t sends, backlog;
    uint64_t next_slot;

    _Alignas(LINE) _Atomic uint64_t slots_read;
    _Alignas(LINE) _Atomic uint64_t slots_given, slots_known_read;
    struct slot {
        _Alignas(LINE) _Atomic uint64_t filled; /* its number, from 1 */
        struct packet packet;
    } inbox[INBOX_SLOTS];
};

struct queue {
    struct fid_cq outer;
    struct endpoint *endpoint;
    size_t entry_size, first, end;
    struct completion {
        double due;
        struct fi_cq_tagged_entry entry;
        int err;
    } completions[QUEUE_SLOTS]; /* the earliest first */
};

/* provider.c */

void *new_object(size_t size);

/* memory.c */

extern struct fi_ops_mr region_ops;
void add_nic(struct nic *nic);
void pin(struct nic *nic, const char *start, size_t length);
/* NULL if the key does not allow the access. */
char *translate(struct nic *nic, const struct fi_rma_iov *at, uint64_t access);
void move_bytes(char *to, const char *from, size_t length);

/* queue.c */

int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened,
               void *context);
void complete(struct queue *queue, struct completion completion);

/* calls.c */

extern struct fi_ops_msg message_ops;
extern struct fi_ops_tagged tagged_ops;
extern struct fi_ops_rma rma_ops;

/* transfer.c */

/* Without a context a small message gets no completion. */
ssize_t send_message(struct fid_ep *endpoint, uint64_t kind, const void *bytes, size_t length,
                     fi_addr_t peer, uint64_t tag, void *context);
ssize_t post_receive(struct fid_ep *endpoint, bool is_tagged, void *bytes, size_t length,
                     uint64_t tag, uint64_t ignore, void *context);
ssize_t write_or_read(struct fid_ep *endpoint, uint64_t flags, char *local, fi_addr_t peer,
                      struct fi_rma_iov at, uint32_t data, void *context);
void read_inbox(struct endpoint *endpoint);
ssize_t cancel_receive(struct fid *endpoint, void *context);
