/* Tethers: an idle TCP connection from each sender to each of its peers. The peer's kernel answers
 * for it as its NIC would, even while the process is stopped. So a refusal means that the endpoint
 * is missing, and STRICT_RETRY_MS without a keepalive that a NIC's retries have run out.
 * Frames carry their tether's number, and count only while it lasts. */
#include "strict.h"

#include <netinet/tcp.h>
#include <sys/epoll.h>

/* GRACE lets the frames arrive that were sent before a tether ended. */
#define GRACE (20 * MS)
#define REDIAL (10 * MS)
#define LOOK_INTERVAL (MS / 5)

struct greeting {
    uint64_t tether;
    struct location from, to;
    struct sockaddr_in wire;
    uint16_t vni;
    bool is_new_connection;
};

struct welcome {
    bool is_accepted;
    enum loss refusal;
    struct sockaddr_in wire;
};

/* Retries are up to firmware and daemons. libfabric's source does not say how long they take. */
static int retry_ms(void) {
    return (int)setting("STRICT_RETRY_MS", 4000);
}

static void set_option(int socket, int level, int name, int value) {
    setsockopt(socket, level, name, &value, sizeof value);
}

static int new_socket(void) {
    int made = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    RULE(made >= 0, "there is a descriptor for a tether");
    return made;
}

static void watch(struct endpoint *endpoint, int socket) {
    set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 1);
    set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1);
    set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, retry_ms());
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET};
    epoll_ctl(endpoint->tether_events, EPOLL_CTL_ADD, socket, &event);
}

static bool listens_at(struct endpoint *endpoint, struct location location) {
    struct sockaddr_in address = socket_address(location);
    int listener = new_socket();
    set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) ||
        listen(listener, SOMAXCONN) ||
        getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address})) {
        close(listener);
        return false;
    }
    endpoint->listener = listener;
    endpoint->location.ip = location.ip;
    endpoint->location.port = ntohs(address.sin_port);
    endpoint->tether_events = epoll_create1(EPOLL_CLOEXEC);
    watch(endpoint, listener);
    return true;
}

/* An endpoint that chooses no number gets the lowest that is free, so numbers are used again. */
int listen_for_tethers(struct endpoint *endpoint) {
    const struct nic *nic = &endpoint->domain->nic;
    int wanted = endpoint->wanted_number;
    if (!personality->numbers_endpoints) {
        struct location location = {nic->ip, wanted < 0 ? 0 : (uint32_t)wanted, 0};
        return listens_at(endpoint, location) ? 0 : -FI_EADDRINUSE;
    }
    for (int number = 0; number < NUMBERS - 1; number++)
        if ((wanted < 0 || wanted == number) &&
            listens_at(endpoint, locate_numbered(id_of_nic(nic), (unsigned)number)))
            return 0;
    /* cxip_portals_table_alloc */
    return -FI_ENOSPC;
}

struct peer *peer_at(struct endpoint *endpoint, struct location location) {
    struct peer *peer;
    LIST_FOREACH (peer, &endpoint->peers, link)
        if (memcmp(&peer->location, &location, sizeof location) == 0)
            return peer;
    peer = zeroed(sizeof *peer);
    peer->location = location;
    peer->socket = -1;
    TAILQ_INIT(&peer->sends);
    LIST_INSERT_HEAD(&endpoint->peers, peer, link);
    return peer;
}

static void close_socket(int *socket) {
    if (*socket >= 0)
        close(*socket);
    *socket = -1;
}

void untie(struct peer *peer) {
    close_socket(&peer->socket);
    peer->state = UNTIED;
    peer->was_reset = false;
}

static void lose(struct endpoint *endpoint, struct peer *peer, enum loss loss) {
    untie(peer);
    peer->dial_at = now_us() + REDIAL;
    if (loss != TIMED_OUT)
        peer->is_connected = false;
    fail_sends(endpoint, peer, loss);
}

