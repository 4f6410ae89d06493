/* Messages from and to device memory, as fi_mr(3) and fi_msg(3) describe them under FI_HMEM. */
#include "../gpu.h"

#include <pthread.h>

enum { SENDER, RECEIVER, PIECES = 4 };
#define LARGE (3 * MIB + 5)
#define ANY_TAG (~UINT64_C(0))

/* One that is copied with its header, one that is eager at most, and two that are not. */
static const size_t FEW_SIZES[] = {100, 12 * KIB, 300 * KIB, LARGE};
#define EACH_OF_FEW_SIZES(size)                                                                    \
    for (size_t size##_index = 0, (size) = 0;                                                      \
         size##_index < COUNT(FEW_SIZES) && ((size) = FEW_SIZES[size##_index], true);              \
         size##_index++)

DEVICE_CASE(messages_of_each_size_go_between_all_places, 0) {
    EACH_PAIRING(own) {
        EACH_SIZE(size) {
            move_message(port, own, size, size);
        }
    }
}

DEVICE_CASE(managed_memory_serves_at_either_end, 0) {
    for (int end = SENDER; end <= RECEIVER; end++) {
        EACH_OF_FEW_SIZES(size) {
            move_message(port, rank == end ? MANAGED : DEVICE, size, 1);
            move_message(port, rank == end ? MANAGED : HOST, size, 2);
        }
    }
}

DEVICE_CASE(untagged_messages_carry_their_data_word, 0) {
    EACH_OF_FEW_SIZES(size) {
        struct buffer out = filled_buffer(port, DEVICE, size, rank);
        struct buffer in = new_buffer(port, DEVICE, size);
        POST(fi_recv(port->ep, in.at, size, in.desc, FI_ADDR_UNSPEC, in.at));
        POST(fi_senddata(port->ep, out.at, size, out.desc, CQ_DATA, port->peer, out.at));
        COMPLETES(port->tx, out.at);
        free_buffer(out);
        EQUAL(COMPLETES(port->rx, in.at).data, CQ_DATA);
        HOLDS(in.seen, size, 1 - rank);
        free_buffer(in);
    }
}

/* The driver refuses a process its own IPC handles. */
static void send_within_the_process(struct port *from, struct port *to, fi_addr_t address) {
    for (int pairing = 1; pairing < 4; pairing++) {
        EACH_OF_FEW_SIZES(size) {
            struct buffer out = filled_buffer(from, pairing & 1, size, size);
            struct buffer in = new_buffer(to, pairing >> 1, size);
            post_send(from, out, address, 1);
            post_receive(to, in, 1, 0);
            COMPLETES(from->tx, out.at);
            free_buffer(out);
            COMPLETES(to->rx, in.at);
            HOLDS(in.seen, size, size);
            free_buffer(in);
        }
    }
}

DEVICE_CASE(messages_reach_the_same_endpoint_and_another_of_the_process, 0) {
    send_within_the_process(port, port, port->self);
    struct port *other = open_alone(port->setup);
    send_within_the_process(port, other, insert(port, &other->name));
}

DEVICE_CASE(an_injected_buffer_is_free_when_the_call_returns, 0) {
    size_t size = port->info->tx_attr->inject_size;
    converse(port);
    struct buffer out = filled_buffer(port, DEVICE, size, 1);
    struct iovec piece = {out.at, size};
    struct fi_msg_tagged message = {&piece, &out.desc, 1, port->peer, 1, 0, &piece, 0};
    POST(fi_tsendmsg(port->ep, &message, FI_INJECT | FI_COMPLETION));
    free_buffer(out);
    COMPLETES(port->tx, &piece);
    receive_message(port, size, 1);
    /* fi_tinject takes no descriptor, and so no device memory under FI_MR_HMEM. */
    if (port->info->domain_attr->mr_mode & FI_MR_HMEM)
        return;
    out = filled_buffer(port, DEVICE, size, 2);
    POST(fi_tinject(port->ep, out.at, size, port->peer, 2));
    free_buffer(out);
    receive_message(port, size, 2);
}

/* A message in pieces, each an allocation of its own. Bit i of `places` is the place of piece i. */
struct scattered {
    struct buffer buffers[PIECES];
    struct iovec pieces[PIECES];
    void *descs[PIECES];
};

static struct scattered scatter(struct port *port, uint8_t *bytes, size_t size, size_t count,
                                unsigned places) {
    struct scattered it = {0};
    split(bytes, size, it.pieces, count);
    for (size_t i = 0; i < count; i++) {
        it.buffers[i] = new_buffer(port, places >> i & 1, it.pieces[i].iov_len);
        memcpy(it.buffers[i].seen, it.pieces[i].iov_base, it.pieces[i].iov_len);
        it.pieces[i].iov_base = it.buffers[i].at;
        it.descs[i] = it.buffers[i].desc;
    }
    return it;
}

static void gather(const struct scattered *it, uint8_t *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        bytes = mempcpy(bytes, it->buffers[i].seen, it->buffers[i].size);
        free_buffer(it->buffers[i]);
    }
}

