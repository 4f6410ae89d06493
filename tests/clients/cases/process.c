/* What may befall a process: it is stopped, killed, forked, short of descriptors, or exits
 * without closing. */
#include "../harness.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

static struct port *open_directed(void) {
    struct port *port = OPEN(.caps = FI_DIRECTED_RECV);
    converse(port);
    return port;
}

/* Gives the child's wait status. */
static int in_a_child(void (*act)(void)) {
    pid_t child = fork();
    if (child == 0) {
        act();
        exit(0);
    }
    int status = 0;
    EQUAL(waitpid(child, &status, 0), child);
    return status;
}

static void all_work_with_the_peer_fails(struct port *port, int error, const char *words) {
    void *sent = start_send(port, port->peer, MIB, 7), *expected = blank(8);
    POST(fi_trecv(port->ep, expected, 8, NULL, port->peer, 7, 0, expected));
    FAILS(port->tx, sent, error);
    struct fi_cq_err_entry entry = FAILS(port->rx, expected, error);
    const char *line = fi_cq_strerror(port->rx, entry.prov_errno, entry.err_data, NULL, 0);
    doing("%s", line);
    char me[32];
    snprintf(me, sizeof me, "pid %d (node-a) ", getpid());
    CHECK(strstr(line, me) == line && strstr(line, "tag 0x7: ") && strstr(line, words));
    EQUAL(fi_tinject(port->ep, "", 0, port->peer, 7), -error);
    EQUAL(fi_trecv(port->ep, expected, 8, NULL, port->peer, 7, 0, expected), -error);
    close_port(port);
}

CASE(a_stopped_peer_gives_error_entries_that_name_it) {
    OK(setenv("FI_PLAIT_TIMEOUT", rank == 0 ? "1" : "180", 1));
    struct port *port = open_directed();
    OK(unsetenv("FI_PLAIT_TIMEOUT"));
    freeze_rank_1();
    if (rank == 0)
        all_work_with_the_peer_fails(port, FI_ETIMEDOUT, "silent for");
    thaw_rank_1();
}

static void talk_and_be_killed(void) {
    open_directed();
    barrier();
    (void)raise(SIGKILL);
}

CASE(a_killed_peer_is_given_up_without_the_deadline) {
    if (rank == 1) {
        CHECK(WIFSIGNALED(in_a_child(talk_and_be_killed)));
        idle_barrier();
        return;
    }
    struct port *port = open_directed();
    barrier();
    idle_barrier();
    all_work_with_the_peer_fails(port, FI_ECONNREFUSED, "connection refused");
}

enum { LAST_WORDS = 100 };
static struct port *exiting;

static void say_last_words(void) {
    converse(exiting);
    for (uint64_t tag = 0; tag < LAST_WORDS; tag++)
        POST(fi_tinject(exiting->ep, patterned(KIB, tag), KIB, exiting->peer, tag));
}

static void talk_until_the_exit(void) {
    OK(atexit(say_last_words));
    exiting = OPEN(0);
}

CASE(an_exit_handler_may_talk_and_need_not_close) {
    if (rank == 1) {
        OK(in_a_child(talk_until_the_exit));
        return;
    }
    struct port *port = OPEN(0);
    converse(port);
    for (uint64_t tag = 0; tag < LAST_WORDS; tag++)
        receive_message(port, KIB, tag);
}

CASE(a_forked_child_that_closes_leaves_its_parents_links_alone) {
    struct port *port = open_directed();
    OK(in_a_child(close_ports));
    barrier();
    converse(port);
}

CASE(a_peer_is_met_once_a_descriptor_is_free_again) {
    struct port *port = OPEN(0);
    struct rlimit usual;
    OK(getrlimit(RLIMIT_NOFILE, &usual));
    if (rank == 1)
        OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, usual.rlim_max}));
    barrier();
    if (rank == 0) {
        EQUAL(fi_tinject(port->ep, "", 0, port->peer, 9), -FI_EAGAIN);
        CHECK(stays_empty(port->tx));
    }
    barrier();
    OK(setrlimit(RLIMIT_NOFILE, &usual));
    converse(port);
}

CASE(tcp_rails_raise_the_soft_limit_on_descriptors) {
    struct rlimit limit;
    OK(getrlimit(RLIMIT_NOFILE, &limit));
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, limit.rlim_max}));
    OPEN(0);
    OK(getrlimit(RLIMIT_NOFILE, &limit));
    CHECK(limit.rlim_cur > 256);
}
