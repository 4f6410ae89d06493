/* The life of endpoints and domains: several at once, and closing them at awkward moments. */
#include "../harness.h"

CASE(endpoints_of_one_domain_keep_their_messages_apart) {
    struct port *first = OPEN(0), *second = OPEN(.domain_of = first);
    void *elsewhere = start_receive(first, 8, 1);
    send_message(second, second->peer, 8, 1);
    receive_message(second, 8, 1);
    converse(first);
    UNTOUCHED(elsewhere, 8);
    close_port(second);
    converse(first);
}

CASE(endpoints_share_a_vector_and_queues) {
    struct port *first = OPEN(.caps = FI_SOURCE);
    struct port *second = OPEN(.caps = FI_SOURCE, .domain_of = first, .queues_of = first);
    converse(second);
    send_message(first, second->peer, 8, 1);
    EQUAL(receive_message(second, 8, 1), first->peer);
    barrier();
    close_port(second);
    converse(first);
}

CASE(domains_of_one_process_talk_to_each_other) {
    struct port *first = OPEN(0), *second = OPEN(0);
    void *sent = start_send(first, insert(first, &second->name), MIB, 1);
    receive_message(second, MIB, 1);
    COMPLETES(first->tx, sent);
    converse(first);
    close_port(first);
    converse(second);
}

CASE(an_object_in_use_refuses_to_close) {
    struct port *port = OPEN(.counters = true);
    EQUAL(fi_close(&port->rx->fid), -FI_EBUSY);
    EQUAL(fi_close(&port->av->fid), -FI_EBUSY);
    EQUAL(fi_close(&port->counters[SENT]->fid), -FI_EBUSY);
    EQUAL(fi_close(&port->domain->fid), -FI_EBUSY);
    EQUAL(fi_close(&port->fabric->fid), -FI_EBUSY);
    converse(port);
}

CASE(an_endpoint_works_only_once_bound_and_enabled) {
    struct port *port = OPEN(0);
    struct fid_ep *ep;
    OK(fi_endpoint(port->domain, port->info, &ep, NULL));
    CHECK(fi_enable(ep) < 0);
    OK(fi_ep_bind(ep, &port->tx->fid, FI_TRANSMIT | FI_RECV));
    EQUAL(fi_enable(ep), -FI_ENOAV);
    OK(fi_ep_bind(ep, &port->av->fid, 0));
    EQUAL(fi_tinject(ep, "", 0, port->peer, 1), -FI_EOPBADSTATE);
    OK(fi_close(&ep->fid));
}

CASE(calls_that_are_not_offered_say_so) {
    struct port *port = OPEN(0);
    struct fid_ep *ep;
    struct fid_pep *passive;
    struct fid_stx *shared;
    struct fid_poll *poll_set;
    struct fid_wait *wait_set;
    EQUAL(fi_scalable_ep(port->domain, port->info, &ep, NULL), -FI_ENOSYS);
    EQUAL(fi_passive_ep(port->fabric, port->info, &passive, NULL), -FI_ENOSYS);
    EQUAL(fi_stx_context(port->domain, port->info->tx_attr, &shared, NULL), -FI_ENOSYS);
    EQUAL(fi_srx_context(port->domain, port->info->rx_attr, &ep, NULL), -FI_ENOSYS);
    EQUAL(fi_poll_open(port->domain, &(struct fi_poll_attr){0}, &poll_set), -FI_ENOSYS);
    EQUAL(fi_wait_open(port->fabric, &(struct fi_wait_attr){0}, &wait_set), -FI_ENOSYS);
    EQUAL(fi_connect(port->ep, &port->name, NULL, 0), -FI_ENOSYS);
    EQUAL(fi_shutdown(port->ep, 0), -FI_ENOSYS);
    size_t value = 0, length = sizeof value;
    EQUAL(fi_getopt(&port->ep->fid, FI_OPT_ENDPOINT, 9999, &value, &length), -FI_ENOPROTOOPT);
}

/* The sender closes before the receiver posts anything, and before any earlier contact. */
CASE(what_was_reported_sent_arrives_after_the_close) {
    enum { MESSAGES = 100 };
    struct port *port = OPEN(0);
    if (rank == 0) {
        for (uint64_t tag = 0; tag < MESSAGES; tag += 2) {
            send_message(port, port->peer, 4 * KIB, tag);
            POST(fi_tinject(port->ep, patterned(8, tag + 1), 8, port->peer, tag + 1));
        }
        close_port(port);
    }
    idle_barrier();
    for (uint64_t tag = 0; rank == 1 && tag < MESSAGES; tag++)
        receive_message(port, tag % 2 ? 8 : 4 * KIB, tag);
}

/* Leaves posted receives, unexpected messages and half-moved large messages behind. */
static void close_in_mid_flight(int polls) {
    enum { LARGE = 4 };
    struct port *port = OPEN(.wait = FI_WAIT_FD, .counters = true);
    converse(port);
    void *buffers[LARGE];
    start_receive(port, 8, 100);
    for (uint64_t tag = 0; tag < LARGE; tag++)
        buffers[tag] = start_receive(port, 2 * MIB, tag);
    barrier();
    start_send(port, port->peer, 8, 101);
    start_send(port, port->peer, MIB, 102);
    for (uint64_t tag = 0; tag < LARGE; tag++)
        start_send(port, port->peer, 2 * MIB, tag);
    /* A send to a peer that has closed may be refused. */
    idle_barrier();
    for (int i = 0; i < polls * (rank + 1); i++)
        progress();
    close_port(port);
    for (size_t i = 0; i < LARGE; i++)
        memset(buffers[i], BLANK, 2 * MIB);
    idle_barrier();
    for (size_t i = 0; i < LARGE; i++)
        UNTOUCHED(buffers[i], 2 * MIB);
}

CASE(closing_with_work_in_flight_leaves_nothing_behind) {
    /* libfabric keeps a few things from its first use until the process ends. */
    struct fi_info *hints = hints_for((struct setup){0}), *info;
    OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
    fi_freeinfo(info);
    fi_freeinfo(hints);
    size_t threads = count_paths("/proc/self/task/*"), descriptors = count_paths("/proc/self/fd/*");
    size_t files = count_paths("/dev/shm/*"), mappings = count_shared_mappings();
    for (int polls = 0; polls < 30; polls = polls * 4 + 1) {
        doing("closing after %d polls", polls);
        close_in_mid_flight(polls);
    }
    /* A thread that has been joined may stay listed for a moment. */
    for (int tries = 0; tries < 1000 && count_paths("/proc/self/task/*") > threads; tries++)
        sleep_ms(1);
    EQUAL(count_paths("/proc/self/task/*"), threads);
    EQUAL(count_paths("/proc/self/fd/*"), descriptors);
    EQUAL(count_paths("/dev/shm/*"), files);
    EQUAL(count_shared_mappings(), mappings);
}
