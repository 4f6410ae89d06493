/* Opens and closes an endpoint with its fabric, domain, address vector, queues and counters,
 * and reads its completions. Ports left open are closed when the case ends. */
#include "harness.h"

#include <sched.h>

const char *auth_key;
static struct port *open_ports[16];

struct fi_info *hints_for(struct setup setup) {
    struct fi_info *hints = fi_allocinfo();
    CHECK(hints);
    hints->caps = FI_MSG | FI_TAGGED | setup.caps;
    hints->mode = setup.mode;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS | setup.order;
    hints->tx_attr->op_flags = setup.op_flags;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    hints->domain_attr->av_type = setup.av_type;
    hints->domain_attr->mr_mode = setup.mr_mode;
    hints->fabric_attr->prov_name = strdup(provider);
    if (setup.source) {
        hints->addr_format = FI_SOCKADDR_IN;
        hints->src_addrlen = sizeof *setup.source;
        hints->src_addr = malloc(hints->src_addrlen);
        CHECK(hints->src_addr);
        memcpy(hints->src_addr, setup.source, hints->src_addrlen);
    }
    if (auth_key) {
        hints->domain_attr->auth_key = (uint8_t *)strdup(auth_key);
        hints->domain_attr->auth_key_size = strlen(auth_key);
    }
    return hints;
}

static void open_queues(struct port *port) {
    struct setup *setup = &port->setup;
    struct fi_av_attr av = {.type = setup->av_type};
    struct fi_cq_attr cq = {.size = setup->cq_size,
                            .format = setup->format ? setup->format : FI_CQ_FORMAT_TAGGED,
                            .wait_obj = setup->wait};
    OK(fi_av_open(port->domain, &av, &port->av, NULL));
    OK(fi_cq_open(port->domain, &cq, &port->tx, NULL));
    OK(fi_cq_open(port->domain, &cq, &port->rx, NULL));
}

static void bind_counters(struct port *port) {
    static const uint64_t events[COUNTERS] = {FI_SEND,  FI_RECV,        FI_READ,
                                              FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE};
    struct fi_cntr_attr attr = {.events = FI_CNTR_EVENTS_COMP, .wait_obj = FI_WAIT_UNSPEC};
    int count = port->setup.caps & FI_RMA ? COUNTERS : REMOTE_READ;
    for (int i = 0; i < count; i++) {
        if (port->setup.queues_of)
            port->counters[i] = port->setup.queues_of->counters[i];
        else
            OK(fi_cntr_open(port->domain, &attr, &port->counters[i], NULL));
        OK(fi_ep_bind(port->ep, &port->counters[i]->fid, events[i]));
    }
}

static void remember(struct port *port) {
    size_t slot = 0;
    while (open_ports[slot])
        CHECK(++slot < COUNT(open_ports));
    open_ports[slot] = port;
}

struct port *open_alone(struct setup setup) {
    struct port *port = calloc(1, sizeof *port);
    CHECK(port);
    port->setup = setup;
    struct fi_info *hints = hints_for(setup);
    OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &port->info));
    fi_freeinfo(hints);
    if (setup.domain_of) {
        port->fabric = setup.domain_of->fabric;
        port->domain = setup.domain_of->domain;
    } else {
        OK(fi_fabric(port->info->fabric_attr, &port->fabric, NULL));
        OK(fi_domain(port->fabric, port->info, &port->domain, NULL));
    }
    if (setup.queues_of) {
        port->av = setup.queues_of->av;
        port->tx = setup.queues_of->tx;
        port->rx = setup.queues_of->rx;
    } else {
        open_queues(port);
    }
    OK(fi_endpoint(port->domain, port->info, &port->ep, NULL));
    OK(fi_ep_bind(port->ep, &port->av->fid, 0));
    OK(fi_ep_bind(port->ep, &port->tx->fid, FI_TRANSMIT | setup.bind_flags));
    OK(fi_ep_bind(port->ep, &port->rx->fid, FI_RECV | setup.bind_flags));
    if (setup.counters)
        bind_counters(port);
    OK(fi_enable(port->ep));
    size_t length = sizeof port->name;
    OK(fi_getname(&port->ep->fid, &port->name, &length));
    remember(port);
    return port;
}

