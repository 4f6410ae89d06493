/* Endpoint names and address vectors, as fi_av(3) and fi_cm(3) describe them. */
#include "../harness.h"

CASE(every_type_of_vector_carries_messages) {
    const enum fi_av_type types[] = {FI_AV_TABLE, FI_AV_MAP, FI_AV_UNSPEC};
    for (size_t i = 0; i < COUNT(types); i++) {
        struct port *port = OPEN(.av_type = types[i]);
        CHECK(types[i] != FI_AV_TABLE || (port->addresses[0] == 0 && port->addresses[1] == 1));
        converse(port);
    }
}

CASE(a_table_numbers_addresses_in_the_order_inserted) {
    struct port *port = OPEN_ALONE(.av_type = FI_AV_TABLE);
    struct name names[] = {port->name, swap_names(port)};
    EQUAL(fi_av_insert(port->av, names, 2, NULL, 0, NULL), 2);
    port->peer = 1;
    converse(port);
}

CASE(a_short_buffer_learns_the_size_of_a_name) {
    struct port *port = OPEN(0);
    uint8_t *buffer = blank(NAME_SIZE);
    size_t length = 0;
    EQUAL(fi_getname(&port->ep->fid, NULL, &length), -FI_ETOOSMALL);
    CHECK(length > 4 && length <= NAME_SIZE);
    size_t short_length = 4;
    EQUAL(fi_getname(&port->ep->fid, buffer, &short_length), -FI_ETOOSMALL);
    EQUAL(short_length, length);
    UNTOUCHED(buffer + 4, NAME_SIZE - 4);
}

CASE(lookup_gives_back_what_was_inserted) {
    struct port *port = OPEN(0);
    struct name theirs = swap_names(port), found = {0};
    size_t length = sizeof found, short_length = 4;
    OK(fi_av_lookup(port->av, port->peer, &found, &length));
    OK(memcmp(&found, &theirs, sizeof found));
    uint8_t *start = blank(NAME_SIZE);
    (void)fi_av_lookup(port->av, port->peer, start, &short_length);
    EQUAL(short_length, length);
    OK(memcmp(start, &theirs, 4));
    UNTOUCHED(start + 4, NAME_SIZE - 4);
    CHECK(fi_av_lookup(port->av, 12345, &found, &length) < 0);
}

CASE(straddr_tells_endpoints_apart_and_respects_its_buffer) {
    struct port *port = OPEN(0);
    struct name theirs = swap_names(port);
    char mine_as_text[1024], theirs_as_text[1024], *cut = blank(MARGIN);
    size_t length = sizeof mine_as_text, other_length = sizeof theirs_as_text, cut_length = 5;
    CHECK(fi_av_straddr(port->av, &port->name, mine_as_text, &length) == mine_as_text);
    EQUAL(length, strlen(mine_as_text) + 1);
    fi_av_straddr(port->av, &theirs, theirs_as_text, &other_length);
    CHECK(strcmp(mine_as_text, theirs_as_text) != 0);
    fi_av_straddr(port->av, &port->name, cut, &cut_length);
    EQUAL(cut_length, length);
    EQUAL(strnlen(cut, 5), 4);
    UNTOUCHED(cut + 5, MARGIN - 5);
}

CASE(a_removed_peer_can_be_inserted_again) {
    struct port *port = OPEN(.caps = FI_SOURCE, .av_type = FI_AV_TABLE);
    struct name theirs = swap_names(port);
    for (int round = 0; round < 4; round++) {
        converse(port);
        /* One side alone forgets the other, then both do. */
        if (round >= 2 || round == rank) {
            fi_addr_t old = port->peer;
            OK(fi_av_remove(port->av, &port->peer, 1, 0));
            CHECK(fi_tinject(port->ep, "", 0, old, 1) < 0);
            port->peer = insert(port, &theirs);
            EQUAL(port->peer, old);
        }
        barrier();
        send_message(port, port->peer, 8, 1);
        EQUAL(receive_message(port, 8, 1), port->peer);
    }
}

