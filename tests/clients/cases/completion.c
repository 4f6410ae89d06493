/* What fi_cq(3) and fi_cntr(3) promise: when an operation completes, and how that is told. */
#include "../harness.h"

static const size_t SMALL_AND_LARGE[] = {64, MIB};

CASE(selective_completion_reports_only_what_asks) {
    struct port *port = OPEN(.bind_flags = FI_SELECTIVE_COMPLETION, .counters = true);
    void *buffers[4];
    for (uint64_t i = 0; i < COUNT(buffers); i++) {
        size_t size = SMALL_AND_LARGE[i / 2];
        uint64_t flags = i % 2 ? FI_COMPLETION : 0;
        void *buffer = buffers[i] = rank == 0 ? patterned(size, i) : blank(size);
        POST(rank == 0 ? send_with(port, buffer, size, i, flags)
                       : receive_with(port, buffer, size, i, buffer, flags));
        OK(fi_cntr_wait(port->counters[rank == 0 ? SENT : RECEIVED], i + 1, -1));
        HOLDS(buffer, size, i);
    }
    struct fid_cq *cq = rank == 0 ? port->tx : port->rx;
    COMPLETES(cq, buffers[1]);
    COMPLETES(cq, buffers[3]);
    CHECK(stays_empty(cq));
}

CASE(default_flags_decide_for_calls_that_take_none) {
    struct port *port =
        OPEN(.bind_flags = FI_SELECTIVE_COMPLETION, .op_flags = FI_COMPLETION, .counters = true);
    void *silent = start_receive(port, 8, 1);
    send_message(port, port->peer, 8, 1);
    OK(fi_cntr_wait(port->counters[RECEIVED], 1, -1));
    HOLDS(silent, 8, 1);
    CHECK(stays_empty(port->rx));
}

CASE(an_error_is_reported_though_no_completion_was_asked) {
    struct port *port = OPEN(.bind_flags = FI_SELECTIVE_COMPLETION, .counters = true);
    void *buffer = start_receive(port, 4, 1);
    start_send(port, port->peer, 8, 1);
    FAILS(port->rx, buffer, FI_ETRUNC);
    EQUAL(fi_cntr_readerr(port->counters[RECEIVED]), 1);
    EQUAL(fi_cntr_read(port->counters[RECEIVED]), 0);
}

CASE(after_inject_complete_the_buffer_may_be_reused) {
    struct port *port = OPEN(0);
    EACH_SIZE(size) {
        if (rank == 1) {
            sleep_ms(5);
            receive_message(port, size, size);
            continue;
        }
        void *buffer = patterned(size, size);
        POST(send_with(port, buffer, size, size, FI_INJECT_COMPLETE));
        COMPLETES(port->tx, buffer);
        memset(buffer, 0, size);
    }
}

static void completes_only_once_the_peer_runs(uint64_t level) {
    struct port *port = OPEN(0);
    converse(port);
    for (size_t i = 0; i < COUNT(SMALL_AND_LARGE); i++) {
        size_t size = SMALL_AND_LARGE[i];
        void *buffer = rank == 0 ? patterned(size, 1) : start_receive(port, size, 1);
        freeze_rank_1();
        bool waited = true;
        if (rank == 0) {
            POST(send_with(port, buffer, size, 1, level));
            waited = stays_empty(port->tx);
        }
        thaw_rank_1();
        CHECK(waited);
        COMPLETES(rank == 0 ? port->tx : port->rx, buffer);
        HOLDS(buffer, size, 1);
    }
}

CASE(transmit_complete_waits_for_the_peer) {
    completes_only_once_the_peer_runs(FI_TRANSMIT_COMPLETE);
}

CASE(delivery_complete_waits_for_the_peer) {
    completes_only_once_the_peer_runs(FI_DELIVERY_COMPLETE);
}

CASE(after_delivery_complete_the_bytes_are_in_the_receive_buffer) {
    struct port *port = OPEN(0);
    EACH_SIZE(size) {
        doing("%zu bytes", size);
        void *buffer = rank == 0 ? patterned(size, 1) : start_receive(port, size, 1);
        barrier();
        if (rank == 0) {
            POST(send_with(port, buffer, size, 1, FI_DELIVERY_COMPLETE));
            COMPLETES(port->tx, buffer);
        }
        idle_barrier();
        HOLDS(buffer, size, 1);
        if (rank == 1)
            COMPLETES(port->rx, buffer);
    }
}

CASE(match_complete_waits_for_a_receive) {
    struct port *port = OPEN(0);
    void *sent = patterned(8, 1);
    POST(send_with(port, sent, 8, 1, FI_MATCH_COMPLETE));
    CHECK(stays_empty(port->tx));
    barrier();
    receive_message(port, 8, 1);
    COMPLETES(port->tx, sent);
}

