/* Measures FI_PROVIDER between two pinned threads, each with an endpoint of its own. For each line
 * `WORK SECONDS SIZE...` of its input it prints a line of JSON, with a figure for each size.
 * A message carries its number in its first and last word, which is all that the model copies. */
#define _GNU_SOURCE
#include "../bench/c/fabric.h"
#include "model.h"

#include <pthread.h>
#include <rdma/fi_rma.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

enum { LEADER, FOLLOWER, WORD = 8, WINDOW = 64, MAX_BATCHES = 4096, TAG = 1 };
enum { MIB = 1 << 20, BUFFERS = 66 * MIB, LARGEST = 16 * MIB, UNUSED_BUFFERS = 512 };
static const double COMPUTE_LIMIT = 0.02;

struct side {
    _Alignas(128) int role;
    int core;
    struct fabric fabric;
    struct endpoint endpoint;
    struct fid_mr *region;
    fi_addr_t peer;
    char *memory, *unused;
    uint64_t sent, received, meetings, misordered;
    struct operation sends[WINDOW], receives[WINDOW];
};

/* The leader times each batch of steps. */
struct batches {
    size_t count;
    double seconds[MAX_BATCHES], without_copies;
};

typedef void step(struct side *side);
static struct side sides[2];
static pthread_barrier_t turn;
static struct {
    _Alignas(128) void (*work)(struct side *side);
    size_t size;
    double seconds;
    _Alignas(128) atomic_ullong last_batch;
    _Alignas(128) atomic_ullong arrivals;
    _Alignas(128) _Atomic double moment;
} shared;

static void meet(struct side *side) {
    shared.arrivals++;
    for (side->meetings += 2; shared.arrivals < side->meetings;)
        fabric_poll(&side->fabric);
}

static void start_send(struct side *side, size_t slot, char *bytes, size_t size) {
    struct fid_ep *ep = side->endpoint.ep;
    memcpy(bytes, &side->sent, WORD);
    memcpy(bytes + size - WORD, &side->sent, WORD);
    side->sent++;
    if (size <= side->fabric.info->tx_attr->inject_size)
        POST(&side->fabric, fi_tinject(ep, bytes, size, side->peer, TAG));
    else
        POST(&side->fabric,
             fi_tsend(ep, bytes, size, NULL, side->peer, TAG, begin(&side->sends[slot])));
}

static void start_receive(struct side *side, size_t slot, char *bytes, size_t size) {
    POST(&side->fabric, fi_trecv(side->endpoint.ep, bytes, size, NULL, FI_ADDR_UNSPEC, TAG, 0,
                                 begin(&side->receives[slot])));
}

static void finish_receive(struct side *side, size_t slot, const char *bytes, size_t size) {
    fabric_wait(&side->fabric, &side->receives[slot]);
    side->misordered += memcmp(bytes, &side->received, WORD) != 0 ||
                        memcmp(bytes + size - WORD, &side->received, WORD) != 0;
    side->received++;
}

static void receive(struct side *side, char *bytes, size_t size) {
    start_receive(side, 0, bytes, size);
    finish_receive(side, 0, bytes, size);
}

static void ping_pong(struct side *side) {
    char *outgoing = side->memory, *incoming = side->memory + LARGEST;
    if (side->role == LEADER)
        start_send(side, 0, outgoing, shared.size);
    start_receive(side, 0, incoming, shared.size);
    fabric_wait(&side->fabric, &side->sends[0]);
    finish_receive(side, 0, incoming, shared.size);
    if (side->role == FOLLOWER)
        start_send(side, 0, outgoing, shared.size);
}

/* The leader receives, and answers each window. */
static void stream_a_window(struct side *side) {
    size_t size = shared.size;
    char *answer = side->memory + WINDOW * size;
    for (size_t slot = 0; slot < WINDOW; slot++)
        (side->role == LEADER ? start_receive : start_send)(side, slot, side->memory + slot * size,
                                                            size);
    if (side->role == FOLLOWER)
        receive(side, answer, WORD);
    for (size_t slot = 0; slot < WINDOW; slot++) {
        if (side->role == LEADER)
            finish_receive(side, slot, side->memory + slot * size, size);
        else
            fabric_wait(&side->fabric, &side->sends[slot]);
    }
    if (side->role == LEADER)
        start_send(side, 0, answer, WORD);
}

/* The region lies behind the buffers, and holds the number 1. */
static void read_once(struct side *side) {
    uint64_t *word = (uint64_t *)side->memory;
    *word = 0;
    POST(&side->fabric, fi_read(side->endpoint.ep, word, WORD, NULL, side->peer, 0,
                                fi_mr_key(sides[FOLLOWER].region), begin(&side->sends[0])));
    fabric_wait(&side->fabric, &side->sends[0]);
    side->misordered += *word != 1;
}

