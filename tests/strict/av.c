/* Address vectors. An address that is inserted again keeps its place, as in ofi_av_insert_addr. */
#include "strict.h"

static fi_addr_t add(struct av *av, struct location location) {
    size_t place = av->count;
    for (size_t i = av->count; i-- > 0;) {
        struct av_entry *entry = &av->entries[i];
        if (entry->uses && memcmp(&entry->location, &location, sizeof location) == 0) {
            entry->uses++;
            return i;
        }
        if (!entry->uses)
            place = i;
    }
    if (place == av->count) {
        struct av_entry *grown = realloc(av->entries, ++av->count * sizeof *grown);
        RULE(grown, "there is memory for an address");
        av->entries = grown;
    }
    av->entries[place] = (struct av_entry){location, 1};
    return place;
}

static int insert(struct fid_av *outer, const void *addresses, size_t count, fi_addr_t *inserted,
                  uint64_t flags, void *context) {
    (void)context;
    struct av *av = (struct av *)outer;
    RULE(!(flags & ~FI_MORE), "fi_av_insert takes no FI_SYNC_ERR");
    lock(av->domain);
    for (size_t i = 0; i < count; i++) {
        const char *address = (const char *)addresses + i * personality->address_size;
        fi_addr_t place = add(av, personality->read_address(address));
        if (inserted)
            inserted[i] = place;
    }
    unlock(av->domain);
    return (int)count;
}

static int remove_addresses(struct fid_av *outer, fi_addr_t *addresses, size_t count,
                            uint64_t flags) {
    struct av *av = (struct av *)outer;
    RULE(!flags, "fi_av_remove takes no flags");
    lock(av->domain);
    for (size_t i = 0; i < count; i++) {
        RULE(addresses[i] < av->count && av->entries[addresses[i]].uses,
             "an address that is removed is in the vector");
        struct av_entry *entry = &av->entries[addresses[i]];
        entry->uses--;
        struct endpoint *endpoint;
        LIST_FOREACH (endpoint, &av->domain->endpoints, link) {
            if (endpoint->av != av || endpoint->state != ENABLED)
                continue;
            endpoint->counters.removals++;
            if (personality->remove_peer)
                personality->remove_peer(endpoint, peer_at(endpoint, entry->location));
        }
    }
    unlock(av->domain);
    return 0;
}

static const char *as_text(struct fid_av *av, const void *address, char *text, size_t *size) {
    (void)av;
    struct location at = personality->read_address(address);
    int length = snprintf(text, *size, "%s://%08x:%u", personality->file, at.ip.s_addr, at.port);
    *size = (size_t)length + 1;
    return text;
}

static int close_av(struct fid *fid) {
    struct av *av = (struct av *)fid;
    struct endpoint *endpoint;
    lock(av->domain);
    LIST_FOREACH (endpoint, &av->domain->endpoints, link)
        RULE(endpoint->av != av, "a vector is closed after its endpoints");
    av->domain->children--;
    unlock(av->domain);
    free(av->entries);
    free(av);
    return 0;
}

int open_av(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened,
            void *context) {
    static struct fi_ops fid_ops = {.size = sizeof fid_ops, .close = close_av};
    static struct fi_ops_av ops = {
        .size = sizeof ops, .insert = insert, .remove = remove_addresses, .straddr = as_text};
    RULE(!attr->rx_ctx_bits && !attr->name && !(attr->flags & ~FI_SYMMETRIC),
         "a vector is private and synchronous, and has no context bits");
    struct av *av = zeroed(sizeof *av);
    av->outer = (struct fid_av){{FI_CLASS_AV, context, &fid_ops}, &ops};
    av->domain = (struct domain *)domain;
    count_child(av->domain, 1);
    *opened = &av->outer;
    return 0;
}
