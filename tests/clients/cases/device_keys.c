/* How the test provider takes device memory from a plain client. Run with --provider cxi, efa or
 * "verbs;ofi_rxm" on two nodes. */
#include "../gpu.h"

enum { INITIATOR, TARGET };
#define SIZE (200 * KIB)
#define MODES (FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_HMEM)

static struct port *open_port(void) {
    driver_function("cuInit");
    return OPEN(.caps = FI_RMA | FI_HMEM, .mr_mode = MODES);
}

static struct buffer registered(struct port *port, uint64_t seed) {
    struct buffer buffer = filled_buffer(NULL, DEVICE, SIZE, seed);
    OK(register_buffer(port, &buffer, FI_HMEM_CUDA, FI_WRITE | FI_READ | REMOTE_ACCESS, 0));
    if (port->info->domain_attr->mr_mode & FI_MR_ENDPOINT) {
        OK(fi_mr_bind(buffer.mr, &port->ep->fid, 0));
        OK(fi_mr_enable(buffer.mr));
    }
    return buffer;
}

/* The second allocation has the first's address, which a cache must not take for the same. */
NAMED_CASE(a_write_goes_from_device_to_device_without_a_copy) {
    struct port *port = open_port();
    for (uint64_t round = 0; round < 2; round++) {
        struct buffer own = registered(port, 2 * round + rank);
        struct remote mine = remote_of(port, own.mr, own.at), at;
        swap(&mine, &at, sizeof mine);
        if (rank == INITIATOR) {
            POST(fi_write(port->ep, own.at, SIZE, own.desc, port->peer, at.address, at.key, NULL));
            COMPLETES(port->tx, NULL);
        }
        barrier();
        HOLDS(own.seen, SIZE, 2 * round + INITIATOR);
        free_buffer(own);
    }
    EQUAL(COUNTED(copies), 0);
}

NAMED_CASE(the_registration_is_refused) {
    struct port *port = open_port();
    struct buffer buffer = new_buffer(NULL, DEVICE, SIZE);
    EQUAL(register_buffer(port, &buffer, FI_HMEM_CUDA, FI_WRITE, 0), -FI_EFAULT);
}

/* The rest must abort. */

NAMED_CASE(send_without_a_descriptor) {
    struct port *port = open_port();
    post_send(port, new_buffer(NULL, DEVICE, SIZE), port->peer, 1);
}

NAMED_CASE(register_as_host_memory) {
    struct port *port = open_port();
    struct buffer buffer = new_buffer(NULL, DEVICE, SIZE);
    register_buffer(port, &buffer, FI_HMEM_SYSTEM, FI_WRITE, 0);
}

NAMED_CASE(register_without_the_capability) {
    struct buffer buffer = new_buffer(NULL, DEVICE, SIZE);
    register_buffer(OPEN(.caps = FI_RMA, .mr_mode = MODES), &buffer, FI_HMEM_CUDA, FI_WRITE, 0);
}
