/* Peers that part and meet again: after a failure, and after one has removed the other. */
#include "../harness.h"

enum { RUN = 2 * COUNT(SIZES), STALE = 20, MEETING = 1000, LARGEST = 2 * MIB };

static size_t size_for(uint64_t tag) {
    return SIZES[tag % COUNT(SIZES)];
}

/* Takes whichever message is next, so that one that is doubled or out of turn shows. */
static struct fi_cq_err_entry receive_any(struct port *port) {
    static uint8_t buffer[LARGEST];
    POST(fi_trecv(port->ep, buffer, LARGEST, NULL, FI_ADDR_UNSPEC, 0, ~UINT64_C(0), buffer));
    struct fi_cq_err_entry entry = next_done(port->rx).entry;
    if (entry.err == 0)
        HOLDS(buffer, entry.len, entry.tag);
    return entry;
}

static void check_message(struct fi_cq_err_entry entry, uint64_t tag) {
    OK(-entry.err);
    EQUAL(entry.tag, tag);
    EQUAL(entry.len, size_for(tag));
}

static void send_tags(struct port *port, uint64_t first, uint64_t end) {
    for (uint64_t tag = first; tag < end; tag++)
        start_send(port, port->peer, size_for(tag), tag);
    drain(port->tx, end - first);
}

static void receive_tags(struct port *port, uint64_t first, uint64_t end) {
    for (uint64_t tag = first; tag < end; tag++)
        check_message(receive_any(port), tag);
}

static void pass_a_run(struct port *port, int sender, uint64_t first) {
    doing("rank %d sends from tag %d on", sender, (int)first);
    (rank == sender ? send_tags : receive_tags)(port, first, first + RUN);
}

static void nothing_more_comes(struct port *port) {
    barrier();
    progress_for(QUIET_MS);
    struct fi_msg_tagged any = {.addr = FI_ADDR_UNSPEC, .ignore = ~UINT64_C(0), .context = port};
    POST(fi_trecvmsg(port->ep, &any, FI_PEEK | FI_COMPLETION));
    FAILS(port->rx, port, FI_ENOMSG);
    barrier();
}

static void insert_again(struct port *port, const struct name *name) {
    OK(fi_av_remove(port->av, &port->peer, 1, 0));
    port->peer = insert(port, name);
}

/* Leaves small messages and the request for a large one on their way to the stopped peer. */
static void send_until_it_fails(struct port *port, uint64_t first) {
    doing("waiting for the stopped peer to fail");
    for (uint64_t tag = first; tag < first + STALE; tag++)
        POST(fi_tinject(port->ep, patterned(KIB, tag), KIB, port->peer, tag));
    void *large = start_send(port, port->peer, MIB, first + STALE);
    struct fi_cq_err_entry entry;
    do {
        entry = next_done(port->tx).entry;
        EQUAL(entry.err, FI_ETIMEDOUT);
    } while (entry.op_context != large);
    for (struct done done; poll_done(port->tx, &done);)
        EQUAL(done.entry.err, FI_ETIMEDOUT);
}

/* Of the failed meeting any first part may arrive, and the receive of its large message fail. */
static void receive_past_the_stale(struct port *port, uint64_t stale, uint64_t fresh) {
    struct fi_cq_err_entry entry = receive_any(port);
    for (uint64_t tag = stale; tag < stale + STALE && !entry.err && entry.tag == tag; tag++) {
        EQUAL(entry.len, KIB);
        entry = receive_any(port);
    }
    check_message(entry.err ? receive_any(port) : entry, fresh);
    receive_tags(port, fresh + 1, fresh + RUN);
}

/* Rank 1 never learns from its own calls that it was given up. */
static void fail_and_meet_again(bool before_it_wakes) {
    OK(setenv("FI_PLAIT_TIMEOUT", rank == 0 ? "1" : "180", 1));
    struct port *port = OPEN(0);
    OK(unsetenv("FI_PLAIT_TIMEOUT"));
    struct name theirs = swap_names(port);
    converse(port);
    for (uint64_t meeting = 1; meeting <= 2; meeting++) {
        uint64_t stale = meeting * MEETING, fresh = stale + MEETING / 2;
        freeze_rank_1();
        if (rank == 0)
            send_until_it_fails(port, stale);
        if (rank == 0 && before_it_wakes)
            insert_again(port, &theirs);
        thaw_rank_1();
        if (rank == 0 && !before_it_wakes) {
            doing("sending to the failed peer, which runs again");
            progress_for(3 * QUIET_MS);
            EQUAL(fi_tinject(port->ep, "", 0, port->peer, 0), -FI_ETIMEDOUT);
            insert_again(port, &theirs);
        }
        doing("meeting again after failure %d", (int)meeting);
        if (rank == 0)
            send_tags(port, fresh, fresh + RUN);
        else
            receive_past_the_stale(port, stale, fresh);
        pass_a_run(port, 1, fresh + RUN);
        nothing_more_comes(port);
    }
}

CASE(a_failed_peer_is_met_again_once_removed_and_inserted) {
    fail_and_meet_again(false);
}

CASE(a_failed_peer_may_be_inserted_again_before_it_wakes) {
    fail_and_meet_again(true);
}

CASE(a_removed_client_goes_on_sending_and_loses_nothing) {
    struct port *port = OPEN(0);
    struct name theirs = swap_names(port);
    converse(port);
    if (rank == 0) {
        /* The rest of the run is on its way during the removal. */
        receive_tags(port, 0, RUN / 2);
        OK(fi_av_remove(port->av, &port->peer, 1, 0));
        receive_tags(port, RUN / 2, RUN);
    } else {
        send_tags(port, 0, RUN);
    }
    barrier();
    pass_a_run(port, 1, 100);
    progress_for(5000);
    pass_a_run(port, 1, 200);
    if (rank == 0)
        port->peer = insert(port, &theirs);
    pass_a_run(port, 0, 300);
    nothing_more_comes(port);
}

NAMED_CASE(the_rings_of_a_removed_peer_are_unmapped_at_both_ends) {
    struct port *port = OPEN(0);
    struct name theirs = swap_names(port);
    size_t unmet = count_shared_mappings();
    barrier();
    converse(port);
    CHECK(count_shared_mappings() > unmet);
    barrier();
    if (rank == 0)
        OK(fi_av_remove(port->av, &port->peer, 1, 0));
    for (int64_t end = now_ms() + 20000; count_shared_mappings() > unmet && now_ms() < end;)
        progress_for(QUIET_MS);
    EQUAL(count_shared_mappings(), unmet);
    barrier();
    pass_a_run(port, 1, 0);
    if (rank == 0)
        port->peer = insert(port, &theirs);
    pass_a_run(port, 0, 100);
}
