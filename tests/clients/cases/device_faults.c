/* Copies that fail, and endpoints that close under copies. */
#include "../gpu.h"

enum { SENDER, RECEIVER };
enum { INITIATOR, TARGET };
enum { DOOMED_TAG = 1, LATER_TAGS = 0x100, LATER = 3, SMALL = 100 };
#define LARGE (3 * MIB + 5)

static const size_t LATER_SIZES[LATER] = {8, 300 * KIB, 2000};

struct doom {
    size_t size;
    int poisoned_rank;
    enum standin_poison when;
};

static void each_doom(struct port *port, void (*act)(struct port *, struct doom)) {
    const size_t sizes[] = {SMALL, LARGE};
    converse(port);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        for (int end = 0; end < 2; end++) {
            for (int when = POISON_AT_CALL; when <= POISON_AT_COMPLETION; when++) {
                doing("%zu bytes, poison %d on rank %d", sizes[i], when, end);
                act(port, (struct doom){sizes[i], end, when});
                barrier();
            }
        }
    }
}

/* One byte, so that the copies before and after it succeed. */
static void poison(struct buffer buffer, struct doom doom) {
    if (rank == doom.poisoned_rank)
        DRIVER(standin_poison)(buffer.at + buffer.size / 2, 1, doom.when);
}

/* Makes a call that may fail with -FI_EIO, and gives whether it was posted. */
#define POSTS(call)                                                                                \
    ({                                                                                             \
        ssize_t verdict;                                                                           \
        while ((verdict = (call)) == -FI_EAGAIN)                                                   \
            progress();                                                                            \
        CHECK(verdict == 0 || verdict == -FI_EIO);                                                 \
        verdict == 0;                                                                              \
    })

/* Takes the entries of the later messages, and of `doomed` if it is awaited. Gives its error. */
static int take_entries(struct fid_cq *cq, struct buffer doomed, bool is_awaited,
                        const struct buffer later[LATER]) {
    int error = -1;
    for (int left = LATER; left > 0 || (is_awaited && error < 0);) {
        struct fi_cq_err_entry entry = next_done(cq).entry;
        if (entry.op_context == doomed.at) {
            EQUAL(error, -1);
            error = entry.err;
            continue;
        }
        OK(-entry.err);
        left--;
        if (rank == RECEIVER) {
            uint64_t i = entry.tag - LATER_TAGS;
            CHECK(i < LATER && entry.op_context == later[i].at);
            HOLDS(later[i].seen, later[i].size, i);
        }
    }
    return error;
}

static void send_doomed(struct port *port, struct doom doom, struct buffer doomed,
                        const struct buffer later[LATER]) {
    barrier();
    bool is_posted = POSTS(
        fi_tsend(port->ep, doomed.at, doomed.size, doomed.desc, port->peer, DOOMED_TAG, doomed.at));
    tell(RECEIVER, &is_posted, sizeof is_posted);
    for (int i = 0; i < LATER; i++)
        post_send(port, later[i], port->peer, LATER_TAGS + i);
    int error = take_entries(port->tx, doomed, is_posted, later);
    bool has_left_whole = doom.poisoned_rank == RECEIVER && doom.size == SMALL;
    CHECK(is_posted || doom.poisoned_rank == SENDER);
    EQUAL(error, !is_posted ? -1 : has_left_whole ? 0 : FI_EIO);
}

static void receive_doomed(struct port *port, struct doom doom, struct buffer doomed,
                           const struct buffer later[LATER]) {
    post_receive(port, doomed, DOOMED_TAG, 0);
    for (int i = 0; i < LATER; i++)
        post_receive(port, later[i], LATER_TAGS, LATER_TAGS - 1);
    barrier();
    bool was_posted;
    hear(SENDER, &was_posted, sizeof was_posted);
    bool may_never_leave = doom.poisoned_rank == SENDER && (doom.size == SMALL || !was_posted);
    int error = take_entries(port->rx, doomed, !may_never_leave, later);
    if (error < 0) {
        OK(fi_cancel(&port->ep->fid, doomed.at));
        FAILS(port->rx, doomed.at, FI_ECANCELED);
    } else {
        EQUAL(error, FI_EIO);
    }
}

static void lose_a_message(struct port *port, struct doom doom) {
    struct buffer doomed = new_buffer(port, DEVICE, doom.size), later[LATER];
    poison(doomed, doom);
    for (int i = 0; i < LATER; i++)
        later[i] = filled_buffer(port, DEVICE, LATER_SIZES[i], rank == SENDER ? i : LATER);
    (rank == SENDER ? send_doomed : receive_doomed)(port, doom, doomed, later);
    free_buffer(doomed);
    for (int i = 0; i < LATER; i++)
        free_buffer(later[i]);
}

