/* Messages, writes and reads, and when each is due. An eager message and a write take one trip,
 * and a read two. A larger message takes three: once it is matched, its receiver reads it. */
#include "nic.h"

#define RELAXED(field) atomic_load_explicit(&(field), memory_order_relaxed)

static double later(double one, double other) {
    return one > other ? one : other;
}

/* Both give the time at which the last byte arrives. A reader books its peer's wire. */
static double send_bulk(struct wire *wire, double ready, size_t length) {
    double seen = RELAXED(wire->bulk_free), end;
    ready = later(ready, RELAXED(wire->eager_free));
    do
        end = later(ready, seen) + (double)length * settings.seconds_per_byte;
    while (!atomic_compare_exchange_weak(&wire->bulk_free, &seen, end));
    return end + settings.latency;
}

static double send_eager(struct wire *wire, double ready, size_t length) {
    double start = later(ready, RELAXED(wire->eager_free));
    double end = start + (double)length * settings.seconds_per_byte;
    if (RELAXED(wire->bulk_free) > start)
        send_bulk(wire, start, length);
    atomic_store_explicit(&wire->eager_free, end, memory_order_relaxed);
    return end + settings.latency;
}

/* The other half of an inbox is kept for answers, which cannot wait. */
static bool has_room(struct endpoint *to) {
    uint64_t given = RELAXED(to->slots_given);
    if (given - RELAXED(to->slots_known_read) >= INBOX_SLOTS / 2)
        to->slots_known_read = to->slots_read;
    return given - RELAXED(to->slots_known_read) < INBOX_SLOTS / 2;
}

static size_t used_size(const struct packet *packet) {
    size_t length = packet->length <= INJECT_SIZE ? packet->length : 0;
    return offsetof(struct packet, injected) + (length > 16 ? length : 16);
}

static void post(struct endpoint *to, const struct packet *packet) {
    uint64_t number = to->slots_given++;
    struct slot *slot = &to->inbox[number % INBOX_SLOTS];
    memcpy(&slot->packet, packet, used_size(packet));
    atomic_store_explicit(&slot->filled, number + 1, memory_order_release);
}

static struct completion done(double due, void *context, uint64_t flags) {
    return (struct completion){due, {.op_context = context, .flags = flags}, 0};
}

/* A small message is copied into its packet, so its send needs no answer. */
ssize_t send_message(struct fid_ep *outer, uint64_t kind, const void *bytes, size_t length,
                     fi_addr_t peer, uint64_t tag, void *context) {
    struct endpoint *from = (struct endpoint *)outer, *to = (struct endpoint *)peer;
    if (from->sends == DEPTH || !has_room(to))
        return -FI_EAGAIN;
    struct packet packet;
    packet.type = MESSAGE;
    packet.length = (uint32_t)length;
    packet.kind = kind;
    packet.tag = tag;
    packet.due = send_eager(&from->nic->wire, now(), length <= EAGER_LIMIT ? length : 0);
    packet.from = from;
    if (length > INJECT_SIZE) {
        pin(from->nic, bytes, length);
        packet.bytes = bytes;
        packet.context = context;
        from->sends++;
    } else {
        memcpy(packet.injected, bytes, length);
        if (context)
            complete(from->queue, done(packet.due + settings.latency, context, kind | FI_SEND));
    }
    post(to, &packet);
    return 0;
}

static void answer(struct endpoint *to, const struct packet *message, double arrival) {
    post(to, &(struct packet){.type = TAKEN,
                              .kind = message->kind,
                              .due = arrival + settings.latency,
                              .context = message->context});
}

/* A receive's `due` is when it was posted, if that can matter. */
static void deliver(struct endpoint *endpoint, const struct packet *message,
                    const struct packet *receive) {
    struct completion arrival = done(message->due, receive->context, message->kind | FI_RECV);
    arrival.entry.len = message->length;
    arrival.entry.tag = message->tag;
    if (message->length > EAGER_LIMIT) {
        double asked = later(message->due, receive->due) + settings.latency;
        arrival.due = send_bulk(&message->from->nic->wire, asked, message->length);
    }
    if (message->length > receive->length)
        arrival.err = FI_ETRUNC;
    else if (message->length <= INJECT_SIZE)
        memcpy((char *)receive->bytes, message->injected, message->length);
    else if (message->from->is_closed)
        arrival.err = FI_ECANCELED;
    else
        move_bytes((char *)receive->bytes, message->bytes, message->length);
    complete(endpoint->queue, arrival);
    if (message->length > INJECT_SIZE)
        answer(message->from, message, arrival.due);
}

static struct pending *keep(struct endpoint *endpoint, struct pendings *list) {
    struct pending *pending = TAILQ_FIRST(&endpoint->spare);
    if (pending)
        TAILQ_REMOVE(&endpoint->spare, pending, link);
    else
        pending = new_object(sizeof *pending);
    pending->ignore = 0;
    TAILQ_INSERT_TAIL(list, pending, link);
    return pending;
}

