/* The NICs that a node shows: one for each rail of the bed (10.1.RAIL.HOST), or one on loopback if
 * it has none. STRICT_NICS sets another number, and they then take the interfaces in turn.
 * A NIC's id holds all that is needed to reach it, so that no address needs a directory. */
#include "strict.h"

#include <ifaddrs.h>

enum { BED_NETWORK = 0x0a01, LOOPBACK_RAIL = 127, FIRST_PORT = 10000 };

size_t list_nics(struct nic nics[MAX_NICS]) {
    size_t interfaces = 0;
    struct ifaddrs *all = NULL;
    RULE(getifaddrs(&all) == 0, "the kernel lists its interfaces");
    for (struct ifaddrs *it = all; it && interfaces < MAX_NICS; it = it->ifa_next) {
        const struct sockaddr_in *address = (struct sockaddr_in *)it->ifa_addr;
        if (!address || address->sin_family != AF_INET || !(it->ifa_flags & IFF_RUNNING) ||
            ntohl(address->sin_addr.s_addr) >> 16 != BED_NETWORK)
            continue;
        nics[interfaces].ip = address->sin_addr;
        snprintf(nics[interfaces++].interface, IF_NAMESIZE, "%s", it->ifa_name);
    }
    freeifaddrs(all);
    if (!interfaces)
        nics[interfaces++] = (struct nic){0, "lo", {htonl(INADDR_LOOPBACK)}};
    size_t count = (size_t)setting("STRICT_NICS", (long)interfaces);
    RULE(count <= MAX_NICS, "STRICT_NICS is at most 32");
    for (size_t i = 0; i < count; i++) {
        nics[i] = nics[i % interfaces];
        nics[i].index = (unsigned)i;
    }
    return count;
}

uint32_t id_of_nic(const struct nic *nic) {
    uint32_t ip = ntohl(nic->ip.s_addr);
    uint32_t place = ip == INADDR_LOOPBACK ? LOOPBACK_RAIL << 8 : ip & 0x7fff;
    return place * MAX_NICS + nic->index;
}

struct location locate_numbered(uint32_t nic_id, unsigned number) {
    uint32_t place = nic_id / MAX_NICS;
    uint32_t ip = place >> 8 == LOOPBACK_RAIL ? INADDR_LOOPBACK : BED_NETWORK << 16 | place;
    return (struct location){{htonl(ip)}, FIRST_PORT + nic_id % MAX_NICS * NUMBERS + number, 0};
}

unsigned number_at(struct location location) {
    return (location.port - FIRST_PORT) % NUMBERS;
}

struct sockaddr_in socket_address(struct location location) {
    return (struct sockaddr_in){AF_INET, htons((uint16_t)location.port), location.ip, {0}};
}
