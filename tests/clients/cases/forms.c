/* Every call of fi_msg(3) and fi_tagged(3), at sizes on both sides of each protocol boundary. */
#include "../harness.h"

#include <sys/mman.h>

enum form { PLAIN, VECTOR, MESSAGE, DATA, MESSAGE_DATA, INJECT, INJECT_DATA, SEND_FORMS };
enum { RECEIVE_FORMS = DATA, PIECES = 4 };
#define TAG UINT64_C(0x8000000000000001)

static ssize_t send_untagged(struct port *port, enum form form, void *buffer, size_t size) {
    struct iovec pieces[PIECES];
    split(buffer, size, pieces, PIECES);
    struct fi_msg message = {pieces, NULL, PIECES, port->peer, buffer, CQ_DATA};
    switch (form) {
    case PLAIN:
        return fi_send(port->ep, buffer, size, NULL, port->peer, buffer);
    case VECTOR:
        return fi_sendv(port->ep, pieces, NULL, PIECES, port->peer, buffer);
    case MESSAGE:
        return fi_sendmsg(port->ep, &message, 0);
    case DATA:
        return fi_senddata(port->ep, buffer, size, NULL, CQ_DATA, port->peer, buffer);
    case MESSAGE_DATA:
        return fi_sendmsg(port->ep, &message, FI_REMOTE_CQ_DATA);
    case INJECT:
        return fi_inject(port->ep, buffer, size, port->peer);
    default:
        return fi_injectdata(port->ep, buffer, size, CQ_DATA, port->peer);
    }
}

static ssize_t send_tagged(struct port *port, enum form form, void *buffer, size_t size) {
    struct iovec pieces[PIECES];
    split(buffer, size, pieces, PIECES);
    struct fi_msg_tagged message = {pieces, NULL, PIECES, port->peer, TAG, 0, buffer, CQ_DATA};
    switch (form) {
    case PLAIN:
        return fi_tsend(port->ep, buffer, size, NULL, port->peer, TAG, buffer);
    case VECTOR:
        return fi_tsendv(port->ep, pieces, NULL, PIECES, port->peer, TAG, buffer);
    case MESSAGE:
        return fi_tsendmsg(port->ep, &message, 0);
    case DATA:
        return fi_tsenddata(port->ep, buffer, size, NULL, CQ_DATA, port->peer, TAG, buffer);
    case MESSAGE_DATA:
        return fi_tsendmsg(port->ep, &message, FI_REMOTE_CQ_DATA);
    case INJECT:
        return fi_tinject(port->ep, buffer, size, port->peer, TAG);
    default:
        return fi_tinjectdata(port->ep, buffer, size, CQ_DATA, port->peer, TAG);
    }
}

static ssize_t receive(struct port *port, uint64_t kind, enum form form, void *buffer,
                       size_t size) {
    const fi_addr_t any = FI_ADDR_UNSPEC;
    struct iovec pieces[PIECES - 1];
    split(buffer, size, pieces, COUNT(pieces));
    struct fi_msg untagged = {pieces, NULL, COUNT(pieces), any, buffer, 0};
    struct fi_msg_tagged tagged = {pieces, NULL, COUNT(pieces), any, TAG, 0, buffer, 0};
    if (form == PLAIN)
        return kind == FI_MSG ? fi_recv(port->ep, buffer, size, NULL, any, buffer)
                              : fi_trecv(port->ep, buffer, size, NULL, any, TAG, 0, buffer);
    if (form == VECTOR)
        return kind == FI_MSG
                   ? fi_recvv(port->ep, pieces, NULL, COUNT(pieces), any, buffer)
                   : fi_trecvv(port->ep, pieces, NULL, COUNT(pieces), any, TAG, 0, buffer);
    return kind == FI_MSG ? fi_recvmsg(port->ep, &untagged, 0) : fi_trecvmsg(port->ep, &tagged, 0);
}

static void send_one(struct port *port, uint64_t kind, enum form form, size_t size, bool late) {
    void *buffer = patterned(size, size + form);
    if (!late)
        barrier();
    POST((kind == FI_MSG ? send_untagged : send_tagged)(port, form, buffer, size));
    if (form >= INJECT)
        memset(buffer, 0, size);
    if (late)
        barrier();
    if (form < INJECT)
        EQUAL(COMPLETES(port->tx, buffer).flags & (FI_MSG | FI_TAGGED | FI_SEND | FI_RECV),
              kind | FI_SEND);
}

