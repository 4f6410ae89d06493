/* What every client case stands on: checks, the ranks of a run, and an open endpoint.
 * Every rank runs the same case. The first check that fails ends the run. */
#pragma once
#define _GNU_SOURCE

#include <netinet/in.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define API_VERSION FI_VERSION(1, 17)
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
enum { MAX_RANKS = 4, NAME_SIZE = 64, QUIET_MS = 100 };

/* Cases (main.c). A case's topic is the name of its file. */

extern const char *provider;
void add_case(const char *file, const char *name, void (*run)(void), bool by_name_only);
#define DEFINE_CASE(name, by_name_only)                                                            \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void add_##name(void) {                                    \
        add_case(__FILE__, #name, name, by_name_only);                                             \
    }                                                                                              \
    static void name(void)
#define CASE(name) DEFINE_CASE(name, false)
/* Left out of its topic, since it is slow or needs a setting of its own. */
#define NAMED_CASE(name) DEFINE_CASE(name, true)

/* `full`, or a small part of it under --brief. */
size_t rounds(size_t full);
/* Says what the case is doing now, for the message of a check that fails. */
__attribute__((format(printf, 1, 2))) void doing(const char *format, ...);
__attribute__((noreturn, format(printf, 3, 4))) void fail_at(const char *file, int line,
                                                             const char *format, ...);