DEVICE_CASE(vectors_mix_host_and_device_pieces, 0) {
    const unsigned places[][2] = {{0xf, 0x7}, {0x9, 0x2}, {0x4, 0x5}};
    size_t count = rank == SENDER ? PIECES : PIECES - 1;
    EACH_OF_FEW_SIZES(size) {
        for (size_t i = 0; i < COUNT(places); i++) {
            doing("%zu bytes in places %#x", size, places[i][rank]);
            uint8_t *bytes = rank == SENDER ? patterned(size, i) : blank(size);
            struct scattered it = scatter(port, bytes, size, count, places[i][rank]);
            if (rank == SENDER)
                POST(fi_tsendv(port->ep, it.pieces, it.descs, count, port->peer, i, bytes));
            else
                POST(fi_trecvv(port->ep, it.pieces, it.descs, count, port->peer, i, 0, bytes));
            COMPLETES(rank == SENDER ? port->tx : port->rx, bytes);
            gather(&it, bytes, count);
            HOLDS(bytes, size, i);
        }
    }
}

static void match_in_order(struct port *port, bool unexpected) {
    enum { MESSAGES = 48 };
    struct buffer buffers[MESSAGES];
    if (rank == (unexpected ? RECEIVER : SENDER))
        barrier();
    if (rank == RECEIVER && unexpected)
        progress_for(20);
    for (uint64_t i = 0; i < MESSAGES; i++) {
        size_t size = SIZES[scramble(i) % COUNT(SIZES)];
        buffers[i] = new_buffer(port, scramble(i + MESSAGES * rank + 1) % 4 ? DEVICE : HOST, size);
        if (rank == SENDER) {
            fill(buffers[i].seen, size, i);
            post_send(port, buffers[i], port->peer, i);
        } else {
            post_receive(port, buffers[i], 0, ANY_TAG);
        }
    }
    if (rank == (unexpected ? SENDER : RECEIVER))
        barrier();
    for (int left = MESSAGES; left > 0; left--) {
        struct fi_cq_err_entry entry = next_done(rank == SENDER ? port->tx : port->rx).entry;
        OK(-entry.err);
        uint64_t i = 0;
        while (buffers[i].at != entry.op_context)
            CHECK(++i < MESSAGES);
        if (rank == RECEIVER) {
            EQUAL(entry.tag, i);
            HOLDS(buffers[i].seen, buffers[i].size, i);
        }
        free_buffer(buffers[i]);
        buffers[i].at = NULL;
    }
}

DEVICE_CASE(expected_messages_of_mixed_sizes_and_places_match_in_order, 0) {
    match_in_order(port, false);
}

DEVICE_CASE(unexpected_messages_of_mixed_sizes_and_places_match_in_order, 0) {
    match_in_order(port, true);
}

DEVICE_CASE(a_short_buffer_takes_the_start_of_a_message, 0) {
    EACH_PAIRING(own) {
        EACH_OF_FEW_SIZES(size) {
            doing("%zu bytes in place %d", size, own);
            struct buffer buffer = new_buffer(port, own, rank == SENDER ? size : size / 3);
            if (rank == SENDER) {
                fill(buffer.seen, size, 1);
                post_send(port, buffer, port->peer, 1);
                COMPLETES(port->tx, buffer.at);
            } else {
                post_receive(port, buffer, 1, 0);
                EQUAL(FAILS(port->rx, buffer.at, FI_ETRUNC).olen, size - buffer.size);
                HOLDS(buffer.seen, buffer.size, 1);
            }
            free_buffer(buffer);
        }
    }
}

DEVICE_CASE(a_long_buffer_is_left_alone_beyond_the_message, 0) {
    EACH_OF_FEW_SIZES(size) {
        if (rank == SENDER) {
            move_message(port, DEVICE, size, 1);
            continue;
        }
        struct buffer buffer = new_buffer(port, DEVICE, 2 * size);
        post_receive(port, buffer, 1, 0);
        EQUAL(COMPLETES(port->rx, buffer.at).len, size);
        HOLDS(buffer.seen, size, 1);
        UNTOUCHED(buffer.seen + size, size);
        free_buffer(buffer);
    }
}

