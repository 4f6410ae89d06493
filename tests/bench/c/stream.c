/* Bandwidth and message rate. A stream is timed from idle to idle, at the receiver, so bytes
 * that only reached a socket buffer never count. */
#include "link.h"
#include "util.h"
#include "works.h"

#include <string.h>

enum {
    WINDOW = 64,          /* operations posted at once, at most */
    BLOCKING_LIMIT = 256, /* sizes up to this go by the blocking send, as in most programs */
    TIMELINE_LIMIT = 1 << 18,
};
/* How long past its end a timeline waits before it calls the stack stuck. */
static const double PATIENCE = 1.0;

struct stream {
    struct work *work;
    size_t sizes[2]; /* of even and of odd messages */
    size_t window;
    double *arrivals; /* if not null, when each message came */
    uint64_t granted;
    bool final;
    double deadline;
};

static char *buffer(const struct stream *stream, size_t slot) {
    size_t cache_lines = (stream->work->size + 63) / 64;
    return stream->work->arena + slot * cache_lines * 64;
}

static size_t next_slot(const struct stream *stream, size_t slot) {
    return slot + 1 == stream->window ? 0 : slot + 1;
}

/* Waits until message `number` is granted, or is known never to be. */
static bool may_send(struct stream *stream, uint64_t number) {
    struct board *board = stream->work->board;
    while (number >= stream->granted) {
        bool final = board->final;
        stream->granted = board->granted;
        if (number < stream->granted)
            break;
        if (final)
            return false;
        link_progress();
    }
    return true;
}

static void send_all(struct stream *stream) {
    bool busy[WINDOW] = {false};
    size_t slot = 0;
    for (uint64_t number = 0; may_send(stream, number); number++) {
        size_t size = stream->sizes[number % 2];
        if (busy[slot])
            link_wait((int)slot);
        payload_stamp(buffer(stream, slot), size, number);
        busy[slot] = size > BLOCKING_LIMIT;
        if (busy[slot])
            link_start_send((int)slot, buffer(stream, slot), size, 1, 0);
        else
            link_send(buffer(stream, slot), size, 1, 0);
        slot = next_slot(stream, slot);
    }
    for (slot = 0; slot < stream->window; slot++)
        if (busy[slot])
            link_wait((int)slot);
}

/* Keeps `count` messages granted until the deadline, in steps so as to read the clock seldom. */
static void grant(struct stream *stream, uint64_t received) {
    size_t flight = stream->work->count;
    if (stream->final || received + flight - stream->granted <= flight / 16)
        return;
    stream->final = received && now() >= stream->deadline;
    if (!stream->final)
        stream->granted = received + flight;
    else if (flight >= 4) /* a stack that deals whole messages to four rails ends level */
        stream->granted = (stream->granted + 3) / 4 * 4;
    stream->work->board->granted = stream->granted;
    stream->work->board->final = stream->final;
}

static bool arrives(const struct stream *stream, size_t slot, uint64_t number) {
    if (!stream->arrivals) {
        link_wait((int)slot);
        return true;
    }
    while (!link_test((int)slot))
        if (now() > stream->deadline + PATIENCE)
            return false;
    if (number == TIMELINE_LIMIT)
        DIE("too many messages for a timeline");
    stream->arrivals[number] = now();
    return true;
}

static void reply_timeline(const struct stream *stream, double start, uint64_t received) {
    FILE *reply = stream->work->reply;
    fprintf(reply, "\"arrivals\": [%.6f", start);
    for (uint64_t number = 0; number < received; number++)
        fprintf(reply, ",%.6f", stream->arrivals[number]);
    fputs("], ", reply);
    if (received < stream->granted) {
        fputs("\"stuck\": true}\n", reply);
        fflush(reply);
        DIE("the stream is stuck");
    }
}

static void receive_all(struct stream *stream) {
    struct work *work = stream->work;
    uint64_t posted = 0, received = 0, bytes = 0, imbalance = 0;
    size_t post_slot = 0, slot = 0;
    double start = now();
    stream->deadline = start + work->seconds;
    for (grant(stream, 0); received < stream->granted; grant(stream, ++received)) {
        for (; posted < stream->granted && posted < received + stream->window; posted++) {
            link_start_receive((int)post_slot, buffer(stream, post_slot), work->size, 0, 0);
            post_slot = next_slot(stream, post_slot);
        }
        if (!arrives(stream, slot, received))
            break;
        size_t size = stream->sizes[received % 2];
        imbalance += payload_check(buffer(stream, slot), size, received, &work->faults) - received;
        bytes += size;
        slot = next_slot(stream, slot);
    }
    double seconds = now() - start;
    if (stream->arrivals)
        reply_timeline(stream, start, received);
    /* In any order the numbers add up the same, unless one came twice. */
    work->faults.corrupt += imbalance != 0;
    for (slot = 0; slot < stream->window && slot < received; slot++)
        payload_check_all(buffer(stream, slot), stream->sizes[slot % 2], &work->faults);
    fprintf(work->reply, "\"mbit\": %.4f, \"per_second\": %.1f, ", (double)bytes * 8e-6 / seconds,
            (double)received / seconds);
}

static void run(struct work *work, size_t odd_size, double *arrivals) {
    struct stream stream = {.work = work, .sizes = {work->size, odd_size}};
    stream.arrivals = arrivals;
    stream.window = work->count < WINDOW ? work->count : WINDOW;
    if (buffer(&stream, stream.window) > work->arena + ARENA_SIZE)
        DIE("%zu messages of %zu bytes don't fit the arena", stream.window, work->size);
    if (odd_size != work->size && stream.window % 2)
        DIE("alternating sizes need an even count");
    for (size_t slot = 0; slot < stream.window; slot++) {
        if (work->rank == 0)
            payload_fill(buffer(&stream, slot), stream.sizes[slot % 2]);
        else
            memset(buffer(&stream, slot), 0xff, work->size);
    }
    barrier(work);
    if (work->rank == 0)
        send_all(&stream);
    else
        receive_all(&stream);
}

void work_stream(struct work *work) {
    run(work, work->size, NULL);
}

void work_alternate(struct work *work) {
    run(work, SMALL, NULL);
}

void work_timeline(struct work *work) {
    static double arrivals[TIMELINE_LIMIT];
    run(work, work->size, arrivals);
}

/* Every rank but the last sends it `count` messages, each with a tag of its own. */
void work_gather(struct work *work) {
    int root = work->ranks - 1;
    if (work->rank != root)
        payload_fill(work->arena, work->size);
    for (int tag = 0; tag < (int)work->count; tag++) {
        if (work->rank != root) {
            payload_stamp(work->arena, work->size, (uint64_t)tag);
            link_send(work->arena, work->size, root, tag);
            continue;
        }
        for (int peer = 0; peer < root; peer++)
            link_start_receive(peer, work->arena + (size_t)peer * work->size, work->size, peer,
                               tag);
        for (int peer = 0; peer < root; peer++) {
            char *data = work->arena + (size_t)peer * work->size;
            link_wait(peer);
            payload_check(data, work->size, (uint64_t)tag, &work->faults);
            payload_check_all(data, work->size, &work->faults);
        }
    }
}
