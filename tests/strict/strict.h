/* A test provider, "strict", that holds its user to the rules of fi_cxi(7) and moves the bytes
 * with libfabric's TCP provider. It aborts the process when a rule is broken.
 *
 * STRICT_AUTH_KEY=TEXT   every domain must be opened with this authorization key.
 * STRICT_REGISTER=1      goes beyond cxi: it also demands FI_MR_LOCAL and FI_CONTEXT2.
 * STRICT_REFUSE_LARGE=1  a registration larger than a packet buffer fails with -FI_ENOMEM.
 * STRICT_SLOW_CLOSE=1    closing an endpoint takes 2 s.
 * The last two say on stderr when they act.
 *
 * It offers no RMA, so any use of a rail's keys or remote addresses is a broken rule too. */
#pragma once
#define _GNU_SOURCE

#include <netinet/in.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* cxi's limits. Its queues are deeper than these, which are meant to be reached. */
enum { TAG_BITS = 48, INJECT_SIZE = 192, AUTH_KEY_SIZE = 8, TX_DEPTH = 64, RX_DEPTH = 256 };
#define MAX_MESSAGE UINT32_MAX
#define REQUIRED_MR_MODE (FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

__attribute__((noreturn)) void broken(const char *rule);
#define RULE(kept, rule) ((kept) ? (void)0 : broken(rule))
bool demands_registration(void);
void *zeroed(size_t size);

/* Eight bytes, like cxi's, and no socket address. */
struct address {
    uint16_t pid, vni;
    uint32_t nic;
};
struct address address_of(const struct sockaddr_in *socket_address);
/* TCP's description of an interface, or of all of them for NULL. */
struct fi_info *inner_info(const char *interface);

struct domain {
    struct fid_domain outer;
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *inner;
    uint8_t auth_key[AUTH_KEY_SIZE];
    /* Closed ones too: a queue may still hold their operations. */
    struct endpoint *_Atomic endpoints;
};

struct av {
    struct fid_av outer;
    struct fid_av *inner;
};

struct cq {
    struct fid_cq outer;
    struct fid_cq *inner;
    struct domain *domain;
    size_t entry_size;
};

struct region {
    struct fid_mr outer;
    const char *start;
    size_t length;
    uint64_t access;
    struct endpoint *endpoint;
    bool enabled;
};

/* The context that TCP sees. */
struct operation {
    atomic_bool pending;
    bool has_checksum;
    void *context;
    const void *buffer;
    size_t length;
    uint64_t checksum;
};

struct endpoint {
    struct fid_ep outer;
    struct fid_ep *inner;
    struct endpoint *older;
    bool enabled;
    atomic_int regions;
    struct operation sends[TX_DEPTH], receives[RX_DEPTH];
};

int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
                void *context);
int open_av(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened,
            void *context);
int open_cq(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened,
            void *context);
int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
                  void *context);
int try_wait(struct fid_fabric *fabric, struct fid **queues, int count);
/* Frees an operation's place in its queue, and gives back its user's context. */
void *finish(struct operation *operation);
extern struct fi_ops_msg message_ops;
extern struct fi_ops_tagged tagged_ops;
