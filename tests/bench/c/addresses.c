/* What idle addresses cost. `addresses FOLDER` is the idle peer: it publishes its address
 * and waits. `addresses FOLDER COUNT OFFSET` sends to 8 endpoints of its own process, from one
 * endpoint that knows only those and from one that knows COUNT addresses. The idle ones are
 * the idle peer's, made distinct in the 4 bytes at OFFSET, so a connection to any reaches it. */
#include "fabric.h"
#include "payload.h"

#include <string.h>
#include <unistd.h>

enum { IN_USE = 8, BATCH = 256, BATCHES = 101 };

struct world {
    struct fabric fabric;
    struct endpoint sender, receivers[IN_USE];
    fi_addr_t in_use[IN_USE];
    double batches[BATCHES];
    double resident_growth;
};

static struct faults faults;

static double resident_bytes(void) {
    char line[128], *resident = NULL;
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || !fgets(line, sizeof line, file) || fclose(file) || !(resident = strchr(line, ' ')))
        DIE("cannot read /proc/self/statm");
    return strtod(resident, NULL) * (double)sysconf(_SC_PAGESIZE);
}

/* Seconds for one message, sent and received. */
static double time_batch(struct world *world) {
    static struct operation receive;
    char sent[8], received[8];
    double start = now();
    for (uint64_t number = 0; number < BATCH; number++) {
        size_t peer = number % IN_USE;
        payload_stamp(sent, sizeof sent, number);
        POST(&world->fabric, fi_trecv(world->receivers[peer].ep, received, sizeof received, NULL,
                                      FI_ADDR_UNSPEC, 0, 0, begin(&receive)));
        POST(&world->fabric,
             fi_tinject(world->sender.ep, sent, sizeof sent, world->in_use[peer], 0));
        fabric_wait(&world->fabric, &receive);
        payload_check(received, sizeof received, number, &faults);
    }
    return (now() - start) / BATCH;
}

static void populate(struct world *world, const char *folder, uint32_t count, size_t offset) {
    world->fabric = fabric_open(FI_TAGGED, FI_THREAD_DOMAIN, 0);
    for (int peer = 0; peer < IN_USE; peer++)
        world->receivers[peer] = fabric_endpoint(&world->fabric, IN_USE);
    double before = resident_bytes();
    world->sender = fabric_endpoint(&world->fabric, count);
    char idle[sizeof world->sender.address];
    uint32_t original;
    if (offset + sizeof original > world->sender.address_size)
        DIE("offset %zu lies outside the address", offset);
    fetch(folder, "idle", idle, world->sender.address_size);
    memcpy(&original, idle + offset, sizeof original);

    for (uint32_t index = 0, peer = 0; index < count; index++) {
        if (peer < IN_USE && index == count / IN_USE * peer) {
            world->in_use[peer] = fabric_insert(&world->sender, world->receivers[peer].address);
            peer++;
            continue;
        }
        uint32_t distinct = original ^ index;
        memcpy(idle + offset, &distinct, sizeof distinct);
        fabric_insert(&world->sender, idle);
    }
    world->resident_growth = resident_bytes() - before;
}

static void stay_idle(const char *folder) {
    struct fabric fabric = fabric_open(FI_TAGGED, FI_THREAD_DOMAIN, 0);
    struct endpoint endpoint = fabric_endpoint(&fabric, IN_USE);
    publish(folder, "idle", endpoint.address, endpoint.address_size);
    sleep(60);
}

int main(int argc, char **argv) {
    static struct world few, many;
    if (argc == 2) {
        stay_idle(argv[1]);
        _Exit(0);
    }
    uint32_t count = argc == 4 ? (uint32_t)strtoul(argv[2], NULL, 10) : 0;
    if (count <= IN_USE)
        DIE("usage: %s FOLDER [COUNT OFFSET], with a COUNT above %d", argv[0], IN_USE);
    size_t offset = strtoul(argv[3], NULL, 10);
    populate(&few, argv[1], IN_USE, offset);
    populate(&many, argv[1], count, offset);

    /* A table that grows on first use counts too; what 8 live peers cost does not. */
    double before = resident_bytes();
    time_batch(&few);
    double between = resident_bytes();
    time_batch(&many);
    double on_use = (resident_bytes() - between) - (between - before);
    double growth = many.resident_growth - few.resident_growth + (on_use > 0 ? on_use : 0);

    for (int batch = 0; batch < BATCHES; batch++) {
        few.batches[batch] = time_batch(&few);
        many.batches[batch] = time_batch(&many);
    }
    printf("{\"bytes_each\": %.1f, \"few_us\": %.4f, \"many_us\": %.4f, \"misordered\": %llu}\n",
           growth / (count - IN_USE), sort_for_median(few.batches, BATCHES) * 1e6,
           sort_for_median(many.batches, BATCHES) * 1e6, (unsigned long long)faults.misordered);
    fflush(stdout);
    _Exit(0);
}