CASE(each_format_fills_its_own_fields_and_no_more) {
    static const struct {
        enum fi_cq_format format;
        size_t size;
    } formats[] = {{FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry)},
                   {FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry)},
                   {FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry)},
                   {FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry)}};
    enum { MESSAGES = 3 };
    for (size_t f = 0; f < COUNT(formats); f++) {
        enum fi_cq_format format = formats[f].format;
        size_t size = formats[f].size;
        doing("format %d", format);
        struct port *port = OPEN(.format = format, .caps = FI_SOURCE);
        void *buffers[MESSAGES];
        for (uint64_t tag = 0; tag < MESSAGES; tag++) {
            buffers[tag] = start_receive(port, 100, tag);
            POST(fi_tinjectdata(port->ep, "abcd", tag + 1, CQ_DATA, port->peer, tag));
        }
        uint8_t *entries = blank(MESSAGES * size + MARGIN);
        fi_addr_t sources[MESSAGES];
        for (size_t have = 0; have < MESSAGES; progress()) {
            ssize_t got =
                fi_cq_readfrom(port->rx, entries + have * size, MESSAGES - have, sources + have);
            CHECK(got > 0 || got == -FI_EAGAIN);
            have += got > 0 ? (size_t)got : 0;
        }
        UNTOUCHED(entries + MESSAGES * size, MARGIN);
        for (uint64_t tag = 0; tag < MESSAGES; tag++) {
            struct fi_cq_tagged_entry entry = {0};
            memcpy(&entry, entries + tag * size, size);
            CHECK(entry.op_context == buffers[tag]);
            EQUAL(sources[tag], port->peer);
            CHECK(format < FI_CQ_FORMAT_MSG || (entry.len == tag + 1 && entry.flags & FI_RECV));
            CHECK(format < FI_CQ_FORMAT_DATA || entry.data == CQ_DATA);
            CHECK(format < FI_CQ_FORMAT_TAGGED || entry.tag == tag);
        }
        barrier();
    }
}

CASE(an_error_entry_is_read_once_and_has_a_text) {
    struct port *port = OPEN(0);
    struct fi_cq_err_entry entry = {0};
    struct fi_cq_tagged_entry plain;
    EQUAL(fi_cq_readerr(port->rx, &entry, 0), -FI_EAGAIN);
    void *buffer = start_receive(port, 8, 1);
    OK(fi_cancel(&port->ep->fid, buffer));
    while (fi_cq_read(port->rx, &plain, 1) == -FI_EAGAIN)
        progress();
    EQUAL(fi_cq_read(port->rx, &plain, 1), -FI_EAVAIL);
    uint8_t *detail = blank(4 + MARGIN);
    entry = (struct fi_cq_err_entry){.err_data = detail, .err_data_size = 4};
    EQUAL(fi_cq_readerr(port->rx, &entry, 0), 1);
    CHECK(entry.err_data_size <= 4);
    UNTOUCHED(detail + 4, MARGIN);
    char text[256];
    CHECK(strlen(fi_cq_strerror(port->rx, entry.prov_errno, NULL, text, sizeof text)) > 0);
    EQUAL(fi_cq_readerr(port->rx, &entry, 0), -FI_EAGAIN);
    EQUAL(fi_cq_read(port->rx, &plain, 1), -FI_EAGAIN);
}

/* libfabric's own tests do this, for the errors that they expect. */
CASE(a_cancellation_may_be_read_into_an_entry_that_was_not_cleared) {
    struct port *port = OPEN(0);
    struct fi_cq_err_entry *entry = blank(sizeof *entry);
    OK(fi_cancel(&port->ep->fid, start_receive(port, 8, 1)));
    while (fi_cq_readerr(port->rx, entry, 0) == -FI_EAGAIN)
        progress();
    EQUAL(entry->err, FI_ECANCELED);
    CHECK(*fi_cq_strerror(port->rx, entry->prov_errno, entry->err_data, NULL, 0));
}

CASE(a_full_queue_loses_nothing) {
    enum { MESSAGES = 500 };
    struct port *port = OPEN(.cq_size = 4, .counters = true);
    uint64_t *values = blank(MESSAGES * sizeof *values);
    for (uint64_t i = 0; i < MESSAGES; i++) {
        values[i] = rank == 0 ? i : 0;
        POST(rank == 0 ? send_with(port, &values[i], sizeof *values, 1, 0)
                       : receive_with(port, &values[i], sizeof *values, 1, &values[i], 0));
    }
    OK(fi_cntr_wait(port->counters[rank == 0 ? SENT : RECEIVED], MESSAGES, -1));
    for (uint64_t i = 0; i < MESSAGES; i++) {
        COMPLETES(rank == 0 ? port->tx : port->rx, &values[i]);
        EQUAL(values[i], i);
    }
}

CASE(counters_count_sends_injects_and_receives) {
    struct port *port = OPEN(.counters = true);
    converse(port);
    POST(fi_tinject(port->ep, "", 0, port->peer, 1));
    receive_message(port, 0, 1);
    for (enum counter which = SENT; which <= RECEIVED; which++) {
        OK(fi_cntr_wait(port->counters[which], 3, -1));
        EQUAL(fi_cntr_read(port->counters[which]), 3);
        EQUAL(fi_cntr_readerr(port->counters[which]), 0);
    }
    EQUAL(fi_cntr_read(port->counters[WRITTEN]), 0);
}

CASE(a_counter_is_set_added_to_and_waited_for) {
    struct fid_cntr *counter = OPEN(.counters = true)->counters[SENT];
    OK(fi_cntr_set(counter, 40));
    OK(fi_cntr_add(counter, 2));
    OK(fi_cntr_seterr(counter, 5));
    OK(fi_cntr_adderr(counter, 2));
    EQUAL(fi_cntr_read(counter), 42);
    EQUAL(fi_cntr_readerr(counter), 7);
    OK(fi_cntr_wait(counter, 42, 0));
    EQUAL(fi_cntr_wait(counter, 43, 20), -FI_ETIMEDOUT);
}
