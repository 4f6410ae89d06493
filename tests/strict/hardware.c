/* A NIC sends, places and acknowledges messages while its user computes. Here the user's polls do
 * that work, and a thread of each endpoint takes over when they pause. */
#include "strict.h"

#include <poll.h>
#include <sys/eventfd.h>

enum { NAP_MS = 2, LONGEST_SLEEP_MS = 50 };

/* At exit libfabric takes TCP apart, even under endpoints that were left open. */
static pthread_rwlock_t exit_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static _Atomic pid_t process_with_threads;
static bool is_exiting;

__attribute__((destructor)) static void halt_threads(void) {
    if (process_with_threads != getpid())
        return;
    pthread_rwlock_wrlock(&exit_lock);
    is_exiting = true;
    pthread_rwlock_unlock(&exit_lock);
}

static void take_frame(void *endpoint, const struct header *header, const char *bytes) {
    if (header->type != DATA)
        take_answer(endpoint, header, bytes);
    else if (!stalls(endpoint, header, bytes))
        take_segment(endpoint, header, bytes);
}

void run_hardware(struct endpoint *endpoint) {
    struct peer *peer;
    struct caller *caller;
    read_frames(endpoint->wire, take_frame, endpoint);
    end_stall(endpoint);
    watch_tethers(endpoint);
    LIST_FOREACH (caller, &endpoint->callers, link)
        send_answers(endpoint, caller);
    LIST_FOREACH (peer, &endpoint->peers, link)
        transmit(endpoint, peer);
}

void poll_endpoint(struct endpoint *endpoint) {
    run_hardware(endpoint);
    if (personality->poll)
        personality->poll(endpoint);
}

/* False once the process exits. */
static bool work_and_sleep(struct endpoint *endpoint) {
    struct pollfd watched[] = {
        {endpoint->alarm, POLLIN, 0}, {endpoint->tether_events, POLLIN, 0}, {-1, POLLIN, 0}};
    int timeout = 0;
    pthread_rwlock_rdlock(&exit_lock);
    bool goes_on = !is_exiting;
    if (goes_on) {
        lock(endpoint->domain);
        endpoint->tethers_seen_at = 0;
        run_hardware(endpoint);
        watched[2].fd = wire_descriptor(endpoint->wire);
        if (watched[2].fd >= 0)
            timeout = endpoint->send_count ? NAP_MS : LONGEST_SLEEP_MS;
        endpoint->sleeps = true;
        unlock(endpoint->domain);
    }
    pthread_rwlock_unlock(&exit_lock);
    poll(watched, 3, timeout);
    endpoint->sleeps = false;
    return goes_on;
}

static void *run(void *argument) {
    struct endpoint *endpoint = argument;
    for (uint64_t seen = 0; !endpoint->stops;) {
        uint64_t polls = endpoint->polls;
        if (polls != seen && !endpoint->is_awaited)
            poll(&(struct pollfd){endpoint->alarm, POLLIN, 0}, 1, NAP_MS);
        else if (!work_and_sleep(endpoint))
            break;
        seen = polls;
        eventfd_read(endpoint->alarm, &(eventfd_t){0});
    }
    return NULL;
}

void start_hardware(struct endpoint *endpoint) {
    process_with_threads = getpid();
    endpoint->alarm = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    endpoint->thread = start_thread(run, endpoint);
}

void wake_hardware(struct endpoint *endpoint) {
    eventfd_write(endpoint->alarm, 1);
}

void stop_hardware(struct endpoint *endpoint) {
    endpoint->stops = true;
    wake_hardware(endpoint);
    pthread_join(endpoint->thread, NULL);
    close(endpoint->alarm);
}
