/* A test provider that stands in for an RDMA NIC and its provider. It takes the personality that
 * its file is named for (libcxi-fi.so, libefa-fi.so, libverbs-fi.so or libstrict-fi.so), behaves
 * as that provider's source says, and aborts the process when its user breaks a rule.
 * docs/testing.md lists its settings.
 *
 * libfabric's TCP provider carries the bytes (wire.h), and never holds a user's buffer. A plain
 * socket to each peer (tether.c) tells what a NIC would know: that the peer is gone or cut off.
 * One lock, the domain's, guards everything in a domain. */
#pragma once
#define _GNU_SOURCE

#include <net/if.h>
#include <netinet/in.h>
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "description.h"
#include "wire.h"

enum { AUTH_KEY_SIZE = 8, MAX_NICS = 32, MAX_NAME = 32, NUMBERS = 512, MIB = 1 << 20 };
#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)
/* OFI_MR_NOCACHE, which is private to libfabric. */
#define NO_CACHE (UINT64_C(1) << 60)
/* OFI_MR_BASIC_MAP */
#define BASIC_MAP (FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_VIRT_ADDR)

/* support.c */

__attribute__((noreturn)) void broken(const char *rule);
#define RULE(kept, rule) ((kept) ? (void)0 : broken(rule))
/* An abort that the real provider makes too. */
__attribute__((noreturn)) void abort_as(const char *function, const char *why);
void *zeroed(size_t size);
void *copy_of(const void *bytes, size_t size);
long setting(const char *variable, long otherwise);
/* A variable as libfabric reads a boolean. */
bool is_true(const char *text);
/* The place of `word` in a list with commas, or -1. */
int place_in(const char *list, const char *word);
uint64_t random_number(void);
int64_t now_us(void);
#define MS INT64_C(1000)
/* The thread takes no signals. */
pthread_t start_thread(void *(*run)(void *), void *argument);

/* monitor.c */

struct range {
    uintptr_t start, end;
};

void start_monitor(void);
/* False where the kernel refuses userfaultfd. */
bool sees_unmapping(void);
/* From now on the range's unmapping is logged. Gives the log's present end. */
uint64_t monitor(struct range range);
bool next_unmapped(uint64_t *place, struct range *range);

/* device.c */

struct domain;
void find_driver(void);
bool has_driver(void);
bool is_on_device(const void *address);
/* Where the NIC finds these bytes. NULL for device memory that is not allocated. */
char *reachable(struct range range);
/* 0 for host memory, and for device memory that is not allocated. */
uint64_t buffer_id_of(struct range range);
int check_device_region(const struct domain *domain, struct range range, enum fi_hmem_iface iface);

/* nics.c */

struct nic {
    unsigned index;
    char interface[IF_NAMESIZE];
    struct in_addr ip;
};

/* What every kind of address comes down to: where an endpoint's tethers are accepted. */
struct location {
    struct in_addr ip;
    uint32_t port, qkey;
};

size_t list_nics(struct nic nics[MAX_NICS]);
/* A NIC's number in the whole cluster. It has 20 bits, and its endpoints are numbered too. */
uint32_t id_of_nic(const struct nic *nic);
struct location locate_numbered(uint32_t nic_id, unsigned number);
unsigned number_at(struct location location);
struct sockaddr_in socket_address(struct location location);

/* The objects */

/* Why a peer's operations fail. */
enum loss {
    TIMED_OUT, /* the retries ran out */
    MISSING,   /* its NIC has no such endpoint */
    FOREIGN,   /* its NIC does not know the VNI */
    RESET,     /* it is there, but one end has dropped what was under way */
    BAD_KEY,   /* its NIC has denied a write or read */
};

struct error {
    int err, prov_errno;
};

