/* Endpoints as Sandia OpenSHMEM uses them: one for each context, with counters alone. */
#include "../harness.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>

static void bind_counter(struct port *port, enum counter which, uint64_t events) {
    struct fi_cntr_attr attr = {.events = FI_CNTR_EVENTS_COMP, .wait_obj = FI_WAIT_UNSPEC};
    OK(fi_cntr_open(port->domain, &attr, &port->counters[which], NULL));
    OK(fi_ep_bind(port->ep, &port->counters[which]->fid, events));
}

CASE(counters_that_are_bound_after_enabling_count_from_then_on) {
    struct port *port = OPEN(.caps = FI_RMA, .bind_flags = FI_SELECTIVE_COMPLETION);
    struct window window = open_window(port, 8, REMOTE_ACCESS);
    write_now(port, patterned(8, 1), 8, window.theirs);
    bind_counter(port, WRITTEN, FI_WRITE);
    bind_counter(port, READ, FI_READ);
    EQUAL(fi_cntr_read(port->counters[WRITTEN]), 0);

    POST(write_with(port, patterned(8, 2), 8, window.theirs, FI_DELIVERY_COMPLETE));
    OK(fi_cntr_wait(port->counters[WRITTEN], 1, -1));
    void *fetched = blank(8);
    POST(read_with(port, fetched, 8, window.theirs, 0));
    OK(fi_cntr_wait(port->counters[READ], 1, -1));
    HOLDS(fetched, 8, 2);
    EQUAL(fi_cntr_read(port->counters[WRITTEN]), 1);
    close_window(&window);
}

/* Unlike the time of day, this does not grow with other work on the machine. */
static int64_t thread_cpu_us(void) {
    struct timespec used;
    OK(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used));
    return used.tv_sec * 1000000 + used.tv_nsec / 1000;
}

static int64_t least(int64_t one, int64_t other) {
    return one < other ? one : other;
}

static int64_t cost_of_an_endpoint_us(struct port *first) {
    int64_t cost = INT64_MAX;
    for (int round = 0; round < 3; round++) {
        int64_t start = thread_cpu_us();
        close_port(OPEN_ALONE(.domain_of = first));
        cost = least(cost, thread_cpu_us() - start);
    }
    return cost;
}

NAMED_CASE(an_endpoint_costs_no_more_among_many_open_files) {
    struct port *first = OPEN_ALONE(0);
    int64_t among_few = cost_of_an_endpoint_us(first);
    struct rlimit files;
    OK(getrlimit(RLIMIT_NOFILE, &files));
    for (int64_t left = least((int64_t)files.rlim_cur - 200, 16000); left > 0; left--)
        CHECK(open("/dev/null", O_RDONLY) >= 0);
    int64_t among_many = cost_of_an_endpoint_us(first);
    doing("%ld us among few, %ld us among many", among_few, among_many);
    CHECK(among_many < 3 * among_few);
}

static _Thread_local size_t yields;

/* Takes the place of libc's, for plait too. What a yield achieves differs between schedulers. */
int sched_yield(void) {
    yields++;
    return (int)syscall(SYS_sched_yield);
}

/* Whoever must answer may be waiting for the same core. */
NAMED_CASE(a_rank_that_only_repeats_a_refused_call_yields) {
    struct port *port = OPEN_ALONE(.caps = FI_RMA);
    /* This endpoint is never enabled, and so never answers. */
    struct fid_ep *mute;
    struct name name;
    size_t length = sizeof name;
    OK(fi_endpoint(port->domain, port->info, &mute, NULL));
    OK(fi_getname(&mute->fid, &name, &length));
    fi_addr_t address = insert(port, &name);
    yields = 0;
    for (int64_t start = thread_cpu_us(); thread_cpu_us() < start + 20000;)
        EQUAL(fi_inject_write(port->ep, "", 1, address, 0, 0), -FI_EAGAIN);
    doing("%zu yields in 20 ms", yields);
    CHECK(yields >= 50);
    OK(fi_close(&mute->fid));
}