static void peek_until_found(struct port *port, struct fi_context *context, uint64_t flags) {
    do
        POST(receive_with(port, NULL, 0, 1, context, FI_PEEK | flags));
    while (next_done(port->rx).entry.err == FI_ENOMSG);
}

DEVICE_CASE(a_message_can_be_claimed_into_device_memory_or_discarded, 0) {
    EACH_OF_FEW_SIZES(size) {
        if (rank == SENDER) {
            move_message(port, DEVICE, size / 2, 1);
            move_message(port, DEVICE, size, 1);
            continue;
        }
        struct fi_context context;
        peek_until_found(port, &context, FI_DISCARD);
        peek_until_found(port, &context, FI_CLAIM);
        struct buffer buffer = new_buffer(port, DEVICE, size);
        struct iovec piece = {buffer.at, size};
        struct fi_msg_tagged message = {&piece, &buffer.desc, 1, FI_ADDR_UNSPEC, 1, 0, &context, 0};
        POST(fi_trecvmsg(port->ep, &message, FI_CLAIM));
        EQUAL(COMPLETES(port->rx, &context).len, size);
        HOLDS(buffer.seen, size, 1);
        free_buffer(buffer);
    }
}

DEVICE_CASE(a_cancelled_receive_leaves_its_buffer_alone, 0) {
    if (rank == RECEIVER) {
        struct buffer buffer = new_buffer(port, DEVICE, LARGE);
        post_receive(port, buffer, 1, 0);
        OK(fi_cancel(&port->ep->fid, buffer.at));
        FAILS(port->rx, buffer.at, FI_ECANCELED);
        UNTOUCHED(buffer.seen, LARGE);
        free_buffer(buffer);
    }
    barrier();
    move_message(port, DEVICE, LARGE, 1);
}

static void send_each_of_few_sizes(struct port *port) {
    struct buffer buffers[COUNT(FEW_SIZES)];
    for (size_t i = 0; i < COUNT(buffers); i++) {
        /* The largest first, so that later ones may finish before it. */
        struct buffer out = filled_buffer(port, DEVICE, FEW_SIZES[COUNT(buffers) - 1 - i], i);
        POST(fi_senddata(port->ep, out.at, out.size, out.desc, i, port->peer, NULL));
        buffers[i] = out;
    }
    drain(port->tx, COUNT(buffers));
    for (size_t i = 0; i < COUNT(buffers); i++)
        free_buffer(buffers[i]);
}

DEVICE_CASE(a_multi_receive_buffer_is_released_after_its_last_copy, .caps = FI_MULTI_RECV) {
    if (rank == SENDER) {
        send_each_of_few_sizes(port);
        return;
    }
    size_t least = 64, room = least / 2, landed = 0;
    EACH_OF_FEW_SIZES(size) {
        room += size;
    }
    OK(fi_setopt(&port->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least));
    struct buffer buffer = new_buffer(port, DEVICE, room);
    struct iovec piece = {buffer.at, room};
    struct fi_msg message = {&piece, &buffer.desc, 1, FI_ADDR_UNSPEC, buffer.at, 0};
    POST(fi_recvmsg(port->ep, &message, FI_MULTI_RECV));
    for (uint64_t flags = 0; !(flags & FI_MULTI_RECV);) {
        struct fi_cq_err_entry entry = COMPLETES(port->rx, buffer.at);
        flags = entry.flags;
        if (!(flags & FI_RECV))
            continue;
        size_t offset = (size_t)((uint8_t *)entry.buf - buffer.at);
        CHECK(offset <= room - entry.len);
        HOLDS(buffer.seen + offset, entry.len, entry.data);
        landed++;
    }
    EQUAL(landed, COUNT(FEW_SIZES));
    free_buffer(buffer);
}

/* No packet comes to wake the receiver when its last copy ends. */
DEVICE_CASE(a_sleeping_reader_of_the_queue_wakes_when_the_copies_end, .wait = FI_WAIT_UNSPEC) {
    converse(port);
    EACH_OF_FEW_SIZES(size) {
        struct buffer buffer = filled_buffer(port, DEVICE, size, rank);
        if (rank == SENDER)
            post_send(port, buffer, port->peer, 1);
        else
            post_receive(port, buffer, 1, 0);
        struct fi_cq_tagged_entry entry;
        EQUAL(fi_cq_sread(rank == SENDER ? port->tx : port->rx, &entry, 1, NULL, -1), 1);
        HOLDS(buffer.seen, size, SENDER);
        free_buffer(buffer);
        idle_barrier();
    }
}

