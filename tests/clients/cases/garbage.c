/* Bytes that are not plait's, sent to the ports of this process's own tcp rails. The endpoint
 * must go on serving its real peer. Needs rails without shm, and a network without a default
 * route, since a damaged packet may name any address. */
#include "../harness.h"

#include <sys/socket.h>

enum { MAX_LISTENERS = 64 };
struct listeners {
    struct sockaddr_in at[MAX_LISTENERS];
    size_t count;
};

static void require_a_closed_network(void) {
    FILE *routes = fopen("/proc/net/route", "r");
    CHECK(routes);
    for (char line[256], destination[16]; fgets(line, sizeof line, routes);)
        if (sscanf(line, "%*s %15s", destination) == 1 && strcmp(destination, "00000000") == 0)
            FAIL("this case runs only in a network namespace without a default route");
    fclose(routes);
}

static struct listeners own_listeners(void) {
    struct listeners found = {0};
    for (int fd = 0; fd < 1024 && found.count < MAX_LISTENERS; fd++) {
        int listens = 0;
        struct sockaddr_in address = {0};
        socklen_t size = sizeof listens, address_size = sizeof address;
        if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) == 0 && listens &&
            getsockname(fd, (struct sockaddr *)&address, &address_size) == 0 &&
            address.sin_family == AF_INET)
            found.at[found.count++] = address;
    }
    CHECK(found.count > 0);
    return found;
}

/* An endpoint of the rails' own provider, beside `rail`. Its messages reach plait's parser. */
static struct port *open_stranger(struct sockaddr_in rail) {
    const char *under_test = provider;
    provider = fi_version() < FI_VERSION(1, 18) ? "net" : "tcp";
    rail.sin_port = 0;
    struct port *stranger = OPEN_ALONE(.source = &rail);
    provider = under_test;
    return stranger;
}

static fi_addr_t insert_socket(struct port *stranger, struct sockaddr_in address) {
    struct name name = {0};
    memcpy(&name, &address, sizeof address);
    return insert(stranger, &name);
}

/* The rail may drop the connection, so the send may fail. */
static void send_packet(struct port *stranger, fi_addr_t to, const void *packet, size_t size) {
    POST(fi_send(stranger->ep, packet, size, NULL, to, NULL));
    next_done(stranger->tx);
}

CASE(connections_that_say_nothing_useful_are_harmless) {
    require_a_closed_network();
    struct port *port = OPEN(0);
    struct listeners rails = own_listeners();
    for (size_t i = 0; i < 3 * rails.count; i++) {
        int connection = socket(AF_INET, SOCK_STREAM, 0);
        OK(connect(connection, (struct sockaddr *)&rails.at[i / 3], sizeof rails.at[0]));
        size_t size = i % 3 * 700;
        EQUAL(send(connection, patterned(size, i), size, MSG_NOSIGNAL), size);
        progress();
        close(connection);
    }
    converse(port);
}

/* The tcp provider forgets such a socket, which would then stay open for ever. */
CASE(a_connection_that_says_nothing_ends_with_the_endpoint) {
    require_a_closed_network();
    struct port *port = OPEN_ALONE(0);
    struct sockaddr_in rail = own_listeners().at[0];
    int connection = socket(AF_INET, SOCK_STREAM, 0);
    OK(connect(connection, (struct sockaddr *)&rail, sizeof rail));
    progress_for(QUIET_MS);
    close_endpoint(port);
    struct timeval patience = {.tv_sec = 5};
    OK(setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience));
    char byte;
    EQUAL(recv(connection, &byte, 1, 0), 0);
    close(connection);
}

CASE(foreign_and_oversized_packets_are_refused) {
    require_a_closed_network();
    struct port *port = OPEN(0);
    converse(port);
    struct listeners rails = own_listeners();
    void *any = blank(MIB);
    POST(fi_trecv(port->ep, any, MIB, NULL, FI_ADDR_UNSPEC, 0, ~UINT64_C(0), any));
    struct port *stranger = open_stranger(rails.at[0]);
    fi_addr_t rail = insert_socket(stranger, rails.at[0]);
    for (size_t size = 0; size < 300; size++)
        send_packet(stranger, rail, patterned(size, size), size);
    EACH_SIZE(size) {
        send_packet(stranger, rail, patterned(size, size), size);
    }
    CHECK(stays_empty(port->rx));
    OK(fi_cancel(&port->ep->fid, any));
    FAILS(port->rx, any, FI_ECANCELED);
    barrier();
    converse(port);
}

/* Has a new endpoint send to `name`, altered so that `rail`'s port is the stranger's. */
static size_t capture_packet(struct port *stranger, struct name name, struct sockaddr_in rail,
                             uint8_t *packet, size_t room) {
    struct sockaddr_in decoy;
    memcpy(&decoy, &stranger->name, sizeof decoy);
    uint8_t contact[6];
    memcpy(contact, &rail.sin_addr, 4);
    memcpy(contact + 4, &rail.sin_port, 2);
    uint8_t *found = memmem(&name, sizeof name, contact, sizeof contact);
    CHECK(found);
    memcpy(found + 4, &decoy.sin_port, 2);
    POST(fi_recv(stranger->ep, packet, room, NULL, FI_ADDR_UNSPEC, packet));
    struct port *sender = OPEN_ALONE(0);
    /* The attempt is enough to make it introduce itself. */
    (void)fi_tinject(sender->ep, "", 0, insert(sender, &name), 77);
    return COMPLETES(stranger->rx, packet).len;
}

CASE(truncated_and_damaged_copies_of_a_real_packet_are_harmless) {
    require_a_closed_network();
    struct port *port = OPEN(0);
    converse(port);
    struct sockaddr_in first_rail = own_listeners().at[0];
    struct port *stranger = open_stranger(first_rail);
    uint8_t *packet = blank(64 * KIB);
    size_t size = capture_packet(stranger, port->name, first_rail, packet, 64 * KIB);
    fi_addr_t rail = insert_socket(stranger, first_rail);
    for (size_t at = 0; at < size; at++) {
        doing("byte %zu of %zu", at, size);
        send_packet(stranger, rail, packet, at);
        for (unsigned flip = 0x01; flip <= 0x80; flip <<= 7) {
            packet[at] ^= flip;
            send_packet(stranger, rail, packet, size);
            packet[at] ^= flip;
        }
    }
    CHECK(stays_empty(port->rx));
    barrier();
    converse(port);
}
