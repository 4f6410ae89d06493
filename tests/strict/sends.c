/* Sends, from their queue to their completion. An eager one completes when the peer's NIC has it,
 * and a larger one only once a receive has taken it all. An inject is outstanding for as long.
 * Writes and reads wait in the same queue. */
#include "strict.h"

static bool is_untagged_rendezvous(const struct endpoint *endpoint, const struct operation *send) {
    return send->kind & FI_MSG && send->length > endpoint->eager_limit;
}

static void remove_send(struct endpoint *endpoint, struct operation *send) {
    TAILQ_REMOVE(&send->to->sends, send, link);
    endpoint->send_count--;
    endpoint->untagged_rendezvous -= is_untagged_rendezvous(endpoint, send);
    free_operation(send);
}

static void complete(struct endpoint *endpoint, struct operation *send, struct error error) {
    bool is_told = !send->is_unreported || (error.err && !personality->hides_failed_injects);
    endpoint->counters.send_errors += error.err != 0;
    if (is_told && endpoint->state == ENABLED) {
        RULE(!send->has_checksum || send->checksum == checksum(send->buffer, send->length),
             "a send's buffer is left alone until its completion");
        push_entry(endpoint->tx, (struct fi_cq_err_entry){.op_context = send->context,
                                                          .flags = send->kind,
                                                          .err = error.err,
                                                          .prov_errno = error.prov_errno});
    }
    remove_send(endpoint, send);
}

void queue_send(struct endpoint *endpoint, struct operation *send) {
    struct peer *peer = send->to;
    send->id = ++endpoint->last_id;
    send->sequence = send->kind & FI_RMA ? 0 : peer->next_sequence++;
    TAILQ_INSERT_TAIL(&peer->sends, send, link);
    endpoint->send_count++;
    endpoint->untagged_rendezvous += is_untagged_rendezvous(endpoint, send);
    if (peer->is_in_error) {
        fail_sends(endpoint, peer, TIMED_OUT);
        return;
    }
    dial(endpoint, peer);
    transmit(endpoint, peer);
    if (send->stage == QUEUED && endpoint->state == ENABLED && endpoint->sleeps)
        wake_hardware(endpoint);
}

static struct header next_header(const struct operation *send) {
    return (struct header){.type = DATA,
                           .sequence = send->sequence,
                           .tether = send->to->tether,
                           .id = send->id,
                           .kind = send->kind | (send->has_data ? FI_REMOTE_CQ_DATA : 0),
                           .tag = send->tag,
                           .length = send->length,
                           .offset = send->moved,
                           .key = send->key,
                           .address = send->address,
                           .data = send->data};
}

void transmit(struct endpoint *endpoint, struct peer *peer) {
    struct operation *send;
    if (peer->state != TIED)
        return;
    TAILQ_FOREACH (send, &peer->sends, link) {
        while (send->stage == QUEUED || (send->stage != STRANDED && send->moved < send->length)) {
            struct header header = next_header(send);
            size_t length = send->kind & FI_READ ? 0 : segment_length(&header);
            if (!send_frame(endpoint->wire, peer->route, &header, send->buffer + send->moved,
                            length))
                return;
            send->moved += send->kind & FI_READ ? send->length : length;
            send->stage = send->stage == QUEUED ? SENT : send->stage;
        }
    }
}

static struct operation *answered_send(struct endpoint *endpoint, const struct header *header) {
    struct peer *peer;
    struct operation *send;
    LIST_FOREACH (peer, &endpoint->peers, link)
        TAILQ_FOREACH (send, &peer->sends, link)
            if (send->id == header->id)
                return send->stage == STRANDED ? NULL : send;
    return NULL;
}

void take_answer(struct endpoint *endpoint, const struct header *header, const char *bytes) {
    struct operation *send = answered_send(endpoint, header);
    if (!send)
        return;
    if (header->type == DELIVERED) {
        complete(endpoint, send, (struct error){0});
    } else if (header->type == FETCHED) {
        memcpy(send->buffer + header->offset, bytes, segment_length(header));
        if (header->offset + segment_length(header) == send->length)
            complete(endpoint, send, (struct error){0});
    } else if (header->type == DENIED) {
        struct peer *peer = send->to;
        complete(endpoint, send, personality->fail(endpoint, peer, send, BAD_KEY));
        if (!peer->is_connected) {
            untie(peer);
            fail_sends(endpoint, peer, RESET);
        }
    } else if (header->type == BEGUN) {
        send->stage = ANNOUNCED;
    } else {
        /* cxip_send_req_dropped: it waits for a replay that a closing peer never asks for. */
        send->stage = STRANDED;
        send->to->flow = send->to->flow == FLOWING ? DROPPED : send->to->flow;
        endpoint->counters.sends_to_closing++;
    }
}

bool has_live_sends(const struct peer *peer) {
    const struct operation *send;
    TAILQ_FOREACH (send, &peer->sends, link)
        if (send->stage != STRANDED)
            return true;
    return false;
}

void fail_sends(struct endpoint *endpoint, struct peer *peer, enum loss loss) {
    for (struct operation *next = TAILQ_FIRST(&peer->sends), *send; (send = next);) {
        next = TAILQ_NEXT(send, link);
        if (send->stage == STRANDED)
            continue;
        struct error error = personality->fail(endpoint, peer, send, loss);
        if (error.err)
            complete(endpoint, send, error);
        else
            send->stage = STRANDED;
    }
}

void discard_sends(struct endpoint *endpoint, struct peer *peer) {
    for (struct operation *next = TAILQ_FIRST(&peer->sends), *send; (send = next);) {
        next = TAILQ_NEXT(send, link);
        remove_send(endpoint, send);
    }
}