void equal_at(const char *file, int line, const char *what, int64_t got, int64_t wanted);

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("not true: %s", #condition))
#define EQUAL(got, wanted) equal_at(__FILE__, __LINE__, #got, (int64_t)(got), (int64_t)(wanted))
#define OK(call) EQUAL(call, 0)
/* Makes a data transfer call, again and again while it gives -FI_EAGAIN. */
#define POST(call)                                                                                 \
    do {                                                                                           \
        ssize_t verdict_of_post;                                                                   \
        while ((verdict_of_post = (call)) == -FI_EAGAIN)                                           \
            progress();                                                                            \
        equal_at(__FILE__, __LINE__, #call, verdict_of_post, 0);                                   \
    } while (0)

/* Ranks (ranks.c). They talk over unix sockets, never through the provider under test. */

extern int rank, ranks;
void meet(const char *directory);
void tell(int to, const void *bytes, size_t size);
/* Drives the open ports while it waits. */
void hear(int from, void *bytes, size_t size);
/* Gives the other of two ranks `mine`, and takes its own. */
void swap(const void *mine, void *theirs, size_t size);
void barrier(void);
/* A barrier that makes no libfabric call. */
void idle_barrier(void);
/* Both ranks call these: rank 0 stops rank 1 with SIGSTOP, and lets it go on. */
void freeze_rank_1(void);
void thaw_rank_1(void);

/* Buffers and clocks (data.c). */

/* Sizes on both sides of each boundary between protocols, in rising order. */
extern const size_t SIZES[12];
#define EACH_SIZE(size)                                                                            \
    for (size_t size##_index = 0, (size) = 0;                                                      \
         size##_index < COUNT(SIZES) && ((size) = SIZES[size##_index], true); size##_index++)
enum { BLANK = 0xee };
/* Memory that lasts until the case ends: blank, or holding the pattern for `seed`. */
void *blank(size_t size);
void *patterned(size_t size, uint64_t seed);
void free_buffers(void);
void fill(void *buffer, size_t size, uint64_t seed);
/* The offset of the first byte that differs, or `size`. */
size_t pattern_length(const void *buffer, size_t size, uint64_t seed);
size_t blank_length(const void *buffer, size_t size);
#define HOLDS(buffer, size, seed) EQUAL(pattern_length(buffer, size, seed), size)
#define UNTOUCHED(buffer, size) EQUAL(blank_length(buffer, size), size)
/* Cuts a buffer into `count` unequal pieces, the second of them empty if there are over three. */
void split(void *buffer, size_t size, struct iovec *pieces, size_t count);
uint64_t scramble(uint64_t value);
int64_t now_ms(void);
void sleep_ms(int milliseconds);

/* What this process holds (holdings.c). */

/* How many paths match a shell pattern. */
size_t count_paths(const char *pattern);
size_t count_shared_mappings(void);
/* Bytes that malloc has given out, in all arenas and in chunks mapped alone. */
size_t heap_in_use(void);

/* Ports (port.c): an endpoint with everything that it is bound to. */

enum counter { SENT, RECEIVED, READ, WRITTEN, REMOTE_READ, REMOTE_WRITTEN, COUNTERS };

/* Zero is the usual choice for each field. */
struct setup {
    uint64_t caps; /* beside FI_MSG and FI_TAGGED */
    uint64_t order;
    uint64_t mode;
    uint64_t bind_flags;
    uint64_t op_flags;
    int mr_mode;
    enum fi_cq_format format;
    enum fi_wait_obj wait;
    enum fi_av_type av_type;
    size_t cq_size;
    bool counters;
    const struct sockaddr_in *source;
    struct port *domain_of; /* share this port's domain */
    struct port *queues_of; /* and this one's address vector, completion queues and counters */
};

struct name {
    uint8_t bytes[NAME_SIZE];
};

struct port {
    struct setup setup;
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *tx, *rx;
    struct fid_cntr *counters[COUNTERS];
    struct fid_ep *ep;
    struct name name;
    fi_addr_t addresses[MAX_RANKS], peer, self;
};

/* A completion, or an error entry if `err` is not zero. */
struct done {
    struct fi_cq_err_entry entry;
    fi_addr_t source;
};

/* The bytes of --auth-key, or NULL. */
extern const char *auth_key;
struct fi_info *hints_for(struct setup setup);
/* Opens a port that knows no address. */
struct port *open_alone(struct setup setup);
/* All ranks open a port, and insert each other's. */
struct port *open_together(struct setup setup);
#define OPEN(...) open_together((struct setup){__VA_ARGS__})
#define OPEN_ALONE(...) open_alone((struct setup){__VA_ARGS__})
fi_addr_t insert(struct port *port, const struct name *name);
/* The name of the other rank's port, given in exchange for this one's. */
struct name swap_names(const struct port *port);
void close_endpoint(struct port *port);
void close_port(struct port *port);
void close_ports(void);
/* Lets every open port work, and takes no completion. */
void progress(void);
void progress_for(int milliseconds);
bool poll_done(struct fid_cq *cq, struct done *done);
struct done next_done(struct fid_cq *cq);
/* The next entry, which must be for `context` and carry the error `err`, or none for 0. */
struct fi_cq_err_entry expect_at(const char *file, int line, struct fid_cq *cq, const void *context,
                                 int err);
#define COMPLETES(cq, context) expect_at(__FILE__, __LINE__, cq, context, 0)
#define FAILS(cq, context, err) expect_at(__FILE__, __LINE__, cq, context, err)
/* Takes `count` completions in any order. None may be an error. */
void drain(struct fid_cq *cq, size_t count);
bool stays_empty(struct fid_cq *cq);

/* Whole messages (messages.c), tagged and holding the pattern whose seed is the tag. */

void *start_send(struct port *port, fi_addr_t to, size_t size, uint64_t tag);
void *start_receive(struct port *port, size_t size, uint64_t tag);
void send_message(struct port *port, fi_addr_t to, size_t size, uint64_t tag);
/* Gives the message's source. */
fi_addr_t receive_message(struct port *port, size_t size, uint64_t tag);
/* Sends a small and a large message each way between two ranks. */
void converse(struct port *port);
/* fi_tsendmsg to the peer, and fi_trecvmsg from any source, for one buffer. */
ssize_t send_with(struct port *port, void *buffer, size_t size, uint64_t tag, uint64_t flags);
ssize_t receive_with(struct port *port, void *buffer, size_t size, uint64_t tag, void *context,
                     uint64_t flags);

/* Registered memory (window.c). */

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)
struct remote {
    uint64_t address, key;
};

/* Blank memory that each of two ranks has registered, with a blank margin on both sides. */
enum { MARGIN = 64 };
struct window {
    uint8_t *memory;
    struct fid_mr *mr;
    struct remote theirs;
};

struct window open_window(struct port *port, size_t size, uint64_t access);
/* Waits for the other rank first. */
void close_window(struct window *window);
uint64_t fresh_key(void);
struct remote remote_of(const struct port *port, struct fid_mr *mr, const void *start);
/* fi_writemsg and fi_readmsg to the peer, with the buffer as context. */
ssize_t write_with(struct port *port, void *buffer, size_t size, struct remote at, uint64_t flags);
ssize_t read_with(struct port *port, void *buffer, size_t size, struct remote at, uint64_t flags);
/* The same, waiting until the bytes are in place. */
void write_now(struct port *port, void *buffer, size_t size, struct remote at);
void read_now(struct port *port, void *buffer, size_t size, struct remote at);
struct remote offset_by(struct remote at, uint64_t offset);
#define CQ_DATA UINT64_C(0xfedcba9876543210)