fi_addr_t insert(struct port *port, const struct name *name) {
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    EQUAL(fi_av_insert(port->av, name, 1, &address, 0, NULL), 1);
    CHECK(address != FI_ADDR_NOTAVAIL);
    return address;
}

struct name swap_names(const struct port *port) {
    struct name theirs;
    swap(&port->name, &theirs, sizeof theirs);
    return theirs;
}

struct port *open_together(struct setup setup) {
    struct port *port = open_alone(setup);
    for (int other = 0; other < ranks; other++)
        if (other != rank)
            tell(other, &port->name, sizeof port->name);
    for (int other = 0; other < ranks; other++) {
        struct name name = port->name;
        if (other != rank)
            hear(other, &name, sizeof name);
        port->addresses[other] = insert(port, &name);
    }
    port->self = port->addresses[rank];
    port->peer = port->addresses[rank == 0 ? 1 : 0];
    barrier();
    return port;
}

void close_endpoint(struct port *port) {
    if (port->ep)
        OK(fi_close(&port->ep->fid));
    port->ep = NULL;
}

void close_port(struct port *port) {
    for (size_t slot = 0; slot < COUNT(open_ports); slot++)
        if (open_ports[slot] == port)
            open_ports[slot] = NULL;
    close_endpoint(port);
    if (!port->setup.queues_of) {
        for (int i = 0; i < COUNTERS; i++)
            if (port->counters[i])
                OK(fi_close(&port->counters[i]->fid));
        OK(fi_close(&port->tx->fid));
        OK(fi_close(&port->rx->fid));
        OK(fi_close(&port->av->fid));
    }
    if (!port->setup.domain_of) {
        OK(fi_close(&port->domain->fid));
        OK(fi_close(&port->fabric->fid));
    }
    fi_freeinfo(port->info);
    free(port);
}

void close_ports(void) {
    for (size_t slot = COUNT(open_ports); slot-- > 0;)
        if (open_ports[slot])
            close_port(open_ports[slot]);
}

void progress(void) {
    for (size_t slot = 0; slot < COUNT(open_ports); slot++)
        if (open_ports[slot])
            (void)fi_cq_read(open_ports[slot]->tx, NULL, 0);
    sched_yield();
}

void progress_for(int milliseconds) {
    for (int64_t end = now_ms() + milliseconds; now_ms() < end; sleep_ms(1))
        progress();
}

bool poll_done(struct fid_cq *cq, struct done *done) {
    /* An error entry begins with the fields of a tagged entry. */
    *done = (struct done){.source = FI_ADDR_NOTAVAIL};
    ssize_t count = fi_cq_readfrom(cq, &done->entry, 1, &done->source);
    if (count == -FI_EAVAIL) {
        count = fi_cq_readerr(cq, &done->entry, 0);
        CHECK(count != 1 || done->entry.err > 0);
    }
    if (count != -FI_EAGAIN)
        EQUAL(count, 1);
    return count == 1;
}

struct done next_done(struct fid_cq *cq) {
    struct done done;
    while (!poll_done(cq, &done))
        progress();
    return done;
}

struct fi_cq_err_entry expect_at(const char *file, int line, struct fid_cq *cq, const void *context,
                                 int err) {
    struct fi_cq_err_entry entry = next_done(cq).entry;
    equal_at(file, line, "the entry's error", -entry.err, -err);
    equal_at(file, line, "the entry's context", (intptr_t)entry.op_context, (intptr_t)context);
    return entry;
}

void drain(struct fid_cq *cq, size_t count) {
    while (count-- > 0)
        OK(-next_done(cq).entry.err);
}

bool stays_empty(struct fid_cq *cq) {
    struct done done;
    for (int64_t end = now_ms() + QUIET_MS; now_ms() < end; sleep_ms(1))
        if (poll_done(cq, &done))
            return false;
    return !poll_done(cq, &done);
}
