/* Receives and their matching. A caller's messages come one after another, in segments. One that
 * nothing matches is kept whole, but if it is a rendezvous its sender is not told that it is done.
 */
#include "strict.h"

void free_operation(struct operation *operation) {
    if (operation->owns_buffer)
        free(operation->buffer);
    free(operation);
}

void send_answers(struct endpoint *endpoint, struct caller *caller) {
    for (struct answer *first; (first = STAILQ_FIRST(&caller->answers));) {
        if (!caller->forget_at &&
            !send_frame(endpoint->wire, caller->route, &first->header, first->bytes, first->length))
            return;
        STAILQ_REMOVE_HEAD(&caller->answers, link);
        free(first);
    }
}

struct answer *new_answer(struct header header, size_t length) {
    struct answer *answer = zeroed(sizeof *answer + length);
    answer->header = header;
    answer->length = length;
    return answer;
}

struct answer *queue_answer(struct caller *caller, struct header header, size_t length) {
    struct answer *answer = new_answer(header, length);
    STAILQ_INSERT_TAIL(&caller->answers, answer, link);
    return answer;
}

static void answer(struct endpoint *endpoint, struct caller *caller, int type, uint64_t id) {
    if (!caller)
        return;
    queue_answer(caller, (struct header){.type = type, .id = id}, 0);
    send_answers(endpoint, caller);
}

static bool matches(const struct operation *receive, uint64_t kind, uint64_t tag) {
    return receive->kind & kind & (FI_MSG | FI_TAGGED) &&
           !((receive->tag ^ tag) & ~receive->ignore);
}

static void complete(struct endpoint *endpoint, struct operation *receive, struct error error) {
    size_t length = receive->moved < receive->length ? receive->moved : receive->length;
    if (!error.err && receive->moved > length)
        error.err = FI_ETRUNC;
    if (endpoint->state == ENABLED)
        push_entry(endpoint->rx, (struct fi_cq_err_entry){.op_context = receive->context,
                                                          .flags = receive->kind,
                                                          .len = length,
                                                          .tag = receive->tag,
                                                          .olen = receive->moved - length,
                                                          .err = error.err,
                                                          .prov_errno = error.prov_errno});
    endpoint->receive_count--;
    free_operation(receive);
}

static void place(struct operation *into, const char *bytes, size_t length) {
    size_t room = into->moved < into->length ? into->length - into->moved : 0;
    if (room && length)
        memcpy(into->buffer + into->moved, bytes, length < room ? length : room);
    into->moved += length;
}

static void finish_if_whole(struct endpoint *endpoint, struct caller *caller,
                            struct operation *into) {
    bool is_whole = into->moved == into->message_length;
    if (!is_whole)
        caller->filling = into;
    else if (caller && caller->filling == into)
        caller->filling = NULL;
    if (!is_whole || into->owns_buffer)
        return;
    if (into->message_length > endpoint->eager_limit)
        answer(endpoint, caller, DELIVERED, into->id);
    TAILQ_REMOVE(&endpoint->begun, into, link);
    endpoint->counters.receives++;
    complete(endpoint, into, (struct error){0});
}

void post_receive(struct endpoint *endpoint, struct operation *receive) {
    struct operation *message = TAILQ_FIRST(&endpoint->unexpected);
    while (message && !matches(receive, message->kind, message->tag))
        message = TAILQ_NEXT(message, link);
    endpoint->receive_count++;
    if (!message) {
        TAILQ_INSERT_TAIL(&endpoint->posted, receive, link);
        return;
    }
    TAILQ_REMOVE(&endpoint->unexpected, message, link);
    TAILQ_INSERT_TAIL(&endpoint->begun, receive, link);
    receive->tag = message->tag;
    receive->id = message->id;
    receive->message_length = message->message_length;
    place(receive, message->buffer, message->moved);
    finish_if_whole(endpoint, caller_on(endpoint, message->tether), receive);
    free_operation(message);
}

