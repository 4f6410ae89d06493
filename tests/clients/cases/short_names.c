/* A program that has only 56 bytes for an address, as aws-ofi-nccl has. */
#include "../harness.h"

enum { ROOM = 56 };

struct short_name {
    uint8_t bytes[ROOM];
};

static struct short_name short_name_of(const struct port *port) {
    struct short_name *name = blank(ROOM + MARGIN);
    size_t length = ROOM;
    OK(fi_getname(&port->ep->fid, name, &length));
    EQUAL(length, ROOM);
    UNTOUCHED(name + 1, MARGIN);
    return *name;
}

static struct short_name swap_short_names(const struct port *port) {
    struct short_name mine = short_name_of(port), theirs;
    swap(&mine, &theirs, sizeof mine);
    return theirs;
}

CASE(a_short_name_leads_to_its_endpoint) {
    struct port *port = OPEN_ALONE(.caps = FI_SOURCE);
    struct short_name theirs = swap_short_names(port), found;
    EQUAL(fi_av_insert(port->av, &theirs, 1, &port->peer, 0, NULL), 1);
    converse(port);
    send_message(port, port->peer, 8, 1);
    EQUAL(receive_message(port, 8, 1), port->peer);
    size_t length = sizeof found;
    OK(fi_av_lookup(port->av, port->peer, &found, &length));
    EQUAL(length, ROOM);
    OK(memcmp(&found, &theirs, ROOM));
}

CASE(both_forms_of_a_name_are_one_peer) {
    struct port *port = OPEN(0);
    struct short_name theirs = swap_short_names(port);
    fi_addr_t again;
    EQUAL(fi_av_insert(port->av, &theirs, 1, &again, 0, NULL), 1);
    EQUAL(again, port->peer);
    converse(port);
}

CASE(many_short_names_go_in_at_once_even_behind_a_bad_one) {
    struct port *port = OPEN_ALONE(0);
    struct short_name names[] = {{{0}}, short_name_of(port), swap_short_names(port)};
    fi_addr_t addresses[3];
    EQUAL(fi_av_insert(port->av, names, 3, addresses, 0, NULL), 2);
    EQUAL(addresses[0], FI_ADDR_NOTAVAIL);
    EQUAL(fi_av_insert(port->av, names + 1, 2, addresses, 0, NULL), 2);
    EQUAL(addresses[1], addresses[2]);
    port->peer = addresses[1];
    converse(port);
}

CASE(many_long_names_still_go_in_at_once) {
    struct port *port = OPEN_ALONE(0);
    struct name names[] = {{{0}}, port->name, swap_names(port)};
    fi_addr_t addresses[3];
    EQUAL(fi_av_insert(port->av, names, 3, addresses, 0, NULL), 2);
    doing("after a short name was given out");
    short_name_of(port);
    EQUAL(fi_av_insert(port->av, names + 1, 2, addresses, 0, NULL), 2);
    EQUAL(addresses[1], addresses[2]);
    port->peer = addresses[1];
    converse(port);
}

NAMED_CASE(a_stream_follows_a_first_contact_by_short_names) {
    struct port *port = OPEN_ALONE(0);
    struct short_name theirs = swap_short_names(port);
    EQUAL(fi_av_insert(port->av, &theirs, 1, &port->peer, 0, NULL), 1);
    for (int round = 0; round < 50; round++)
        converse(port);
}
