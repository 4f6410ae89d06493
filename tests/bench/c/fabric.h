/* Opening libfabric's objects, for the programs that measure below MPI.
 * FI_PROVIDER picks the provider. A call that fails ends the process. */
#pragma once

#include "util.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>

#define CHECK(call)                                                                                \
    do {                                                                                           \
        long status_ = (call);                                                                     \
        if (status_ < 0)                                                                           \
            DIE("%s: %s", #call, fi_strerror((int)-status_));                                      \
    } while (0)

/* Makes the call, progressing for as long as the provider has no room for it. */
#define POST(fabric, call)                                                                         \
    do {                                                                                           \
        long posted_;                                                                              \
        while ((posted_ = (call)) == -FI_EAGAIN)                                                   \
            fabric_poll(fabric);                                                                   \
        if (posted_ < 0)                                                                           \
            DIE("%s: %s", #call, fi_strerror((int)-posted_));                                      \
    } while (0)

struct fabric {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_cq *cq;
};

struct endpoint {
    struct fid_ep *ep;
    struct fid_av *av;
    char address[256];
    size_t address_size;
};

/* The context of every operation; fabric_poll clears `pending`. */
struct operation {
    bool pending;
};

static inline struct operation *begin(struct operation *operation) {
    operation->pending = true;
    return operation;
}

struct fabric fabric_open(uint64_t caps, enum fi_threading threading, int mr_mode);
/* The same domain, with a new completion queue. */
struct fabric fabric_with_new_queue(struct fabric fabric);
/* `peers` is how many addresses will be inserted. */
struct endpoint fabric_endpoint(const struct fabric *fabric, size_t peers);
fi_addr_t fabric_insert(const struct endpoint *endpoint, const void *address);
void fabric_poll(const struct fabric *fabric);
void fabric_wait(const struct fabric *fabric, const struct operation *operation);

/* Processes swap addresses and keys as files. fetch waits for the file. */
void publish(const char *folder, const char *name, const void *data, size_t size);
void fetch(const char *folder, const char *name, void *data, size_t size);