/* cxip_recv_cancel, util_srx_cancel: only a receive that no message has matched comes back. */
int cancel_receive(struct endpoint *endpoint, void *context) {
    struct operation *receive;
    TAILQ_FOREACH (receive, &endpoint->posted, link) {
        if (receive->context != context)
            continue;
        TAILQ_REMOVE(&endpoint->posted, receive, link);
        complete(endpoint, receive, (struct error){FI_ECANCELED, 0});
        return 0;
    }
    TAILQ_FOREACH (receive, &endpoint->begun, link)
        if (receive->context == context)
            return 0;
    return personality->cancel_of_unknown;
}

static struct operation *match(struct endpoint *endpoint, const struct header *header) {
    struct operation *into = TAILQ_FIRST(&endpoint->posted);
    while (into && !matches(into, header->kind, header->tag))
        into = TAILQ_NEXT(into, link);
    if (into) {
        TAILQ_REMOVE(&endpoint->posted, into, link);
        TAILQ_INSERT_TAIL(&endpoint->begun, into, link);
    } else {
        into = zeroed(sizeof *into);
        *into = (struct operation){.kind = header->kind,
                                   .buffer = zeroed(header->length),
                                   .length = header->length,
                                   .owns_buffer = true,
                                   .tether = header->tether};
        TAILQ_INSERT_TAIL(&endpoint->unexpected, into, link);
        endpoint->overflow_bytes += header->length <= endpoint->eager_limit ? header->length : 0;
    }
    into->tag = header->tag;
    into->id = header->id;
    into->message_length = header->length;
    return into;
}

/* Where a new message goes, or NULL for nowhere. */
static struct operation *begin(struct endpoint *endpoint, struct caller *caller,
                               const struct header *header) {
    bool is_notice = !header->kind;
    if (endpoint->state == DISABLED && !is_notice) {
        answer(endpoint, caller, REFUSED, header->id);
        return NULL;
    }
    answer(endpoint, caller, header->length > endpoint->eager_limit ? BEGUN : DELIVERED,
           header->id);
    if (is_notice ||
        (personality->arrive && personality->arrive(endpoint, caller->peer, header) != IN_ORDER))
        return NULL;
    return match(endpoint, header);
}

void take_segment(struct endpoint *endpoint, const struct header *header, const char *bytes) {
    /* What comes on a tether that has gone was given up by its sender. */
    struct caller *caller = caller_on(endpoint, header->tether);
    if (!caller || caller->is_broken)
        return;
    if (caller->peer->is_in_error) {
        hang_up_on(endpoint, caller->peer, true);
        return;
    }
    if (header->kind & FI_RMA) {
        take_access(endpoint, caller, header, bytes);
        return;
    }
    struct operation *into = header->offset ? caller->filling : begin(endpoint, caller, header);
    if (!into || into->id != header->id)
        return;
    place(into, bytes, segment_length(header));
    finish_if_whole(endpoint, caller, into);
}

void fail_arrival(struct endpoint *endpoint, struct caller *caller, bool is_told) {
    struct operation *into = caller->filling;
    caller->filling = NULL;
    if (!into)
        return;
    if (into->owns_buffer) {
        TAILQ_REMOVE(&endpoint->unexpected, into, link);
        free_operation(into);
        return;
    }
    struct error error = personality->fail(endpoint, caller->peer, into, caller->loss);
    if (is_told && !error.err)
        return;
    TAILQ_REMOVE(&endpoint->begun, into, link);
    if (is_told) {
        complete(endpoint, into, error);
    } else {
        endpoint->receive_count--;
        free_operation(into);
    }
}

void discard_receives(struct endpoint *endpoint) {
    TAILQ_CONCAT(&endpoint->posted, &endpoint->begun, link);
    TAILQ_CONCAT(&endpoint->posted, &endpoint->unexpected, link);
    for (struct operation *next = TAILQ_FIRST(&endpoint->posted), *it; (it = next);) {
        next = TAILQ_NEXT(it, link);
        free_operation(it);
    }
}
