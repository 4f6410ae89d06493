/* What the test provider's personalities do to a plain client; run with --provider cxi, efa or
 * "verbs;ofi_rxm" on two nodes. A case that is named as an order must abort. Some ask on stdout for
 * the wire to be cut or restored, and go on after a line of input. */
#include "../harness.h"

enum { SENDER, RECEIVER };
enum { CXI_EAGER = 18433, CXI_UNDELIVERABLE = 2, CXI_NO_ENDPOINT = 26, PID_BITS = 0x1ff };
#define CXI_MR_MODE (FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

static struct port *open_unregistered(void) {
    return OPEN(.mr_mode = CXI_MR_MODE);
}

static struct fi_info *list_nics(struct setup setup, uint32_t version) {
    setup.mr_mode |= CXI_MR_MODE;
    struct fi_info *hints = hints_for(setup), *list = NULL;
    OK(fi_getinfo(version, NULL, NULL, 0, hints, &list));
    fi_freeinfo(hints);
    return list;
}

static void ask_for(const char *change) {
    barrier();
    if (rank == SENDER) {
        printf("please %s\n", change);
        fflush(stdout);
        char line[16];
        CHECK(fgets(line, sizeof line, stdin));
    }
    barrier();
}

static void exchange(struct port *port, uint64_t tag) {
    if (rank == SENDER)
        send_message(port, port->peer, 8, tag);
    else
        receive_message(port, 8, tag);
    barrier();
}

static void send_fails(struct port *port, int err, int prov_errno) {
    if (rank == SENDER)
        EQUAL(FAILS(port->tx, start_send(port, port->peer, 8, 99), err).prov_errno, prov_errno);
}

static void close_receiver(struct port *port) {
    if (rank == RECEIVER)
        close_endpoint(port);
    barrier();
}

static bool stays_busy(struct port *port) {
    for (int64_t end = now_ms() + QUIET_MS; now_ms() < end; progress())
        if (fi_inject(port->ep, "", 1, port->peer) != -FI_EAGAIN)
            return false;
    return true;
}

static void insert_anew(struct port *port, const struct name *name) {
    OK(fi_av_remove(port->av, &port->peer, 1, 0));
    port->peer = insert(port, name);
}

/* Prints, for each NIC, the size of its key and what fi_domain gives. */
NAMED_CASE(open_every_domain) {
    struct fi_info *list = list_nics((struct setup){0}, API_VERSION);
    for (struct fi_info *info = list; info; info = info->next) {
        struct fid_fabric *fabric;
        struct fid_domain *domain;
        OK(fi_fabric(info->fabric_attr, &fabric, NULL));
        int verdict = fi_domain(fabric, info, &domain, NULL);
        printf("nic %s %s %zu %d\n", info->fabric_attr->prov_name, info->domain_attr->name,
               info->domain_attr->auth_key_size, verdict);
        OK(verdict ? 0 : fi_close(&domain->fid));
        OK(fi_close(&fabric->fid));
    }
    fi_freeinfo(list);
}

NAMED_CASE(cxi_pids_are_chosen_and_used_again) {
    struct port *first = OPEN_ALONE(.mr_mode = CXI_MR_MODE);
    struct name name = first->name;
    close_port(first);
    struct port *port = OPEN_ALONE(.mr_mode = CXI_MR_MODE);
    OK(memcmp(&name, &port->name, sizeof name));
    uint32_t *source = port->info->src_addr;
    const uint32_t taken = name.bytes[0], pids[] = {300, taken};
    for (size_t i = 0; i < COUNT(pids); i++) {
        struct fid_ep *ep;
        uint32_t address[2];
        *source = (*source & ~PID_BITS) | pids[i];
        OK(fi_endpoint(port->domain, port->info, &ep, NULL));
        OK(fi_ep_bind(ep, &port->av->fid, 0));
        OK(fi_ep_bind(ep, &port->tx->fid, FI_TRANSMIT | FI_RECV));
        EQUAL(fi_enable(ep), pids[i] == taken ? -FI_ENOSPC : 0);
        if (pids[i] != taken) {
            OK(fi_getname(&ep->fid, address, &(size_t){sizeof address}));
            EQUAL(address[0], *source);
        }
        OK(fi_close(&ep->fid));
    }
}

NAMED_CASE(cxi_completes_a_large_send_only_once_it_is_matched) {
    struct port *port = open_unregistered();
    if (rank == SENDER) {
        send_message(port, port->peer, CXI_EAGER, 1);
        void *large = start_send(port, port->peer, CXI_EAGER + 1, 2);
        EQUAL(fi_cancel(&port->ep->fid, large), -FI_ENOENT);
        OK(fi_av_remove(port->av, &port->peer, 1, 0));
        CHECK(stays_empty(port->tx));
        barrier();
        COMPLETES(port->tx, large);
    } else {
        barrier();
        receive_message(port, CXI_EAGER + 1, 2);
    }
}

