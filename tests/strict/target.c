/* Writes and reads at their target. The NIC checks the key for each segment, and needs no call by
 * its user. STRICT_STALL_MS keeps one of them, and all behind it, in the network to land late. */
#include "strict.h"

/* What a read finds in pages that their process has unmapped. */
enum { OLD_BYTE = 0xdd };

/* False if the key does not allow the access. `*bytes` is NULL for pages that were unmapped. */
static bool translate(struct endpoint *endpoint, const struct header *header, char **bytes) {
    struct domain *domain = endpoint->domain;
    const struct mapping *mapping = mapping_with(domain, header->key);
    if (!mapping ||
        !(mapping->access & (header->kind & FI_READ ? FI_REMOTE_READ : FI_REMOTE_WRITE)))
        return false;
    if (personality->mr_mode & FI_MR_ENDPOINT && mapping->endpoint != endpoint)
        return false;
    bool by_address = personality->rma_mr_mode & FI_MR_VIRT_ADDR;
    char *start = (char *)(header->address + (by_address ? 0 : mapping->range.start));
    struct range range = range_at(start, header->length);
    if (!contains(mapping->range, range))
        return false;
    *bytes = is_stale(domain, mapping, range) ? NULL : reachable(range);
    endpoint->counters.stale_accesses += !*bytes;
    if (*bytes && mapping->buffer_id && header->kind & FI_READ)
        endpoint->counters.device_bytes_out += header->length;
    else if (*bytes && mapping->buffer_id)
        endpoint->counters.device_bytes_in += segment_length(header);
    return true;
}

static void serve_read(struct endpoint *endpoint, struct caller *caller, struct header header,
                       const char *from) {
    header.type = FETCHED;
    do {
        struct answer *answer = queue_answer(caller, header, segment_length(&header));
        if (from)
            memcpy(answer->bytes, from + header.offset, answer->length);
        else
            memset(answer->bytes, OLD_BYTE, answer->length);
        header.offset += answer->length;
    } while (header.offset < header.length);
    endpoint->counters.remote_reads++;
}

static void serve_write(struct endpoint *endpoint, struct caller *caller,
                        const struct header *header, char *to, const char *bytes) {
    size_t length = segment_length(header);
    if (to)
        memcpy(to + header->offset, bytes, length);
    if (header->offset + length < header->length)
        return;
    endpoint->counters.remote_writes++;
    queue_answer(caller, (struct header){.type = DELIVERED, .id = header->id}, 0);
    /* rxm_handle_remote_write: the data is all that tells which write this is. */
    if (header->kind & FI_REMOTE_CQ_DATA && endpoint->state == ENABLED)
        push_entry(endpoint->rx,
                   (struct fi_cq_err_entry){.flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
                                            .data = header->data});
}

void take_access(struct endpoint *endpoint, struct caller *caller, const struct header *header,
                 const char *bytes) {
    char *memory;
    if (header->id == caller->denied_id)
        return;
    if (!translate(endpoint, header, &memory)) {
        endpoint->counters.denied++;
        caller->denied_id = header->id;
        if (!personality->deny || personality->deny(endpoint, caller))
            queue_answer(caller, (struct header){.type = DENIED, .id = header->id}, 0);
    } else if (header->kind & FI_READ) {
        serve_read(endpoint, caller, *header, memory);
    } else {
        serve_write(endpoint, caller, header, memory, bytes);
    }
    send_answers(endpoint, caller);
}

static bool begins_a_stall(const struct header *header) {
    static atomic_long accesses;
    return header->kind & FI_RMA && !header->offset && setting("STRICT_STALL_MS", 0) &&
           ++accesses == setting("STRICT_STALL_AT", 1);
}

bool stalls(struct endpoint *endpoint, const struct header *header, const char *bytes) {
    struct caller *caller = caller_on(endpoint, header->tether);
    if (!caller)
        return false;
    if (STAILQ_EMPTY(&caller->stalled)) {
        if (!begins_a_stall(header))
            return false;
        caller->stalled_until = now_us() + setting("STRICT_STALL_MS", 0) * MS;
        endpoint->counters.stalls++;
    }
    struct answer *frame = new_answer(*header, header->kind & FI_READ ? 0 : segment_length(header));
    memcpy(frame->bytes, bytes, frame->length);
    STAILQ_INSERT_TAIL(&caller->stalled, frame, link);
    return true;
}

void end_stall(struct endpoint *endpoint) {
    struct caller *caller = LIST_FIRST(&endpoint->callers);
    while (caller && STAILQ_EMPTY(&caller->stalled))
        caller = LIST_NEXT(caller, link);
    if (!caller || now_us() < caller->stalled_until)
        return;
    /* A frame may end its caller. */
    struct answer *next = STAILQ_FIRST(&caller->stalled);
    STAILQ_INIT(&caller->stalled);
    for (struct answer *frame; (frame = next); free(frame)) {
        next = STAILQ_NEXT(frame, link);
        take_segment(endpoint, &frame->header, frame->bytes);
    }
}
