/* Memory regions. Under FI_MR_ENDPOINT a region serves one endpoint, and has a key, once it is
 * bound and enabled. What its close revokes is up to the personality's mapping. */
#include "strict.h"

/* Room for plait's largest packet: 64 KiB and its headers. */
enum { PACKET_BUFFER = 68 * 1024 };

static int close_region(struct fid *fid) {
    struct region *region = (struct region *)fid;
    lock(region->domain);
    if (region->endpoint)
        region->endpoint->regions--;
    release(region->domain, region->mapping);
    region->domain->children--;
    unlock(region->domain);
    region->enabled = false;
    free(region);
    return 0;
}

static int bind_region(struct fid *fid, struct fid *to, uint64_t flags) {
    struct region *region = (struct region *)fid;
    if (!(personality->mr_mode & FI_MR_ENDPOINT))
        return -FI_ENOSYS;
    RULE(to->fclass == FI_CLASS_EP && !flags, "a region is bound to an endpoint, without flags");
    RULE(!region->endpoint, "a region is bound once");
    lock(region->domain);
    region->endpoint = (struct endpoint *)to;
    RULE(region->endpoint->state == ENABLED, "a region is bound to an endpoint that is enabled");
    region->endpoint->regions++;
    unlock(region->domain);
    return 0;
}

static int control_region(struct fid *fid, int command, void *argument) {
    (void)argument;
    struct region *region = (struct region *)fid;
    if (command != FI_ENABLE || !(personality->mr_mode & FI_MR_ENDPOINT))
        return -FI_ENOSYS;
    RULE(region->endpoint, "a region is bound before it is enabled");
    lock(region->domain);
    region->enabled = true;
    region->mapping->endpoint = region->endpoint;
    region->outer.key = region->mapping->key;
    unlock(region->domain);
    return 0;
}

static bool refuses(size_t length) {
    static atomic_bool told;
    if (length <= PACKET_BUFFER || !getenv("STRICT_REFUSE_LARGE"))
        return false;
    if (!atomic_exchange(&told, true))
        fprintf(stderr, "strict: refused a registration of %zu bytes\n", length);
    return true;
}

static bool is_over_quota(void) {
    static atomic_long registered;
    long quota = setting("STRICT_MAX_REGIONS", -1);
    return quota >= 0 && atomic_fetch_add(&registered, 1) >= quota;
}

static bool takes_flags(uint64_t flags, enum fi_hmem_iface iface) {
    return !(flags & ~(personality == &VERBS ? NO_CACHE : 0) &
             ~(iface == FI_HMEM_SYSTEM ? 0 : FI_HMEM_DEVICE_ONLY));
}

static int register_by_attributes(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
                                  struct fid_mr **opened) {
    static struct fi_ops ops = {
        .size = sizeof ops, .close = close_region, .bind = bind_region, .control = control_region};
    struct domain *domain = (struct domain *)fid;
    uint64_t access = attr->access;
    RULE(attr->iov_count == 1, "a region has one piece");
    RULE(!attr->offset && takes_flags(flags, attr->iface),
         "a region has no offset, and no flag but OFI_MR_NOCACHE on verbs and FI_HMEM_DEVICE_ONLY");
    RULE(!(access & REMOTE_ACCESS & ~domain->info->caps), "no remote access without FI_RMA");
    struct range range = range_at(attr->mr_iov->iov_base, attr->mr_iov->iov_len);
    int error = check_device_region(domain, range, attr->iface);
    if (error) {
        lock(domain);
        domain->counters.refused_device_regions++;
        unlock(domain);
        return error;
    }
    if (refuses(attr->mr_iov->iov_len) || is_over_quota())
        return -FI_ENOMEM;
    struct region *region = zeroed(sizeof *region);
    *region =
        (struct region){.outer = {{FI_CLASS_MR, attr->context, &ops}, region, FI_KEY_NOTAVAIL},
                        .domain = domain,
                        .range = range,
                        .access = access};
    lock(domain);
    domain->children++;
    region->mapping = personality->map ? personality->map(domain, region->range, access, flags)
                                       : map_uncached(domain, region->range, access);
    if (!(personality->mr_mode & FI_MR_ENDPOINT))
        region->outer.key = region->mapping->key;
    unlock(domain);
    *opened = &region->outer;
    return 0;
}

static int register_pieces(struct fid *domain, const struct iovec *pieces, size_t count,
                           uint64_t access, uint64_t offset, uint64_t key, uint64_t flags,
                           struct fid_mr **opened, void *context) {
    struct fi_mr_attr attr = {.mr_iov = pieces,
                              .iov_count = count,
                              .access = access,
                              .offset = offset,
                              .requested_key = key,
                              .context = context};
    return register_by_attributes(domain, &attr, flags, opened);
}

static int register_region(struct fid *domain, const void *start, size_t length, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **opened,
                           void *context) {
    return register_pieces(domain, &(struct iovec){(void *)start, length}, 1, access, offset, key,
                           flags, opened, context);
}

struct fi_ops_mr region_ops = {sizeof region_ops, register_region, register_pieces,
                               register_by_attributes};