/* A send, a write, a read, a posted receive, or a message that nothing has matched yet. */
struct operation {
    TAILQ_ENTRY(operation) link;
    uint64_t kind; /* the flags of its completion; 0 for a flow control notice */
    uint64_t key, address, data;
    uint64_t tag, ignore, id, checksum;
    void *context;
    char *buffer;
    size_t length, message_length, moved;
    bool owns_buffer, is_unreported, has_checksum, has_data;
    enum { QUEUED, SENT, ANNOUNCED, STRANDED } stage; /* ANNOUNCED: a rendezvous has begun */
    struct peer *to;
    uint32_t sequence;
    uint64_t tether; /* the one on which it arrives */
};
TAILQ_HEAD(operations, operation);

struct peer {
    LIST_ENTRY(peer) link;
    struct location location;
    struct operations sends;
    /* The tether that this end has dialled. */
    enum { UNTIED, DIALLING, GREETED, TIED } state;
    int socket;
    uint64_t tether;
    struct route *route;
    int64_t give_up_at, dial_at;
    bool was_reset, has_answered;
    /* cxi */
    enum { FLOWING, DROPPED, NOTIFIED } flow;
    /* efa */
    uint32_t next_sequence, expected_sequence;
    /* verbs */
    bool is_connected, is_in_error;
};

struct answer {
    STAILQ_ENTRY(answer) link;
    struct header header;
    size_t length;
    char bytes[];
};

/* A tether that a peer has dialled. */
struct caller {
    LIST_ENTRY(caller) link;
    int socket;
    uint64_t tether;
    struct peer *peer;
    struct route *route;
    struct operation *filling;
    STAILQ_HEAD(, answer) answers, stalled;
    int64_t forget_at, stalled_until;
    uint64_t denied_id;
    bool is_broken; /* nothing more is taken from it */
    enum loss loss;
};

struct counters {
    uint64_t sends, sends_over_eager_limit, receives, send_errors, removals, connections;
    uint64_t held_behind_gap, sends_to_closing, events, pinned_bytes, device_rdma, shm;
    uint64_t writes, written_bytes, reads, remote_writes, remote_reads, denied, stale_accesses;
    uint64_t stalls, device_bytes_out, device_bytes_in;
};

struct endpoint {
    struct fid_ep outer;
    LIST_ENTRY(endpoint) link;
    struct domain *domain;
    struct av *av;
    struct cq *tx, *rx;
    struct eq *eq;
    struct location location;
    int wanted_number; /* a PID or a port, or -1 */
    enum { NEW, ENABLED, DRAINING, DISABLED } state;
    int regions;

    struct wire *wire;
    int listener, tether_events;
    int64_t tethers_seen_at;
    LIST_HEAD(, peer) peers;
    LIST_HEAD(, caller) callers;

    struct operations posted, begun, unexpected;
    size_t send_count, receive_count, untagged_rendezvous, eager_limit;
    uint64_t last_id;
    /* cxi */
    size_t overflow_bytes;
    int64_t flow_control_until;

    pthread_t thread;
    int alarm;
    atomic_bool stops, is_awaited, sleeps;
    _Atomic uint64_t polls;
    struct counters counters;
};

struct mapping {
    TAILQ_ENTRY(mapping) link;
    struct range range, *holes; /* a hole has been unmapped since */
    size_t hole_count;
    uint64_t key, access, made_at, buffer_id;
    const struct endpoint *endpoint; /* the one that it serves, under FI_MR_ENDPOINT */
    unsigned uses;
    bool is_cached;
};

struct domain {
    struct fid_domain outer;
    pthread_mutex_t lock;
    struct fi_info *info, *wire_info;
    struct nic nic;
    uint32_t api_version;
    uint16_t vni;
    struct eq *eq;
    LIST_HEAD(, endpoint) endpoints;
    int children;
    bool has_cache;
    TAILQ_HEAD(mappings, mapping) mappings; /* the last used first */
    size_t cache_size;
    uint64_t unmappings_seen;
    struct domain_counters {
        uint64_t registrations, watched_registrations, cache_hits, cache_misses;
        uint64_t refused_device_regions;
    } counters;
    /* cxi */
    bool lacks_writedata, caches_keys;
};

