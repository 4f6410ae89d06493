/* What a server keeps of clients that have left. Rank 0 serves; rank 1 forks the clients, a group
 * of endpoints in each process. VISITORS and WARM_UP say how many come, and ALLOWANCE how many
 * bytes do not count against them. */
#include "../harness.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { GROUP = 10, REQUEST = 1, REPLY = 2, BYTES_EACH = 512, PATIENCE_MS = 60000 };
enum leaving { CLOSES, IS_KILLED };
enum tidiness { REMOVES, KEEPS };

struct server {
    struct port *port;
    enum tidiness tidiness;
    struct name request;
};

struct holdings {
    long heap, descriptors, mappings;
};

static long count_from(const char *variable) {
    const char *text = getenv(variable);
    long count = text ? strtol(text, NULL, 10) : 0;
    if (!text || count < 0 || count % GROUP != 0)
        FAIL("%s must be a multiple of %d", variable, GROUP);
    return count;
}

static void visit_as_a_group(const struct name *server, enum leaving leaving) {
    OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
    struct port *first = OPEN_ALONE(0), *ports[GROUP] = {first};
    struct name replies[GROUP];
    fi_addr_t to = insert(first, server);
    for (int i = 1; i < GROUP; i++)
        ports[i] = OPEN_ALONE(.domain_of = first, .queues_of = first);
    for (int i = 0; i < GROUP; i++) {
        struct fid_ep *ep = ports[i]->ep;
        POST(fi_trecv(ep, &replies[i], NAME_SIZE, NULL, FI_ADDR_UNSPEC, REPLY, 0, &replies[i]));
        POST(fi_tinject(ep, &ports[i]->name, NAME_SIZE, to, REQUEST));
        COMPLETES(first->rx, &replies[i]);
        OK(memcmp(&replies[i], &ports[i]->name, NAME_SIZE));
    }
    /* The early ones die owing nothing, the last with its reply unacknowledged. */
    if (leaving == IS_KILLED)
        (void)raise(SIGKILL);
    close_ports();
    _exit(0);
}

static void send_visitors(const struct name *server, long count, enum leaving leaving) {
    for (long gone = 0; gone < count; gone += GROUP) {
        doing("%ld of %ld visitors have left", gone, count);
        pid_t child = fork();
        if (child == 0)
            visit_as_a_group(server, leaving);
        int status = 0;
        EQUAL(waitpid(child, &status, 0), child);
        CHECK(leaving == CLOSES ? status == 0 : WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    }
    idle_barrier();
}

static void await_a_request(struct server *server) {
    POST(fi_trecv(server->port->ep, &server->request, NAME_SIZE, NULL, FI_ADDR_UNSPEC, REQUEST, 0,
                  server));
}

/* A reply to a killed client may give an error entry, which holds memory until it is read. */
static void discard_errors(struct server *server) {
    for (struct done done; poll_done(server->port->tx, &done);)
        CHECK(done.entry.err != 0);
}

static void serve(struct server *server, long count) {
    struct port *port = server->port;
    for (long served = 0; served < count; served++) {
        doing("%ld of %ld visitors are served", served, count);
        COMPLETES(port->rx, server);
        fi_addr_t client = insert(port, &server->request);
        POST(fi_tinject(port->ep, &server->request, NAME_SIZE, client, REPLY));
        if (server->tidiness == REMOVES)
            OK(fi_av_remove(port->av, &client, 1, 0));
        await_a_request(server);
        discard_errors(server);
    }
    barrier();
}

static struct holdings holdings_after(struct server *server, int milliseconds) {
    progress_for(milliseconds);
    discard_errors(server);
    long heap = (long)heap_in_use();
    return (struct holdings){heap, (long)count_paths("/proc/self/fd/*"),
                             (long)count_shared_mappings()};
}

static bool is_back_at(struct holdings baseline, struct holdings held, long visitors) {
    return held.heap - baseline.heap < BYTES_EACH * visitors + count_from("ALLOWANCE") &&
           held.descriptors <= baseline.descriptors && held.mappings <= baseline.mappings;
}

static void check_what_is_kept(struct server *server, struct holdings baseline, long visitors) {
    doing("waiting for the visitors to be forgotten");
    int64_t start = now_ms();
    struct holdings held;
    do
        held = holdings_after(server, 200);
    while (!is_back_at(baseline, held, visitors) && now_ms() - start < PATIENCE_MS);
    printf("%ld visitors left %ld B each, %ld descriptors and %ld mappings after %d ms\n", visitors,
           (held.heap - baseline.heap) / visitors, held.descriptors - baseline.descriptors,
           held.mappings - baseline.mappings, (int)(now_ms() - start));
    fflush(stdout);
    CHECK(is_back_at(baseline, held, visitors));
}

static void be_visited(enum leaving leaving, enum tidiness tidiness) {
    long warm_up = count_from("WARM_UP"), visitors = count_from("VISITORS");
    if (rank == 1) {
        struct name server;
        hear(0, &server, sizeof server);
        /* Loads the providers once, and not in each child. */
        close_port(OPEN_ALONE(0));
        send_visitors(&server, warm_up, leaving);
        idle_barrier();
        send_visitors(&server, visitors, leaving);
        idle_barrier();
        return;
    }
    static struct server server;
    server = (struct server){.port = OPEN_ALONE(0), .tidiness = tidiness};
    await_a_request(&server);
    tell(1, &server.port->name, NAME_SIZE);
    serve(&server, warm_up);
    /* What the warm-up's clients still held would hide a leak; killed ones take seconds to find. */
    struct holdings baseline = holdings_after(&server, leaving == IS_KILLED ? 4000 : 500);
    barrier();
    serve(&server, visitors);
    check_what_is_kept(&server, baseline, visitors);
    barrier();
}

NAMED_CASE(closed_and_removed_clients_are_forgotten) {
    be_visited(CLOSES, REMOVES);
}

NAMED_CASE(closed_and_unremoved_clients_are_forgotten) {
    be_visited(CLOSES, KEEPS);
}

NAMED_CASE(killed_and_removed_clients_are_forgotten) {
    be_visited(IS_KILLED, REMOVES);
}

NAMED_CASE(killed_and_unremoved_clients_are_forgotten) {
    be_visited(IS_KILLED, KEEPS);
}