CASE(a_reused_index_leads_to_the_new_peer) {
    struct port *first = OPEN(.av_type = FI_AV_TABLE);
    converse(first);
    struct port *second = OPEN_ALONE(0);
    struct name theirs = swap_names(second);
    OK(fi_av_remove(first->av, &first->peer, 1, 0));
    EQUAL(insert(first, &theirs), first->peer);
    void *at_the_old_peer = start_receive(first, 8, 1);
    send_message(first, first->peer, 8, 1);
    receive_message(second, 8, 1);
    UNTOUCHED(at_the_old_peer, 8);
}

CASE(a_message_may_come_from_a_peer_not_yet_inserted) {
    struct port *port = OPEN_ALONE(.caps = FI_SOURCE | FI_DIRECTED_RECV);
    struct name theirs = swap_names(port);
    if (rank == 0) {
        port->peer = insert(port, &theirs);
        void *waiting = start_send(port, port->peer, 8, 3);
        COMPLETES(port->tx, waiting);
        send_message(port, port->peer, 8, 1);
        send_message(port, port->peer, MIB, 2);
    } else {
        EQUAL(receive_message(port, 8, 1), FI_ADDR_NOTAVAIL);
        EQUAL(receive_message(port, MIB, 2), FI_ADDR_NOTAVAIL);
        port->peer = insert(port, &theirs);
        void *buffer = blank(8);
        POST(fi_trecv(port->ep, buffer, 8, NULL, port->peer, 3, 0, buffer));
        struct done done = next_done(port->rx);
        OK(-done.entry.err);
        EQUAL(done.source, port->peer);
        HOLDS(buffer, 8, 3);
    }
    converse(port);
}

static bool is_refused(struct port *port, const struct name *name) {
    fi_addr_t address = 0;
    int inserted = fi_av_insert(port->av, name, 1, &address, 0, NULL);
    CHECK(inserted != 0 || address == FI_ADDR_NOTAVAIL);
    if (inserted == 1)
        OK(fi_av_remove(port->av, &address, 1, 0));
    return inserted <= 0;
}

CASE(foreign_addresses_are_refused) {
    struct port *port = OPEN(0);
    struct name name = {0};
    CHECK(is_refused(port, &name));
    struct sockaddr_in socket_address = {AF_INET, htons(4000), {htonl(INADDR_LOOPBACK)}, {0}};
    memcpy(&name, &socket_address, sizeof socket_address);
    CHECK(is_refused(port, &name));
    memset(&name, 0xff, sizeof name);
    CHECK(is_refused(port, &name));
    for (uint64_t seed = 0; seed < 100; seed++)
        CHECK(is_refused(port, patterned(sizeof name, seed)));
    converse(port);
}

/* Nothing is sent to these addresses. The first byte says which format and version follow. */
CASE(a_damaged_address_is_refused_or_harmless) {
    struct port *port = OPEN(0);
    struct name whole = OPEN_ALONE(0)->name;
    for (size_t bit = 0; bit < 8 * sizeof whole; bit++) {
        doing("bit %zu", bit);
        struct name damaged = whole;
        damaged.bytes[bit / 8] ^= 1 << bit % 8;
        CHECK(is_refused(port, &damaged) || bit >= 8);
        char text[512];
        size_t length = sizeof text;
        fi_av_straddr(port->av, &damaged, text, &length);
    }
    converse(port);
}

CASE(one_bad_address_does_not_spoil_its_neighbours) {
    struct port *port = OPEN_ALONE(0);
    struct name names[] = {port->name, {{0}}, swap_names(port)};
    fi_addr_t addresses[3];
    int errors[3] = {-1, 0, -1};
    EQUAL(fi_av_insert(port->av, names, 3, addresses, FI_SYNC_ERR, errors), 2);
    EQUAL(addresses[1], FI_ADDR_NOTAVAIL);
    CHECK(errors[0] == 0 && errors[1] != 0 && errors[2] == 0);
    port->peer = addresses[2];
    converse(port);
}