struct av {
    struct fid_av outer;
    struct domain *domain;
    struct av_entry {
        struct location location;
        unsigned uses;
    } * entries;
    size_t count;
};

struct entry {
    STAILQ_ENTRY(entry) link;
    struct fi_cq_err_entry fields;
};

struct cq {
    struct fid_cq outer;
    struct domain *domain;
    STAILQ_HEAD(, entry) entries;
    size_t entry_size;
    int descriptor;
    bool is_armed;
};

struct region {
    struct fid_mr outer;
    struct domain *domain;
    struct range range;
    struct mapping *mapping;
    uint64_t access;
    struct endpoint *endpoint;
    bool enabled;
};

/* Personalities. A hook that is NULL does nothing. */

enum order { IN_ORDER, NEVER_DELIVERED };

struct personality {
    const char *file, *name, *core, *domain_format;
    uint32_t address_format;
    size_t address_size, inject_size, max_message, tx_depth, rx_depth, eager_limit;
    unsigned tag_bits;
    int mr_mode, rma_mr_mode; /* the second is demanded with FI_RMA */
    int hmem_mr_mode;         /* demanded with FI_HMEM */
    size_t cq_data_size;      /* 0 if it has no RMA */
    bool takes_local_mr, takes_keys, numbers_endpoints, hides_failed_injects;
    uint64_t more_order; /* besides FI_ORDER_SAS */

    /* `location` is NULL for the address in an fi_info. */
    void (*write_address)(const struct nic *nic, const struct location *location, void *address);
    struct location (*read_address)(const void *address);
    /* False leaves the NIC out of fi_getinfo's answer. */
    bool (*describe)(struct fi_info *info, const struct fi_info *hints);
    /* Whether hints that ask for FI_HMEM get it. */
    bool (*offers_hmem)(uint32_t api_version);
    int (*open_domain)(struct domain *domain);
    int (*open_cq)(const struct domain *domain, const struct fi_cq_attr *attr);
    int (*open_endpoint)(struct endpoint *endpoint, const struct fi_info *info);
    /* The mapping whose key a new region gets. By default it is the region's own. */
    struct mapping *(*map)(struct domain *domain, struct range range, uint64_t access,
                           uint64_t flags);
    /* At the target of a bad key. False if the initiator is not told. */
    bool (*deny)(struct endpoint *endpoint, struct caller *caller);
    /* 0, or -FI_EAGAIN. */
    int (*admit)(struct endpoint *endpoint, struct peer *peer, uint64_t kind, size_t length);
    enum order (*arrive)(struct endpoint *endpoint, struct peer *peer, const struct header *header);
    /* The provider's software, which runs only in its user's calls. */
    void (*poll)(struct endpoint *endpoint);
    /* The error of an operation that was under way. With `err` 0 it never completes. */
    struct error (*fail)(struct endpoint *endpoint, struct peer *peer,
                         const struct operation *operation, enum loss loss);
    const char *(*error_text)(int prov_errno);
    int cancel_of_unknown;
    void (*remove_peer)(struct endpoint *endpoint, struct peer *peer);
    /* Called with the lock held, which `linger` lets go. */
    void (*close)(struct endpoint *endpoint);
};
extern const struct personality CXI, EFA, VERBS, PLAIN, *personality;

/* provider.c */

bool demands_registration(void);
int required_mr_mode(uint64_t caps);
bool find_nic(const char *domain_name, struct nic *found);

/* domain.c, regions.c, av.c, cq.c, eq.c, endpoint.c and transfer.c */

int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
                void *context);
void lock(struct domain *domain);
void unlock(struct domain *domain);
void count_child(struct domain *domain, int change);
extern struct fi_ops_mr region_ops;
int open_av(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened,
            void *context);
int open_cq(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened,
            void *context);
void push_entry(struct cq *cq, struct fi_cq_err_entry fields);
int try_wait(struct fid_fabric *fabric, struct fid **queues, int count);
int open_eq(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened,
            void *context);
