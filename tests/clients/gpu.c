/* The stand-in driver, buffers in its memory, and whole messages between them. */
#include "gpu.h"

#include <dlfcn.h>

#define LOCAL_ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE)

void *driver_function(const char *name) {
    static void *driver;
    if (!driver) {
        driver = dlopen(DRIVER_FILE, RTLD_NOW);
        CHECK(driver && dlsym(driver, "standin_view"));
        CUcontext context;
        OK(DRIVER(cuInit)(0));
        OK(DRIVER(cuDevicePrimaryCtxRetain)(&context, 0));
        OK(DRIVER(cuCtxSetCurrent)(context));
    }
    void *function = dlsym(driver, name);
    CHECK(function);
    return function;
}

uint64_t bytes_copied(void) {
    return COUNTED(bytes_to_device) + COUNTED(bytes_to_host) + COUNTED(bytes_device_to_device) +
           COUNTED(bytes_host_to_host);
}

int register_buffer(const struct port *port, struct buffer *buffer, enum fi_hmem_iface iface,
                    uint64_t access, uint64_t flags) {
    struct iovec piece = {buffer->at, buffer->size};
    struct fi_mr_attr attr = {.mr_iov = &piece,
                              .iov_count = 1,
                              .access = access,
                              .requested_key = fresh_key(),
                              .iface = iface};
    if (iface == FI_HMEM_CUDA)
        OK(DRIVER(cuPointerGetAttribute)(&attr.device.cuda, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                         (CUdeviceptr)buffer->at));
    int result = fi_mr_regattr(port->domain, &attr, flags, &buffer->mr);
    if (result == 0)
        buffer->desc = fi_mr_desc(buffer->mr);
    return result;
}

struct buffer new_buffer(const struct port *port, enum place place, size_t size) {
    size_t whole = MARGIN + size + MARGIN;
    CUdeviceptr start = 0;
    if (place == HOST)
        start = (CUdeviceptr)malloc(whole);
    else if (place == DEVICE)
        OK(DRIVER(cuMemAlloc_v2)(&start, whole));
    else
        OK(DRIVER(cuMemAllocManaged)(&start, whole, CU_MEM_ATTACH_GLOBAL));
    CHECK(start);
    uint8_t *at = (uint8_t *)start;
    uint8_t *seen = place == HOST ? at : DRIVER(standin_view)(at, whole, NULL);
    memset(seen, BLANK, whole);
    struct buffer buffer = {.place = place, .size = size, .at = at + MARGIN, .seen = seen + MARGIN};
    if (port && place != HOST && port->info->domain_attr->mr_mode & FI_MR_HMEM)
        OK(register_buffer(port, &buffer, FI_HMEM_CUDA, LOCAL_ACCESS, 0));
    return buffer;
}

struct buffer filled_buffer(const struct port *port, enum place place, size_t size, uint64_t seed) {
    struct buffer buffer = new_buffer(port, place, size);
    fill(buffer.seen, size, seed);
    return buffer;
}

void free_buffer(struct buffer buffer) {
    UNTOUCHED(buffer.seen - MARGIN, MARGIN);
    UNTOUCHED(buffer.seen + buffer.size, MARGIN);
    /* A copy that still reads host memory must get wrong bytes. */
    explicit_bzero(buffer.seen, buffer.size);
    if (buffer.mr)
        OK(fi_close(&buffer.mr->fid));
    if (buffer.place == HOST)
        free(buffer.at - MARGIN);
    else
        OK(DRIVER(cuMemFree_v2)((CUdeviceptr)(buffer.at - MARGIN)));
}

struct exposed expose(const struct port *port, enum place place, size_t size) {
    struct exposed exposed = {.buffer = new_buffer(NULL, place, size)};
    enum fi_hmem_iface iface = place == HOST ? FI_HMEM_SYSTEM : FI_HMEM_CUDA;
    OK(register_buffer(port, &exposed.buffer, iface, REMOTE_ACCESS, 0));
    struct remote mine = remote_of(port, exposed.buffer.mr, exposed.buffer.at);
    swap(&mine, &exposed.theirs, sizeof mine);
    return exposed;
}

void withdraw(struct exposed exposed) {
    barrier();
    free_buffer(exposed.buffer);
}

void post_send(struct port *port, struct buffer buffer, fi_addr_t to, uint64_t tag) {
    POST(fi_tsend(port->ep, buffer.at, buffer.size, buffer.desc, to, tag, buffer.at));
}

void post_receive(struct port *port, struct buffer buffer, uint64_t tag, uint64_t ignore) {
    POST(fi_trecv(port->ep, buffer.at, buffer.size, buffer.desc, FI_ADDR_UNSPEC, tag, ignore,
                  buffer.at));
}

void move_message(struct port *port, enum place own, size_t size, uint64_t tag) {
    doing("message %d, of %zu bytes, in place %d", (int)tag, size, own);
    struct buffer buffer = new_buffer(port, own, size);
    if (rank == 0) {
        fill(buffer.seen, size, tag);
        post_send(port, buffer, port->peer, tag);
        COMPLETES(port->tx, buffer.at);
    } else {
        post_receive(port, buffer, tag, 0);
        EQUAL(COMPLETES(port->rx, buffer.at).len, size);
        HOLDS(buffer.seen, size, tag);
    }
    free_buffer(buffer);
}

void with_and_without_descriptors(void (*run)(struct port *), struct setup setup) {
    setup.caps |= FI_HMEM;
    for (int described = 1; described >= 0; described--) {
        struct setup chosen = setup;
        chosen.mr_mode |= described ? FI_MR_HMEM : 0;
        struct port *port = open_together(chosen);
        run(port);
        barrier();
        close_ports();
        idle_barrier();
    }
}