static void receive_one(struct port *port, uint64_t kind, enum form sent_as, size_t size,
                        bool late) {
    static unsigned turn;
    uint8_t *buffer = blank(size + MARGIN);
    if (late) {
        barrier();
        sleep_ms(1);
        progress();
    }
    enum form form = scramble(turn++) % RECEIVE_FORMS;
    POST(receive(port, kind, form, buffer, size + MARGIN));
    if (!late)
        barrier();
    struct fi_cq_err_entry entry = COMPLETES(port->rx, buffer);
    bool has_data = sent_as == DATA || sent_as == MESSAGE_DATA || sent_as == INJECT_DATA;
    EQUAL(entry.flags & ~FI_COMPLETION, kind | FI_RECV | (has_data ? FI_REMOTE_CQ_DATA : 0));
    EQUAL(entry.len, size);
    CHECK(!has_data || entry.data == CQ_DATA);
    CHECK(kind == FI_MSG || entry.tag == TAG);
    HOLDS(buffer, size, size + sent_as);
    UNTOUCHED(buffer + size, MARGIN);
}

static void try_all_forms(uint64_t kind, bool late) {
    struct port *port = OPEN(0);
    converse(port);
    for (enum form form = PLAIN; form < SEND_FORMS; form++) {
        EACH_SIZE(size) {
            if (form >= INJECT && size > port->info->tx_attr->inject_size)
                break;
            doing("send form %d, %zu bytes", form, size);
            (rank == 0 ? send_one : receive_one)(port, kind, form, size, late);
        }
    }
    CHECK(stays_empty(rank == 0 ? port->tx : port->rx));
}

CASE(untagged_forms_fill_posted_receives) {
    try_all_forms(FI_MSG, false);
}

CASE(untagged_forms_wait_for_late_receives) {
    try_all_forms(FI_MSG, true);
}

CASE(tagged_forms_fill_posted_receives) {
    try_all_forms(FI_TAGGED, false);
}

CASE(tagged_forms_wait_for_late_receives) {
    try_all_forms(FI_TAGGED, true);
}

CASE(the_inject_flag_frees_the_buffer_and_still_completes) {
    struct port *port = OPEN(0);
    size_t size = port->info->tx_attr->inject_size;
    if (rank == 1) {
        receive_message(port, size, 1);
        return;
    }
    void *buffer = patterned(size, 1);
    POST(send_with(port, buffer, size, 1, FI_INJECT));
    memset(buffer, 0, size);
    COMPLETES(port->tx, buffer);
}

CASE(a_batch_marked_fi_more_arrives_whole) {
    struct port *port = OPEN(0);
    enum { BATCH = 50 };
    for (uint64_t tag = 0; tag < BATCH; tag++) {
        if (rank == 1) {
            receive_message(port, tag * 100, tag);
            continue;
        }
        void *buffer = patterned(tag * 100, tag);
        POST(send_with(port, buffer, tag * 100, tag, tag + 1 < BATCH ? FI_MORE : 0));
    }
    if (rank == 0)
        drain(port->tx, BATCH);
}

CASE(calls_beyond_the_stated_limits_are_refused) {
    struct port *port = OPEN(0);
    converse(port);
    size_t too_long = port->info->tx_attr->inject_size + 1;
    void *buffer = blank(too_long);
    struct iovec pieces[64];
    size_t too_many = port->info->tx_attr->iov_limit + 1;
    split(buffer, too_long, pieces, too_many);
    const ssize_t results[] = {
        fi_inject(port->ep, buffer, too_long, port->peer),
        fi_tinject(port->ep, buffer, too_long, port->peer, 1),
        send_with(port, buffer, too_long, 1, FI_INJECT),
        fi_sendv(port->ep, pieces, NULL, too_many, port->peer, NULL),
        fi_trecvv(port->ep, pieces, NULL, too_many, FI_ADDR_UNSPEC, 1, 0, NULL),
        fi_tsend(port->ep, buffer, 1, NULL, 12345, 1, NULL),
        fi_tsend(port->ep, buffer, 1, NULL, FI_ADDR_UNSPEC, 1, NULL),
    };
    for (size_t i = 0; i < COUNT(results); i++) {
        doing("call %zu gave %zd", i, results[i]);
        CHECK(results[i] < 0 && results[i] != -FI_EAGAIN);
    }
    converse(port);
}