void count_binding(struct eq *eq, int change);
/* False if the queue is full. */
bool push_event(struct eq *eq, struct error error);
int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
                  void *context);
/* Keeps a closing endpoint running while `waits` holds, or always for NULL, up to `limit_us`. */
void linger(struct endpoint *endpoint, bool (*waits)(const struct endpoint *), int64_t limit_us);
extern struct fi_ops_msg message_ops;
extern struct fi_ops_tagged tagged_ops;
extern struct fi_ops_rma rma_ops;
uint64_t checksum(const void *buffer, size_t length);

/* mappings.c */

struct range range_at(const void *start, size_t length);
bool contains(struct range outer, struct range inner);
/* A further key for pages that are pinned already. It counts as no registration. */
struct mapping *new_mapping(struct domain *domain, struct range range, uint64_t access);
struct mapping *map_uncached(struct domain *domain, struct range range, uint64_t access);
/* Through the cache, if the domain has one. */
struct mapping *map_cached(struct domain *domain, struct range range);
/* Ends one use. The key works for as long as there is another, or the cache has the mapping. */
void release(struct domain *domain, struct mapping *mapping);
struct mapping *mapping_with(struct domain *domain, uint64_t key);
/* Whether any of the range has been unmapped since the mapping was made. */
bool is_stale(struct domain *domain, const struct mapping *mapping, struct range range);
void destroy_mappings(struct domain *domain);

/* target.c */

void take_access(struct endpoint *endpoint, struct caller *caller, const struct header *header,
                 const char *bytes);
/* True if the frame is kept for `end_stall`. */
bool stalls(struct endpoint *endpoint, const struct header *header, const char *bytes);
void end_stall(struct endpoint *endpoint);

/* hardware.c: what a NIC does whether or not its user polls */

void start_hardware(struct endpoint *endpoint);
void stop_hardware(struct endpoint *endpoint);
void wake_hardware(struct endpoint *endpoint);
void run_hardware(struct endpoint *endpoint);
/* The hardware's work, and then the provider's. */
void poll_endpoint(struct endpoint *endpoint);

/* sends.c */

void queue_send(struct endpoint *endpoint, struct operation *send);
void transmit(struct endpoint *endpoint, struct peer *peer);
void take_answer(struct endpoint *endpoint, const struct header *header, const char *bytes);
bool has_live_sends(const struct peer *peer);
void fail_sends(struct endpoint *endpoint, struct peer *peer, enum loss loss);
/* They get no completion. */
void discard_sends(struct endpoint *endpoint, struct peer *peer);

/* receives.c */

void post_receive(struct endpoint *endpoint, struct operation *receive);
int cancel_receive(struct endpoint *endpoint, void *context);
void take_segment(struct endpoint *endpoint, const struct header *header, const char *bytes);
/* With room for `length` bytes. */
struct answer *new_answer(struct header header, size_t length);
struct answer *queue_answer(struct caller *caller, struct header header, size_t length);
void send_answers(struct endpoint *endpoint, struct caller *caller);
/* Ends the message that `caller` has left unfinished; a receive gets an error if `is_told`. */
void fail_arrival(struct endpoint *endpoint, struct caller *caller, bool is_told);
void discard_receives(struct endpoint *endpoint);
void free_operation(struct operation *operation);

/* tether.c */

int listen_for_tethers(struct endpoint *endpoint);
struct peer *peer_at(struct endpoint *endpoint, struct location location);
struct caller *caller_on(const struct endpoint *endpoint, uint64_t tether);
void dial(struct endpoint *endpoint, struct peer *peer);
void untie(struct peer *peer);
void watch_tethers(struct endpoint *endpoint);
/* Drops the tethers that `peer` has dialled. */
void hang_up_on(struct endpoint *endpoint, struct peer *peer, bool is_told);
void close_tethers(struct endpoint *endpoint);