/* Gives the seconds for each step, the quickest batch first. */
static const struct batches *repeat(struct side *side, step *one_step, size_t steps) {
    static struct batches all[2];
    struct batches *batches = &all[side->role];
    double deadline = now() + shared.seconds;
    batches->without_copies = 1e9;
    batches->count = 0;
    do {
        double start = now(), copying = model_copy_seconds();
        if (side->role == LEADER && (start > deadline || batches->count + 1 == MAX_BATCHES))
            shared.last_batch = batches->count + 1;
        for (size_t i = 0; i < steps; i++)
            one_step(side);
        double took = now() - start;
        double without_copies = (took - (model_copy_seconds() - copying)) / (double)steps;
        batches->seconds[batches->count++] = took / (double)steps;
        if (without_copies < batches->without_copies)
            batches->without_copies = without_copies;
    } while (shared.last_batch != batches->count);
    fabric_wait(&side->fabric, &side->sends[0]);
    sort_for_median(batches->seconds, batches->count);
    return batches;
}

/* So many that a batch holds what is done only now and then, such as acknowledging. */
static size_t steps_for(size_t bytes) {
    return 4 + 4 * (size_t)MIB / (bytes + MIB / 16);
}

static void work_latency(struct side *side) {
    const struct batches *batches = repeat(side, ping_pong, steps_for(shared.size));
    if (side->role == LEADER)
        printf("\"us\": %.4f", batches->seconds[0] / 2 * 1e6);
}

static void work_stream(struct side *side) {
    if (WINDOW * shared.size + WORD > BUFFERS)
        DIE("%d messages of %zu bytes don't fit the buffers", WINDOW, shared.size);
    double bytes = WINDOW * (double)shared.size;
    const struct batches *batches = repeat(side, stream_a_window, steps_for(WINDOW * shared.size));
    double at_most = bytes / batches->without_copies, wires = model_bytes_per_second();
    if (side->role == LEADER)
        printf("\"gbs\": %.4f, \"gbs_at_most\": %.4f, \"per_second\": %.0f",
               bytes / batches->seconds[0] * 1e-9, (at_most < wires ? at_most : wires) * 1e-9,
               WINDOW / batches->seconds[0]);
}

/* The target polls through the first reads. If it then computes, luck with the scheduler must not
 * count, so the figure is the median. */
static void time_reads(struct side *side, bool target_polls) {
    for (int i = 0; i < WINDOW && side->role == LEADER; i++)
        read_once(side);
    meet(side);
    if (side->role == LEADER) {
        const struct batches *batches = repeat(side, read_once, 16);
        printf("\"us\": %.4f", batches->seconds[target_polls ? 0 : batches->count / 2] * 1e6);
    }
    while (side->role == FOLLOWER && !target_polls && shared.arrivals <= side->meetings)
        ;
}

static void work_read(struct side *side) {
    time_reads(side, true);
}

static void work_read_busy(struct side *side) {
    time_reads(side, false);
}

/* From the call of the third send to its arrival, while the sender makes no further call. */
static void work_third(struct side *side) {
    double delays[15];
    for (size_t trial = 0; trial < sizeof delays / sizeof *delays; trial++) {
        for (double end = now() + 300e-6; now() < end;)
            fabric_poll(&side->fabric);
        for (size_t slot = 0; slot < 3 && side->role == LEADER; slot++)
            start_receive(side, slot, side->memory + slot * WORD, WORD);
        meet(side);
        double time = 0;
        for (size_t slot = 0; slot < 3; slot++) {
            if (side->role == LEADER)
                finish_receive(side, slot, side->memory + slot * WORD, WORD);
            time = now();
            if (side->role == FOLLOWER)
                start_send(side, slot, side->memory, WORD);
        }
        if (side->role == FOLLOWER)
            shared.moment = time;
        while (side->role == FOLLOWER && shared.arrivals <= side->meetings &&
               now() < time + COMPUTE_LIMIT)
            ;
        meet(side);
        delays[trial] = time - shared.moment;
    }
    if (side->role == LEADER)
        printf("\"us\": %.3f", sort_for_median(delays, sizeof delays / sizeof *delays) * 1e6);
}

/* Of 200 messages between two buffers that no NIC has seen yet. The first fills them, and the
 * others are up to a quarter shorter, so that the cuts between chunks move as they do on real
 * rails. */