DEVICE_CASE(a_failed_copy_fails_its_message_and_no_later_one, 0) {
    each_doom(port, lose_a_message);
}

static void lose_an_unexpected_message(struct port *port, struct doom doom) {
    if (doom.poisoned_rank == SENDER || doom.size == LARGE)
        return;
    if (rank == SENDER) {
        send_message(port, port->peer, doom.size, DOOMED_TAG);
    } else {
        struct buffer in = new_buffer(port, DEVICE, doom.size);
        poison(in, doom);
        receive_message(port, 8, LATER_TAGS);
        if (POSTS(fi_trecv(port->ep, in.at, in.size, in.desc, port->peer, DOOMED_TAG, 0, in.at)))
            FAILS(port->rx, in.at, FI_EIO);
        free_buffer(in);
    }
    if (rank == SENDER)
        send_message(port, port->peer, 8, LATER_TAGS);
}

DEVICE_CASE(a_failed_copy_of_a_message_that_came_first_fails_its_receive, 0) {
    each_doom(port, lose_an_unexpected_message);
}

static void lose_accesses(struct port *port, struct doom doom) {
    struct exposed window = expose(port, DEVICE, doom.size);
    struct buffer own = new_buffer(port, DEVICE, doom.size);
    poison(rank == TARGET ? window.buffer : own, doom);
    barrier();
    struct iovec piece = {own.at, own.size};
    struct fi_rma_iov remote = {window.theirs.address, own.size, window.theirs.key};
    struct fi_msg_rma message = {&piece, &own.desc, 1, port->peer, &remote, 1, own.at, 0};
    if (rank == INITIATOR) {
        if (POSTS(fi_writemsg(port->ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE)))
            FAILS(port->tx, own.at, FI_EIO);
        if (POSTS(fi_readmsg(port->ep, &message, FI_COMPLETION)))
            FAILS(port->tx, own.at, FI_EIO);
    }
    free_buffer(own);
    barrier();
    move_message(port, DEVICE, doom.size, 1);
    withdraw(window);
}

DEVICE_CASE(a_failed_copy_at_either_end_fails_a_write_or_read, .caps = FI_RMA) {
    each_doom(port, lose_accesses);
}

static void lose_an_atomic(struct port *port, struct doom doom) {
    if (doom.size == LARGE)
        return;
    const uint64_t one = 1;
    struct exposed window = expose(port, DEVICE, sizeof one);
    struct buffer found = new_buffer(port, DEVICE, sizeof one);
    poison(rank == TARGET ? window.buffer : found, doom);
    barrier();
    struct remote at = window.theirs;
    if (rank == INITIATOR &&
        POSTS(fi_fetch_atomic(port->ep, &one, 1, NULL, found.at, found.desc, port->peer, at.address,
                              at.key, FI_UINT64, FI_SUM, found.at)))
        FAILS(port->tx, found.at, FI_EIO);
    free_buffer(found);
    withdraw(window);
}

DEVICE_CASE(a_failed_copy_at_either_end_fails_an_atomic, .caps = FI_ATOMIC) {
    each_doom(port, lose_an_atomic);
    converse(port);
}

/* Needs copies so slow that the message cannot end first. */
NAMED_CASE(a_receiver_that_closes_under_copies_has_its_buffer_back) {
    struct port *port = OPEN(.caps = FI_HMEM);
    converse(port);
    struct buffer buffer = new_buffer(port, DEVICE, 16 * MIB);
    uint64_t before = COUNTED(copies);
    if (rank == SENDER) {
        post_send(port, buffer, port->peer, 1);
        barrier();
    } else {
        post_receive(port, buffer, 1, 0);
        while (COUNTED(copies) == before)
            progress();
    }
    close_endpoint(port);
    free_buffer(buffer);
    if (rank == RECEIVER)
        barrier();
}

/* Needs a driver that pins nothing. */
NAMED_CASE(without_pinned_memory_a_message_arrives_or_fails) {
    struct port *port = OPEN(.caps = FI_HMEM);
    converse(port);
    struct buffer buffer = filled_buffer(port, DEVICE, LARGE, rank);
    bool is_posted =
        rank == SENDER ? POSTS(fi_tsend(port->ep, buffer.at, LARGE, NULL, port->peer, 1, NULL))
                       : POSTS(fi_trecv(port->ep, buffer.at, LARGE, NULL, port->peer, 1, 0, NULL));
    bool is_posted_there;
    swap(&is_posted, &is_posted_there, sizeof is_posted);
    if (is_posted && is_posted_there) {
        int error = next_done(rank == SENDER ? port->tx : port->rx).entry.err;
        CHECK(error == 0 || error == FI_EIO);
        if (!error)
            HOLDS(buffer.seen, LARGE, SENDER);
        converse(port);
    }
    barrier();
    close_endpoint(port);
    free_buffer(buffer);
}