NAMED_CASE(cxi_has_256_untagged_rendezvous) {
    enum { SIZE = CXI_EAGER + 1, IDS = 256 };
    struct port *port = open_unregistered();
    void *buffer = blank(SIZE);
    for (int i = 0; i < IDS && rank == SENDER; i++)
        POST(fi_send(port->ep, buffer, SIZE, NULL, port->peer, buffer));
    for (int i = 0; i < 100 && rank == SENDER; i++)
        EQUAL(fi_send(port->ep, buffer, SIZE, NULL, port->peer, buffer), -FI_EAGAIN);
    barrier();
    for (int i = 0; i < IDS && rank == RECEIVER; i++)
        POST(fi_recv(port->ep, buffer, SIZE, NULL, FI_ADDR_UNSPEC, buffer));
    drain(rank == SENDER ? port->tx : port->rx, IDS);
}

NAMED_CASE(cxi_waits_3_s_to_close_with_a_send_outstanding) {
    struct port *port = open_unregistered();
    if (rank == RECEIVER)
        return;
    start_send(port, port->peer, CXI_EAGER + 1, 1);
    int64_t began = now_ms();
    close_endpoint(port);
    CHECK(now_ms() - began >= 2990);
}

NAMED_CASE(cxi_tells_a_cut_from_a_missing_endpoint) {
    struct port *port = open_unregistered();
    exchange(port, 1);
    ask_for("cut");
    send_fails(port, FI_EHOSTUNREACH, CXI_UNDELIVERABLE);
    ask_for("restore");
    exchange(port, 2);
    close_receiver(port);
    send_fails(port, FI_EIO, CXI_NO_ENDPOINT);
    OK(strcmp(fi_cq_strerror(port->tx, CXI_NO_ENDPOINT, NULL, NULL, 0), "PTLTE_NOT_FOUND"));
}

/* With STRICT_TEARDOWN_MS long enough. A sender that polls on is left hanging; one that does not
 * tells of the drop only after the peer has gone, and aborts. */
static void send_to_a_closing_endpoint(bool polls_on) {
    struct port *port = open_unregistered();
    exchange(port, 1);
    if (rank == RECEIVER) {
        close_endpoint(port);
    } else {
        sleep_ms(300);
        start_send(port, port->peer, 8, 2);
        CHECK(!polls_on || (stays_empty(port->tx) && stays_empty(port->tx) && stays_busy(port)));
    }
    idle_barrier();
    CHECK(stays_empty(port->tx));
}

NAMED_CASE(cxi_never_completes_a_send_to_a_closing_endpoint) {
    send_to_a_closing_endpoint(true);
}

NAMED_CASE(cxi_send_to_a_closing_endpoint_and_poll_late) {
    send_to_a_closing_endpoint(false);
}

/* With little room in FI_CXI_OFLOW_BUF_SIZE. */
NAMED_CASE(cxi_close_during_flow_control) {
    struct port *port = open_unregistered();
    idle_barrier();
    if (rank == SENDER)
        send_message(port, port->peer, CXI_EAGER, 1);
    idle_barrier();
    progress();
    close_endpoint(port);
}

enum { EFA_NO_QUEUE_PAIR = 9, EFA_ALREADY_PROCESSED = 4104, EFA_UNRESPONSIVE = 4124 };

NAMED_CASE(efa_addresses_have_32_bytes_and_are_never_repeated) {
    struct port *first = OPEN_ALONE(0);
    struct name name = first->name;
    close_port(first);
    struct port *port = OPEN_ALONE(0);
    size_t size = 0;
    EQUAL(fi_getname(&port->ep->fid, NULL, &size), -FI_ETOOSMALL);
    EQUAL(size, 32);
    OK(memcmp(name.bytes, "\xfe\x80\0\0\0\0\0\0", 8));
    OK(memcmp(name.bytes, port->name.bytes, 20));
    CHECK(memcmp(name.bytes + 20, port->name.bytes + 20, 4) != 0);
    const uint8_t *other_nic = port->info->next->src_addr;
    int differing = 0;
    for (int i = 0; i < 16; i++)
        differing += name.bytes[i] != other_nic[i];
    CHECK(differing >= 4);
}

NAMED_CASE(efa_has_a_descriptor_only_without_its_shm) {
    struct fid_cq *cq;
    struct fi_cq_attr attr = {.wait_obj = FI_WAIT_FD};
    EQUAL(fi_cq_open(OPEN_ALONE(0)->domain, &attr, &cq, NULL), -FI_ENOSYS);
    OPEN_ALONE(.caps = FI_REMOTE_COMM, .wait = FI_WAIT_FD);
}

/* Also how to abort in an endpoint's opening, or at a stray error. */
NAMED_CASE(exchange_a_message) {
    exchange(open_unregistered(), 1);
}