static void take_welcome(struct endpoint *endpoint, struct peer *peer, struct welcome welcome) {
    if (!welcome.is_accepted) {
        lose(endpoint, peer, welcome.refusal);
        return;
    }
    if (peer->was_reset)
        fail_sends(endpoint, peer, RESET);
    endpoint->counters.connections++;
    peer->route = route_to(endpoint->wire, welcome.wire);
    peer->state = TIED;
    peer->was_reset = false;
    peer->has_answered = peer->is_connected = true;
}

/* Whether a tether that has ended was dropped or its endpoint is gone, only a new one can tell. */
static void take_error(struct endpoint *endpoint, struct peer *peer, int error) {
    bool is_reset = error == ECONNRESET || error == EPIPE;
    if (error == ECONNREFUSED) {
        lose(endpoint, peer, MISSING);
    } else if (peer->state == TIED && (!is_reset || !has_live_sends(peer))) {
        lose(endpoint, peer, is_reset ? RESET : TIMED_OUT);
    } else {
        if (peer->state == TIED) {
            peer->was_reset = true;
            peer->give_up_at = now_us() + retry_ms() * MS;
        }
        close_socket(&peer->socket);
        peer->state = DIALLING;
        peer->dial_at = now_us() + (peer->was_reset ? GRACE : REDIAL);
    }
}

