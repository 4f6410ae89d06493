/* The link straight over libfabric, for two ranks; BENCH_RANK says which this is.
 * Here a write is fi_writemsg and a read is fi_read, whatever an MPI would choose. */
#include "fabric.h"
#include "link.h"

#include <rdma/fi_rma.h>
#include <string.h>

enum { RANKS = 2, REGION_KEY = 7 };

static struct fabric fabric;
static struct endpoint endpoint;
static struct fid_mr *region;
static fi_addr_t peers[RANKS];
static struct operation operations[LINK_SLOTS];
static int unflushed;
static char *memory;
static size_t memory_size;

void link_open(const char *folder, void *arena, size_t size, int *rank, int *ranks) {
    static const char *const names[RANKS] = {"0", "1"};
    const char *given = getenv("BENCH_RANK");
    if (!given)
        DIE("BENCH_RANK is not set");
    *rank = strcmp(given, names[0]) == 0 ? 0 : 1;
    *ranks = RANKS;
    memory = arena;
    memory_size = size;
    fabric = fabric_open(FI_TAGGED | FI_DIRECTED_RECV | FI_RMA, FI_THREAD_DOMAIN, 0);
    endpoint = fabric_endpoint(&fabric, RANKS);
    publish(folder, names[*rank], endpoint.address, endpoint.address_size);
    for (int peer = 0; peer < RANKS; peer++) {
        char address[sizeof endpoint.address];
        fetch(folder, names[peer], address, endpoint.address_size);
        peers[peer] = fabric_insert(&endpoint, address);
    }
}

void link_close(void) {
    CHECK(fi_close(&endpoint.ep->fid));
    if (region)
        CHECK(fi_close(&region->fid));
    CHECK(fi_close(&endpoint.av->fid));
    CHECK(fi_close(&fabric.cq->fid));
    CHECK(fi_close(&fabric.domain->fid));
    CHECK(fi_close(&fabric.fabric->fid));
    fi_freeinfo(fabric.info);
}

void link_send(const void *data, size_t size, int peer, int tag) {
    if (size <= fabric.info->tx_attr->inject_size) {
        POST(&fabric, fi_tinject(endpoint.ep, data, size, peers[peer], (uint64_t)tag));
        return;
    }
    link_start_send(LINK_SLOTS - 1, data, size, peer, tag);
    link_wait(LINK_SLOTS - 1);
}

void link_start_send(int slot, const void *data, size_t size, int peer, int tag) {
    POST(&fabric, fi_tsend(endpoint.ep, data, size, NULL, peers[peer], (uint64_t)tag,
                           begin(&operations[slot])));
}

void link_start_receive(int slot, void *data, size_t size, int peer, int tag) {
    POST(&fabric, fi_trecv(endpoint.ep, data, size, NULL, peers[peer], (uint64_t)tag, 0,
                           begin(&operations[slot])));
}

bool link_test(int slot) {
    if (operations[slot].pending)
        fabric_poll(&fabric);
    return !operations[slot].pending;
}

void link_wait(int slot) {
    fabric_wait(&fabric, &operations[slot]);
}

void link_progress(void) {
    fabric_poll(&fabric);
}

void link_sum(const long *terms, long *sums, size_t count) {
    (void)terms, (void)sums, (void)count;
    DIE("allreduce needs MPI");
}

void link_all_to_all(const void *outgoing, void *incoming, size_t size) {
    (void)outgoing, (void)incoming, (void)size;
    DIE("alltoall needs MPI");
}

void link_expose(void) {
    if (!region)
        CHECK(fi_mr_reg(fabric.domain, memory, memory_size, FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
                        REGION_KEY, 0, &region, NULL));
}

void link_write(size_t offset, size_t size, int peer) {
    struct iovec local = {.iov_base = memory + offset, .iov_len = size};
    struct fi_rma_iov remote = {.addr = offset, .len = size, .key = REGION_KEY};
    struct fi_msg_rma message = {.msg_iov = &local,
                                 .iov_count = 1,
                                 .addr = peers[peer],
                                 .rma_iov = &remote,
                                 .rma_iov_count = 1,
                                 .context = begin(&operations[unflushed++])};
    POST(&fabric, fi_writemsg(endpoint.ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE));
}

void link_read(size_t offset, size_t size, int peer) {
    struct operation *operation = begin(&operations[unflushed++]);
    POST(&fabric, fi_read(endpoint.ep, memory + offset, size, NULL, peers[peer], offset, REGION_KEY,
                          operation));
}

void link_flush(int peer) {
    (void)peer;
    while (unflushed)
        link_wait(--unflushed);
}