static void work_misses(struct side *side) {
    char *buffer = side->unused;
    side->unused += shared.size;
    if (side->unused > side->memory + BUFFERS + (size_t)UNUSED_BUFFERS * MIB)
        DIE("no unused buffer is left");
    if (side->role == LEADER)
        model_take_misses();
    meet(side);
    for (size_t i = 0; i < 200; i++) {
        size_t size = shared.size - i * 37 % 64 * (shared.size / 256);
        if (side->role == LEADER)
            receive(side, buffer, size);
        else
            start_send(side, 0, buffer, size);
        fabric_wait(&side->fabric, &side->sends[0]);
    }
    meet(side);
    if (side->role == LEADER)
        printf("\"misses\": %u", model_take_misses());
}

static void open_side(struct side *side) {
    static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
    cpu_set_t core;
    CPU_ZERO(&core);
    CPU_SET(side->core, &core);
    CHECK(sched_setaffinity(0, sizeof core, &core));
    memset(side->memory, 0, BUFFERS);
    uint64_t *exposed = (uint64_t *)(side->memory + BUFFERS);
    *exposed = 1;
    side->unused = side->memory + BUFFERS + MIB;
    pthread_mutex_lock(&opening);
    side->fabric =
        fabric_open(FI_TAGGED | FI_RMA, FI_THREAD_DOMAIN, FI_MR_PROV_KEY | FI_MR_ALLOCATED);
    side->endpoint = fabric_endpoint(&side->fabric, 1);
    CHECK(fi_mr_reg(side->fabric.domain, exposed, WORD, FI_REMOTE_READ, 0, 1, 0, &side->region,
                    NULL));
    pthread_mutex_unlock(&opening);
    pthread_barrier_wait(&turn);
    side->peer = fabric_insert(&side->endpoint, sides[!side->role].endpoint.address);
}

/* False once there is no more work. */
static bool take_turn(struct side *side) {
    pthread_barrier_wait(&turn);
    if (!shared.work)
        return false;
    meet(side);
    shared.work(side);
    meet(side);
    pthread_barrier_wait(&turn);
    return true;
}

static void *follow(void *side) {
    open_side(side);
    while (take_turn(side))
        ;
    return NULL;
}

static step *work_named(const char *name) {
    static const struct {
        const char *name;
        step *run;
    } works[] = {{"latency", work_latency},     {"stream", work_stream}, {"read", work_read},
                 {"read-busy", work_read_busy}, {"third", work_third},   {"misses", work_misses}};
    for (size_t i = 0; i < sizeof works / sizeof *works; i++)
        if (strcmp(works[i].name, name) == 0)
            return works[i].run;
    DIE("there is no work called %s", name);
}

static void obey(char *command) {
    char *numbers = command + strcspn(command, " \n");
    *numbers++ = '\0';
    shared.work = work_named(command);
    shared.seconds = strtod(numbers, &numbers);
    printf("{\"figures\": [");
    for (const char *comma = ""; (shared.size = strtoul(numbers, &numbers, 10)); comma = ", ") {
        if ((shared.size != WORD && shared.size < 2 * WORD) || shared.size > LARGEST)
            DIE("a size is 8 bytes, or from 16 bytes to 16 MiB");
        shared.last_batch = 0;
        printf("%s{", comma);
        take_turn(&sides[LEADER]);
        printf("}");
    }
    printf("], \"misordered\": %llu}\n",
           (unsigned long long)sides[LEADER].misordered + sides[FOLLOWER].misordered);
    sides[LEADER].misordered = sides[FOLLOWER].misordered = 0;
    fflush(stdout);
}

int main(int argc, char **argv) {
    if (argc != 3)
        DIE("usage: %s CORE CORE (started by `python3 -m bench`)", argv[0]);
    size_t share = BUFFERS + (size_t)UNUSED_BUFFERS * MIB;
    char *arena = model_map_arena(2 * share);
    for (int role = LEADER; role <= FOLLOWER; role++)
        sides[role] = (struct side){
            .role = role, .core = atoi(argv[1 + role]), .memory = arena + role * share};
    pthread_t follower;
    pthread_barrier_init(&turn, NULL, 2);
    if (pthread_create(&follower, NULL, follow, &sides[FOLLOWER]))
        DIE("cannot start a thread");
    open_side(&sides[LEADER]);
    char command[4096] = "";
    while (fgets(command, sizeof command - 1, stdin) && command[0] != '\n')
        obey(command);
    shared.work = NULL;
    take_turn(&sides[LEADER]);
    pthread_join(follower, NULL);
    for (int role = LEADER; role <= FOLLOWER; role++)
        CHECK(fi_close(&sides[role].endpoint.ep->fid));
    return 0;
}
