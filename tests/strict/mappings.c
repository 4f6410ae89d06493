/* What a NIC knows of memory, and the registration cache. A mapping holds the pages that lay at its
 * addresses when it was made: once those are unmapped, it no longer reaches what its user sees. */
#include "strict.h"

enum { WATCHED_SIZE = 1024 * MIB };

struct range range_at(const void *start, size_t length) {
    return (struct range){(uintptr_t)start, (uintptr_t)start + length};
}

bool contains(struct range outer, struct range inner) {
    return outer.start <= inner.start && inner.start <= inner.end && inner.end <= outer.end;
}

static bool overlap(struct range one, struct range other) {
    return one.start < other.end && other.start < one.end;
}

static void destroy(struct domain *domain, struct mapping *mapping) {
    TAILQ_REMOVE(&domain->mappings, mapping, link);
    free(mapping->holes);
    free(mapping);
}

/* util_mr_uncache_entry: one that is in use lives on outside the cache. */
static void uncache(struct domain *domain, struct mapping *mapping) {
    domain->cache_size -= mapping->is_cached;
    mapping->is_cached = false;
    if (!mapping->uses)
        destroy(domain, mapping);
}

static void add_hole(struct mapping *mapping, struct range hole) {
    struct range *grown = realloc(mapping->holes, ++mapping->hole_count * sizeof *grown);
    RULE(grown, "there is memory for a hole");
    mapping->holes = grown;
    mapping->holes[mapping->hole_count - 1] = hole;
}

/* ofi_mr_cache_notify */
static void notice_unmapping(struct domain *domain) {
    for (struct range hole; next_unmapped(&domain->unmappings_seen, &hole);) {
        for (struct mapping *next = TAILQ_FIRST(&domain->mappings), *it; (it = next);) {
            next = TAILQ_NEXT(it, link);
            if (domain->unmappings_seen > it->made_at && overlap(it->range, hole)) {
                add_hole(it, hole);
                uncache(domain, it);
            }
        }
    }
}

/* cuda_mm_valid: device memory that was freed and allocated again has another buffer id. */
static bool was_freed_on_device(const struct mapping *mapping) {
    return mapping->buffer_id && buffer_id_of(mapping->range) != mapping->buffer_id;
}

bool is_stale(struct domain *domain, const struct mapping *mapping, struct range range) {
    notice_unmapping(domain);
    for (size_t i = 0; i < mapping->hole_count; i++)
        if (overlap(mapping->holes[i], range))
            return true;
    return was_freed_on_device(mapping);
}

struct mapping *new_mapping(struct domain *domain, struct range range, uint64_t access) {
    static _Atomic uint32_t keys;
    struct mapping *mapping = zeroed(sizeof *mapping);
    /* No two are alike, and a key seldom means anything to another process. */
    uint32_t key = (++keys + ((uint32_t)getpid() << 20)) * UINT32_C(0x9e3779b1);
    *mapping = (struct mapping){.range = range,
                                .access = access,
                                .key = key,
                                .uses = 1,
                                .made_at = monitor(range),
                                .buffer_id = buffer_id_of(range)};
    TAILQ_INSERT_HEAD(&domain->mappings, mapping, link);
    return mapping;
}

struct mapping *map_uncached(struct domain *domain, struct range range, uint64_t access) {
    uintptr_t watched = (uintptr_t)setting("STRICT_WATCH", 0);
    domain->counters.registrations++;
    domain->counters.watched_registrations +=
        watched && overlap(range, (struct range){watched, watched + WATCHED_SIZE});
    return new_mapping(domain, range, access);
}

static void trim_cache(struct domain *domain) {
    size_t limit = (size_t)setting("FI_MR_CACHE_MAX_COUNT", 1024);
    for (struct mapping *next = TAILQ_LAST(&domain->mappings, mappings), *it;
         domain->cache_size > limit && (it = next);) {
        next = TAILQ_PREV(it, mappings, link);
        uncache(domain, it);
    }
}

/* ofi_mr_cache_search: one entry must hold the whole range. Those that lie within a new one are
 * dropped, and none are ever merged. vrb_mr_cache_add_region allows every access. */
struct mapping *map_cached(struct domain *domain, struct range range) {
    if (!domain->has_cache)
        return map_uncached(domain, range, 0);
    notice_unmapping(domain);
    for (struct mapping *next = TAILQ_FIRST(&domain->mappings), *it; (it = next);) {
        next = TAILQ_NEXT(it, link);
        if (it->is_cached && overlap(it->range, range) && was_freed_on_device(it)) {
            uncache(domain, it);
            continue;
        }
        if (it->is_cached && contains(it->range, range)) {
            TAILQ_REMOVE(&domain->mappings, it, link);
            TAILQ_INSERT_HEAD(&domain->mappings, it, link);
            domain->counters.cache_hits++;
            it->uses++;
            return it;
        }
        if (it->is_cached && contains(range, it->range))
            uncache(domain, it);
    }
    domain->counters.cache_misses++;
    struct mapping *mapping = map_uncached(domain, range, REMOTE_ACCESS);
    mapping->is_cached = true;
    domain->cache_size++;
    trim_cache(domain);
    return mapping;
}

void release(struct domain *domain, struct mapping *mapping) {
    if (!--mapping->uses && !mapping->is_cached)
        destroy(domain, mapping);
}

struct mapping *mapping_with(struct domain *domain, uint64_t key) {
    struct mapping *mapping;
    notice_unmapping(domain);
    TAILQ_FOREACH (mapping, &domain->mappings, link)
        if (mapping->key == key)
            return mapping;
    return NULL;
}

void destroy_mappings(struct domain *domain) {
    for (struct mapping *next = TAILQ_FIRST(&domain->mappings), *it; (it = next);) {
        next = TAILQ_NEXT(it, link);
        destroy(domain, it);
    }
}