CASE(a_short_buffer_gets_etrunc_and_the_stream_goes_on) {
    struct port *port = OPEN(0);
    EACH_SIZE(size) {
        const size_t rooms[] = {0, size / 2, size - 1};
        for (size_t i = 0; size > 0 && i < 2 * COUNT(rooms); i++) {
            size_t room = rooms[i / 2];
            uint64_t kind = i % 2 ? FI_MSG : FI_TAGGED;
            doing("%zu bytes into %zu", size, room);
            if (rank == 0) {
                send_one(port, kind, DATA, size, i >= COUNT(rooms));
                send_message(port, port->peer, 100, 2);
                continue;
            }
            uint8_t *buffer = blank(size);
            if (i >= COUNT(rooms))
                barrier();
            POST(receive(port, kind, i % RECEIVE_FORMS, buffer, room));
            if (i < COUNT(rooms))
                barrier();
            struct fi_cq_err_entry entry = FAILS(port->rx, buffer, FI_ETRUNC);
            EQUAL(entry.len, room);
            EQUAL(entry.olen, size - room);
            EQUAL(entry.data, CQ_DATA);
            CHECK(kind == FI_MSG || entry.tag == TAG);
            HOLDS(buffer, room, size + DATA);
            UNTOUCHED(buffer + room, size - room);
            receive_message(port, 100, 2);
        }
    }
}

CASE(a_rank_sends_to_itself) {
    struct port *port = OPEN(.caps = FI_SOURCE);
    EACH_SIZE(size) {
        void *sent = start_send(port, port->self, size, size);
        EQUAL(receive_message(port, size, size), port->self);
        COMPLETES(port->tx, sent);
    }
}

static void *map_at(void *where, size_t size, int flags, int file) {
    void *mapped = mmap(where, size, PROT_READ | PROT_WRITE, flags, file, 0);
    CHECK(mapped != MAP_FAILED);
    return mapped;
}

/* Moves one message from rank 0's buffer to rank 1's. */
static void transfer(struct port *port, void *buffer, size_t size) {
    if (rank == 0) {
        POST(fi_send(port->ep, buffer, size, NULL, port->peer, buffer));
        COMPLETES(port->tx, buffer);
    } else {
        POST(fi_recv(port->ep, buffer, size, NULL, FI_ADDR_UNSPEC, buffer));
        EQUAL(COMPLETES(port->rx, buffer).len, size);
    }
}

CASE(a_buffer_mapped_again_carries_its_new_bytes) {
    struct port *port = OPEN(0);
    const int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
    void *buffer = map_at(NULL, MIB, anonymous, -1);
    for (uint64_t round = 0; round < 8; round++) {
        fill(buffer, MIB, rank == 0 ? round : ~round);
        transfer(port, buffer, MIB);
        HOLDS(buffer, MIB, round);
        OK(munmap(buffer, MIB));
        buffer = map_at(buffer, MIB, anonymous, -1);
    }
    OK(munmap(buffer, MIB));
}

/* Only the two ends have memory of their own. One block repeats between them. */
NAMED_CASE(a_message_over_4_gib_arrives_whole) {
    struct port *port = OPEN(0);
    const size_t block = 16 * MIB, tail_at = 4096 * MIB, tail = block + 5;
    uint8_t *buffer = map_at(NULL, tail_at + tail, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    int repeated = memfd_create("repeated", 0);
    OK(ftruncate(repeated, (off_t)block));
    for (size_t at = block; at < tail_at; at += block)
        map_at(buffer + at, block, MAP_SHARED | MAP_FIXED | MAP_POPULATE, repeated);
    if (rank == 0) {
        fill(buffer, block, 1);
        fill(buffer + block, block, 2);
        fill(buffer + tail_at, tail, 3);
    }
    transfer(port, buffer, tail_at + tail);
    HOLDS(buffer, block, 1);
    HOLDS(buffer + block, block, 2);
    HOLDS(buffer + tail_at, tail, 3);
    OK(munmap(buffer, tail_at + tail));
    close(repeated);
}

CASE(a_large_message_is_sent_from_read_only_memory) {
    struct port *port = OPEN(0);
    if (rank == 1) {
        receive_message(port, MIB, 1);
        return;
    }
    void *table = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(table != MAP_FAILED);
    fill(table, MIB, 1);
    OK(mprotect(table, MIB, PROT_READ));
    POST(fi_tsend(port->ep, table, MIB, NULL, port->peer, 1, table));
    COMPLETES(port->tx, table);
    OK(munmap(table, MIB));
}

/* Long enough for a fault to fall inside it. */
NAMED_CASE(a_long_conversation_arrives_whole) {
    struct port *port = OPEN(0);
    for (int round = 0; round < 30; round++)
        converse(port);
}