DEVICE_CASE(a_message_moves_while_one_end_makes_no_call, 0) {
    for (int idler = SENDER; idler <= RECEIVER; idler++) {
        struct buffer buffer = filled_buffer(port, DEVICE, LARGE, rank);
        if (rank == SENDER)
            post_send(port, buffer, port->peer, 1);
        else
            post_receive(port, buffer, 1, 0);
        if (rank == idler)
            idle_barrier();
        COMPLETES(rank == SENDER ? port->tx : port->rx, buffer.at);
        if (rank != idler)
            idle_barrier();
        HOLDS(buffer.seen, LARGE, SENDER);
        free_buffer(buffer);
    }
}

struct errand {
    struct port *port;
    struct buffer buffer;
};

static void *move_without_a_context(void *argument) {
    struct errand *errand = argument;
    struct port *port = errand->port;
    if (rank == SENDER)
        post_send(port, errand->buffer, port->peer, 1);
    else
        post_receive(port, errand->buffer, 1, 0);
    COMPLETES(rank == SENDER ? port->tx : port->rx, errand->buffer.at);
    CUcontext left;
    OK(DRIVER(cuCtxGetCurrent)(&left));
    CHECK(!left);
    return NULL;
}

DEVICE_CASE(a_thread_needs_no_context_and_is_left_with_none, 0) {
    EACH_OF_FEW_SIZES(size) {
        struct errand errand = {port, filled_buffer(port, DEVICE, size, rank)};
        pthread_t thread;
        OK(pthread_create(&thread, NULL, move_without_a_context, &errand));
        OK(pthread_join(thread, NULL));
        HOLDS(errand.buffer.seen, size, SENDER);
        free_buffer(errand.buffer);
    }
}

static void move_in_context(struct port *port, CUcontext context) {
    OK(DRIVER(cuCtxPushCurrent_v2)(context));
    EACH_OF_FEW_SIZES(size) {
        move_message(port, DEVICE, size, 1);
    }
    CUcontext left;
    OK(DRIVER(cuCtxPopCurrent_v2)(&left));
    CHECK(left == context);
}

DEVICE_CASE(one_endpoint_serves_two_devices_and_a_context_that_is_not_primary, 0) {
    CUcontext primaries[2], own;
    for (int device = 0; device < 2; device++)
        OK(DRIVER(cuDevicePrimaryCtxRetain)(&primaries[device], device));
    OK(DRIVER(cuCtxCreate_v2)(&own, 0, 0));
    OK(DRIVER(cuCtxPopCurrent_v2)(NULL));
    move_in_context(port, primaries[rank]);
    move_in_context(port, primaries[1 - rank]);
    move_in_context(port, own);
}

/* The rest are for tests that read the counters of the driver and of the test provider. */

NAMED_CASE(large_messages_arrive_whole) {
    const size_t sizes[] = {300 * KIB, MIB + 3, 8 * MIB - 1};
    struct port *port = OPEN(.caps = FI_HMEM, .mr_mode = FI_MR_HMEM);
    size_t total = 0;
    converse(port);
    for (size_t i = 0; i < 4 * COUNT(sizes); i++) {
        move_message(port, DEVICE, sizes[i % COUNT(sizes)], i);
        total += sizes[i % COUNT(sizes)];
    }
    printf("%zu bytes\n", total);
}

NAMED_CASE(far_more_is_in_flight_than_may_be_pinned) {
    enum { MESSAGES = 24 };
    struct port *port = OPEN(.caps = FI_HMEM, .mr_mode = FI_MR_HMEM);
    struct buffer buffers[MESSAGES];
    for (int i = 0; i < MESSAGES; i++)
        buffers[i] = filled_buffer(port, DEVICE, 4 * MIB, rank == SENDER ? i : MESSAGES);
    barrier();
    for (int i = 0; i < MESSAGES; i++) {
        if (rank == SENDER)
            post_send(port, buffers[i], port->peer, i);
        else
            post_receive(port, buffers[i], i, 0);
    }
    drain(rank == SENDER ? port->tx : port->rx, MESSAGES);
    for (int i = 0; i < MESSAGES; i++) {
        HOLDS(buffers[i].seen, buffers[i].size, i);
        free_buffer(buffers[i]);
    }
    CHECK(COUNTED(peak_pinned_bytes) <= 64 * MIB);
}