NAMED_CASE(efa_delivers_nothing_after_a_failed_send_until_both_ends_forget) {
    struct port *port = open_unregistered();
    struct name theirs = swap_names(port);
    exchange(port, 1);
    ask_for("cut");
    send_fails(port, FI_ECONNABORTED, EFA_UNRESPONSIVE);
    if (rank == RECEIVER)
        progress_for(3500);
    ask_for("restore");
    if (rank == SENDER)
        send_message(port, port->peer, 8, 2);
    else
        start_receive(port, 8, 2);
    barrier();
    CHECK(stays_empty(port->rx));
    insert_anew(port, &theirs);
    barrier();
    exchange(port, 3);
    close_receiver(port);
    send_fails(port, FI_ENOTCONN, EFA_NO_QUEUE_PAIR);
}

/* The sender's ids start anew, and the receiver takes the next messages for old ones. */
static struct fid_eq *repeat_ids(size_t queue_size, int count) {
    struct port *owner = OPEN_ALONE(0);
    struct fid_eq *eq = NULL;
    if (queue_size) {
        OK(fi_eq_open(owner->fabric, &(struct fi_eq_attr){.size = queue_size}, &eq, NULL));
        OK(fi_domain_bind(owner->domain, &eq->fid, 0));
    }
    struct port *port = OPEN(.domain_of = owner);
    struct name theirs = swap_names(port);
    for (int i = 0; i < count; i++)
        exchange(port, 1);
    if (rank == SENDER)
        insert_anew(port, &theirs);
    for (int i = 0; i < count && rank == SENDER; i++)
        send_message(port, port->peer, 8, 2);
    barrier();
    progress();
    return eq;
}

NAMED_CASE(efa_tells_its_event_queue_of_a_repeated_id) {
    struct fid_eq *eq = repeat_ids(2, 2);
    struct fi_eq_err_entry entry = {0};
    for (int i = 0; i < 2 && rank == RECEIVER; i++) {
        EQUAL(fi_eq_read(eq, &(uint32_t){0}, &entry, sizeof entry, 0), -FI_EAVAIL);
        EQUAL(fi_eq_readerr(eq, &entry, 0), sizeof entry);
        EQUAL(entry.prov_errno, EFA_ALREADY_PROCESSED);
    }
    EQUAL(fi_eq_read(eq, &(uint32_t){0}, &entry, sizeof entry, 0), -FI_EAGAIN);
    close_ports();
    OK(fi_close(&eq->fid));
}

NAMED_CASE(efa_repeat_an_id_without_an_event_queue) {
    repeat_ids(0, 1);
}

NAMED_CASE(efa_overfill_the_event_queue) {
    repeat_ids(2, 3);
}

/* Registers or posts a range, a part of it, the next range, and one across both. */
static void use_four_ranges(int mr_mode) {
    enum { SIZE = 64 * KIB };
    const size_t starts[] = {0, 8, SIZE, SIZE / 2}, lengths[] = {SIZE, SIZE / 2, SIZE, SIZE};
    struct port *port = OPEN_ALONE(.mr_mode = CXI_MR_MODE | mr_mode);
    char *memory = blank(2 * SIZE);
    for (size_t i = 0; i < COUNT(starts); i++) {
        char *start = memory + starts[i];
        struct fid_mr *mr;
        if (port->info->domain_attr->mr_mode & FI_MR_LOCAL) {
            OK(fi_mr_reg(port->domain, start, lengths[i], FI_RECV, 0, 0, 0, &mr, NULL));
            OK(fi_close(&mr->fid));
        } else {
            POST(fi_recv(port->ep, start, lengths[i], NULL, FI_ADDR_UNSPEC, start));
        }
    }
}

NAMED_CASE(use_four_ranges_and_offer_to_register) {
    use_four_ranges(FI_MR_LOCAL);
}

NAMED_CASE(use_four_ranges_and_leave_them_to_the_provider) {
    use_four_ranges(0);
}

enum { VERBS_FLUSHED = 5, VERBS_RETRIES_EXCEEDED = 12 };

NAMED_CASE(verbs_before_1_19_stays_in_error_until_it_is_reset) {
    struct port *port = open_unregistered();
    struct name theirs = swap_names(port);
    exchange(port, 1);
    ask_for("cut");
    send_fails(port, FI_EIO, VERBS_RETRIES_EXCEEDED);
    ask_for("restore");
    if (fi_version() < FI_VERSION(1, 19)) {
        send_fails(port, FI_ECANCELED, VERBS_FLUSHED);
        insert_anew(port, &theirs);
        barrier();
        if (!getenv("FI_AV_REMOVE_CLEANUP")) {
            send_fails(port, FI_ECANCELED, VERBS_FLUSHED);
            return;
        }
    }
    exchange(port, 2);
}

NAMED_CASE(verbs_hides_that_a_peer_has_gone) {
    struct port *port = open_unregistered();
    exchange(port, 1);
    close_receiver(port);
    CHECK(stays_empty(port->tx));
    CHECK(rank == RECEIVER || (stays_busy(port) && stays_empty(port->tx)));
}

NAMED_CASE(send_16_kib_and_a_byte_more) {
    struct port *port = open_unregistered();
    for (size_t size = 16 * KIB; size <= 16 * KIB + 1; size++) {
        if (rank == SENDER)
            send_message(port, port->peer, size, 1);
        else
            receive_message(port, size, 1);
    }
}