/* What it gives stays valid until the next `keep`. */
static const struct packet *take(struct endpoint *endpoint, struct pendings *list,
                                 struct pending *pending) {
    TAILQ_REMOVE(list, pending, link);
    TAILQ_INSERT_HEAD(&endpoint->spare, pending, link);
    return &pending->packet;
}

static const struct packet *match(struct endpoint *endpoint, struct pendings *list, uint64_t tag,
                                  uint64_t ignore) {
    struct pending *it = TAILQ_FIRST(list);
    while (it && (it->packet.tag ^ tag) & ~(it->ignore | ignore))
        it = TAILQ_NEXT(it, link);
    return it ? take(endpoint, list, it) : NULL;
}

ssize_t post_receive(struct fid_ep *outer, bool is_tagged, void *bytes, size_t length, uint64_t tag,
                     uint64_t ignore, void *context) {
    struct endpoint *endpoint = (struct endpoint *)outer;
    if (length > INJECT_SIZE)
        pin(endpoint->nic, bytes, length);
    const struct packet *found = match(endpoint, &endpoint->unexpected[is_tagged], tag, ignore);
    struct pending early, *receive = found ? &early : keep(endpoint, &endpoint->posted[is_tagged]);
    receive->ignore = ignore;
    receive->packet.length = (uint32_t)length;
    receive->packet.tag = tag;
    receive->packet.due = length > EAGER_LIMIT ? now() : 0;
    receive->packet.bytes = bytes;
    receive->packet.context = context;
    if (found) {
        endpoint->backlog--;
        deliver(endpoint, found, &receive->packet);
    }
    return 0;
}

ssize_t cancel_receive(struct fid *fid, void *context) {
    struct endpoint *endpoint = (struct endpoint *)fid;
    for (struct pendings *list = endpoint->posted; list < endpoint->posted + 2; list++) {
        struct pending *it = TAILQ_FIRST(list);
        while (it && it->packet.context != context)
            it = TAILQ_NEXT(it, link);
        if (!it)
            continue;
        take(endpoint, list, it);
        complete(endpoint->queue,
                 (struct completion){0, {context, .flags = FI_RECV}, FI_ECANCELED});
        return 0;
    }
    return -FI_ENOENT;
}

static void take_packet(struct endpoint *endpoint, const struct packet *packet) {
    bool is_tagged = packet->kind == FI_TAGGED;
    const struct packet *receive;
    if (packet->type == TAKEN) {
        endpoint->sends--;
        complete(endpoint->queue, done(packet->due, packet->context, packet->kind | FI_SEND));
    } else if (packet->type == WRITTEN) {
        struct completion arrival =
            done(packet->due, NULL, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
        arrival.entry.data = packet->tag;
        complete(endpoint->queue, arrival);
    } else if ((receive = match(endpoint, &endpoint->posted[is_tagged], packet->tag, 0))) {
        deliver(endpoint, packet, receive);
    } else {
        memcpy(&keep(endpoint, &endpoint->unexpected[is_tagged])->packet, packet,
               used_size(packet));
        endpoint->backlog++;
    }
}

void read_inbox(struct endpoint *endpoint) {
    while (endpoint->backlog < INBOX_SLOTS) {
        struct slot *slot = &endpoint->inbox[endpoint->next_slot % INBOX_SLOTS];
        if (atomic_load_explicit(&slot->filled, memory_order_acquire) != endpoint->next_slot + 1)
            return;
        take_packet(endpoint, &slot->packet);
        atomic_store_explicit(&endpoint->slots_read, ++endpoint->next_slot, memory_order_release);
    }
}

ssize_t write_or_read(struct fid_ep *outer, uint64_t flags, char *local, fi_addr_t peer,
                      struct fi_rma_iov at, uint32_t data, void *context) {
    struct endpoint *from = (struct endpoint *)outer, *to = (struct endpoint *)peer;
    if (from->queue->end - from->queue->first >= QUEUE_SLOTS / 2 ||
        (flags & FI_REMOTE_CQ_DATA && !has_room(to)))
        return -FI_EAGAIN;
    double start = now();
    struct completion end =
        done(start + 2 * settings.latency, context, FI_RMA | (flags & ~FI_REMOTE_CQ_DATA));
    char *remote = translate(to->nic, &at, flags & FI_READ ? FI_REMOTE_READ : FI_REMOTE_WRITE);
    pin(from->nic, local, at.len);
    if (!remote) {
        end.err = FI_EACCES;
    } else if (flags & FI_READ) {
        end.due = send_bulk(&to->nic->wire, start + settings.latency, at.len);
        move_bytes(local, remote, at.len);
    } else {
        double arrival = send_bulk(&from->nic->wire, start, at.len);
        move_bytes(remote, local, at.len);
        if (flags & FI_REMOTE_CQ_DATA)
            post(to, &(struct packet){.type = WRITTEN, .tag = data, .due = arrival});
        end.due = arrival + settings.latency;
    }
    complete(from->queue, end);
    return 0;
}