static int start_connecting(struct endpoint *endpoint, struct peer *peer) {
    struct sockaddr_in from = {AF_INET, 0, endpoint->location.ip, {0}};
    struct sockaddr_in to = socket_address(peer->location);
    peer->socket = new_socket();
    peer->tether = random_number();
    set_option(peer->socket, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    bool failed = bind(peer->socket, (struct sockaddr *)&from, sizeof from) ||
                  connect(peer->socket, (struct sockaddr *)&to, sizeof to);
    int error = failed && errno != EINPROGRESS ? errno : 0;
    watch(endpoint, peer->socket);
    return error;
}

/* 0 when it has all come, EAGAIN, or why the tether has ended. */
static int receive_whole(int socket, void *bytes, size_t size) {
    ssize_t count = recv(socket, bytes, size, 0);
    return count < 0 ? errno : (size_t)count == size ? 0 : ECONNRESET;
}

static int greet(struct endpoint *endpoint, struct peer *peer) {
    struct greeting greeting;
    memset(&greeting, 0, sizeof greeting);
    greeting.tether = peer->tether;
    greeting.from = endpoint->location;
    greeting.to = peer->location;
    greeting.wire = wire_address(endpoint->wire);
    greeting.vni = endpoint->domain->vni;
    greeting.is_new_connection = !peer->is_connected;
    if (send(peer->socket, &greeting, sizeof greeting, MSG_NOSIGNAL) < 0)
        return errno;
    peer->state = GREETED;
    return 0;
}

static void attend_to_peer(struct endpoint *endpoint, struct peer *peer) {
    int error = 0;
    if (peer->state == DIALLING) {
        if (now_us() > peer->give_up_at) {
            lose(endpoint, peer, TIMED_OUT);
            return;
        }
        if (peer->socket < 0 && now_us() < peer->dial_at)
            return;
        error = peer->socket < 0 ? start_connecting(endpoint, peer) : 0;
        error = error ? error : greet(endpoint, peer);
    } else if (peer->state != UNTIED) {
        struct welcome welcome;
        while (peer->state != UNTIED &&
               !(error = receive_whole(peer->socket, &welcome, sizeof welcome)))
            take_welcome(endpoint, peer, welcome);
    }
    if (error && error != EAGAIN)
        take_error(endpoint, peer, error);
}

void dial(struct endpoint *endpoint, struct peer *peer) {
    if (peer->state != UNTIED)
        return;
    peer->state = DIALLING;
    peer->give_up_at = now_us() + retry_ms() * MS;
    endpoint->tethers_seen_at = 0;
}

struct caller *caller_on(const struct endpoint *endpoint, uint64_t tether) {
    struct caller *caller;
    LIST_FOREACH (caller, &endpoint->callers, link)
        if (caller->peer && caller->tether == tether)
            return caller;
    return NULL;
}

static void free_caller(struct endpoint *endpoint, struct caller *caller) {
    close_socket(&caller->socket);
    caller->forget_at = 1;
    send_answers(endpoint, caller);
    for (struct answer *next = STAILQ_FIRST(&caller->stalled), *frame; (frame = next); free(frame))
        next = STAILQ_NEXT(frame, link);
    LIST_REMOVE(caller, link);
    free(caller);
}

void hang_up_on(struct endpoint *endpoint, struct peer *peer, bool is_told) {
    for (struct caller *next = LIST_FIRST(&endpoint->callers), *caller; (caller = next);) {
        next = LIST_NEXT(caller, link);
        if (caller->peer != peer)
            continue;
        caller->loss = RESET;
        fail_arrival(endpoint, caller, is_told);
        free_caller(endpoint, caller);
    }
}

static void take_greeting(struct endpoint *endpoint, struct caller *caller,
                          const struct greeting *greeting) {
    struct peer *peer = peer_at(endpoint, greeting->from);
    struct welcome welcome;
    memset(&welcome, 0, sizeof welcome);
    welcome.wire = wire_address(endpoint->wire);
    /* rxm_process_shutdown: the caller has ended the old connection before it made a new one. */
    if (greeting->is_new_connection && peer->is_in_error)
        peer->is_in_error = peer->is_connected = false;
    if (greeting->to.qkey != endpoint->location.qkey)
        welcome.refusal = MISSING;
    else if (greeting->vni != endpoint->domain->vni)
        welcome.refusal = FOREIGN;
    else if (peer->is_in_error)
        welcome.refusal = TIMED_OUT;
    else
        welcome.is_accepted = true;
    send(caller->socket, &welcome, sizeof welcome, MSG_NOSIGNAL);
    caller->peer = peer;
    caller->tether = greeting->tether;
    caller->route = route_to(endpoint->wire, greeting->wire);
}

static void attend_to_caller(struct endpoint *endpoint, struct caller *caller) {
    struct greeting greeting;
    int error;
    while (!(error = receive_whole(caller->socket, &greeting, sizeof greeting)))
        take_greeting(endpoint, caller, &greeting);
    if (error != EAGAIN) {
        close_socket(&caller->socket);
        caller->loss = error == ECONNRESET ? RESET : TIMED_OUT;
        caller->forget_at = now_us() + GRACE;
    }
}

static void accept_callers(struct endpoint *endpoint) {
    for (int socket;
         (socket = accept4(endpoint->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;) {
        struct caller *caller = zeroed(sizeof *caller);
        caller->socket = socket;
        STAILQ_INIT(&caller->answers);
        STAILQ_INIT(&caller->stalled);
        LIST_INSERT_HEAD(&endpoint->callers, caller, link);
        watch(endpoint, socket);
    }
}

void watch_tethers(struct endpoint *endpoint) {
    int64_t now = now_us();
    if (now < endpoint->tethers_seen_at + LOOK_INTERVAL)
        return;
    endpoint->tethers_seen_at = now;
    struct epoll_event events[64];
    bool has_news = epoll_wait(endpoint->tether_events, events, 64, 0) > 0;
    if (has_news)
        accept_callers(endpoint);
    for (struct caller *next = LIST_FIRST(&endpoint->callers), *caller; (caller = next);) {
        next = LIST_NEXT(caller, link);
        if (has_news && !caller->forget_at) {
            attend_to_caller(endpoint, caller);
        } else if (caller->forget_at && now > caller->forget_at && STAILQ_EMPTY(&caller->stalled)) {
            fail_arrival(endpoint, caller, true);
            free_caller(endpoint, caller);
        }
    }
    struct peer *peer;
    LIST_FOREACH (peer, &endpoint->peers, link)
        if (has_news || peer->state == DIALLING)
            attend_to_peer(endpoint, peer);
}

void close_tethers(struct endpoint *endpoint) {
    close(endpoint->listener);
    for (struct caller *next = LIST_FIRST(&endpoint->callers), *caller; (caller = next);) {
        next = LIST_NEXT(caller, link);
        free_caller(endpoint, caller);
    }
    for (struct peer *next = LIST_FIRST(&endpoint->peers), *peer; (peer = next); free(peer)) {
        next = LIST_NEXT(peer, link);
        untie(peer);
        discard_sends(endpoint, peer);
    }
    close(endpoint->tether_events);
}
