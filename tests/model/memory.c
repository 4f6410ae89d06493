/* The client's memory as a NIC sees it: the registration cache, regions, and the moving of bytes.
 * A region has a key of its own, which its close revokes. A miss is counted, and takes no time. */
#include "nic.h"

#include <sys/mman.h>

/* Reading the clock would cost more than a smaller copy. */
enum { TIMED_COPY = 1024, WORD = 8 };

static struct pinned arena;
static struct nic *_Atomic newest_nic;
static _Thread_local double copy_seconds;

char *model_map_arena(size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (start == MAP_FAILED)
        DIE("cannot map an arena of %zu bytes", size);
    arena = (struct pinned){start, start + size};
    return start;
}

static bool is_in_arena(const char *byte) {
    return byte >= arena.start && byte < arena.end;
}

void move_bytes(char *to, const char *from, size_t length) {
    if (length > INJECT_SIZE && is_in_arena(to) && is_in_arena(from)) {
        memcpy(to, from, WORD);
        memcpy(to + length - WORD, from + length - WORD, WORD);
        return;
    }
    double start = length > TIMED_COPY ? now() : 0;
    memcpy(to, from, length);
    copy_seconds += length > TIMED_COPY ? now() - start : 0;
}

double model_copy_seconds(void) {
    return copy_seconds;
}

void add_nic(struct nic *nic) {
    nic->older = atomic_exchange(&newest_nic, nic);
}

unsigned model_take_misses(void) {
    unsigned most = 0;
    for (struct nic *nic = newest_nic; nic; nic = nic->older) {
        unsigned misses = atomic_exchange(&nic->misses, 0);
        most = misses > most ? misses : most;
    }
    return most;
}

static size_t entries_up_to(const struct nic *nic, const char *start) {
    size_t low = 0, high = nic->cached;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (nic->cache[middle].start <= start)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* As in libfabric's cache, one entry must hold the whole range, and entries are never merged. */
void pin(struct nic *nic, const char *start, size_t length) {
    if (!is_in_arena(start))
        return;
    size_t first = entries_up_to(nic, start), kept = first;
    if (first && nic->cache[first - 1].end >= start + length)
        return;
    nic->misses++;
    if (nic->cached == CACHE_ENTRIES)
        nic->cached = first = kept = 0;
    first -= first && nic->cache[first - 1].start == start;
    while (kept < nic->cached && nic->cache[kept].end <= start + length)
        kept++;
    memmove(&nic->cache[first + 1], &nic->cache[kept], (nic->cached - kept) * sizeof *nic->cache);
    nic->cache[first] = (struct pinned){start, start + length};
    nic->cached = first + 1 + nic->cached - kept;
}

char *translate(struct nic *nic, const struct fi_rma_iov *at, uint64_t access) {
    const struct region *region = &nic->regions[at->key % REGIONS];
    bool allows = at->key && region->live_key == at->key && region->access & access &&
                  at->len <= region->length && at->addr <= region->length - at->len;
    return allows ? region->start + at->addr : NULL;
}

static int close_region(struct fid *fid) {
    struct region *region = (struct region *)fid;
    atomic_store_explicit(&region->live_key, 0, memory_order_release);
    region->next_free = region->nic->free_regions;
    region->nic->free_regions = region;
    return 0;
}

static int register_region(struct fid *domain, const void *start, size_t length, uint64_t access,
                           uint64_t offset, uint64_t wanted_key, uint64_t flags,
                           struct fid_mr **opened, void *context) {
    (void)offset, (void)wanted_key, (void)flags;
    static struct fi_ops ops = {.size = sizeof ops, .close = close_region};
    struct nic *nic = (struct nic *)domain;
    struct region *region = nic->free_regions;
    if (region) {
        nic->free_regions = region->next_free;
    } else if (nic->regions_made < REGIONS) {
        region = &nic->regions[nic->regions_made];
        region->outer.key = nic->regions_made++;
    } else {
        return -FI_ENOMEM;
    }
    pin(nic, start, length);
    uint64_t key = region->outer.key + REGIONS;
    region->outer = (struct fid_mr){{FI_CLASS_MR, context, &ops}, region, key};
    region->nic = nic;
    region->start = (char *)start;
    region->length = length;
    region->access = access;
    atomic_store_explicit(&region->live_key, key, memory_order_release);
    *opened = &region->outer;
    return 0;
}

static int register_by_attributes(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags,
                                  struct fid_mr **opened) {
    return register_region(domain, attr->mr_iov->iov_base, attr->mr_iov->iov_len, attr->access, 0,
                           0, flags, opened, attr->context);
}

struct fi_ops_mr region_ops = {
    .size = sizeof region_ops, .reg = register_region, .regattr = register_by_attributes};
