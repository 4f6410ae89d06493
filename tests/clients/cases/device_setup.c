/* When FI_HMEM is granted, and how device memory is registered and told from host memory. */
#include "../gpu.h"

#include <dlfcn.h>

/* FI_OPT_CUDA_API_PERMITTED, which came with libfabric 1.18. */
enum { CUDA_API_PERMITTED = FI_OPT_XPU_TRIGGER + 1 };

static bool driver_is_loaded(void) {
    return dlopen(DRIVER_FILE, RTLD_NOW | RTLD_NOLOAD) != NULL;
}

/* NULL for -FI_ENODATA. */
static struct fi_info *answer_to(uint64_t caps, int mr_mode) {
    struct fi_info *hints = hints_for((struct setup){.mr_mode = mr_mode}), *info = NULL;
    hints->caps = caps;
    int result = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info);
    fi_freeinfo(hints);
    CHECK(result == 0 || result == -FI_ENODATA);
    return result == 0 ? info : NULL;
}

/* It must be a process's first case. */
NAMED_CASE(the_driver_is_loaded_only_for_hints_that_ask) {
    const uint64_t requests[] = {0, FI_TAGGED, FI_MSG | FI_RMA | FI_ATOMIC};
    for (size_t i = 0; i < COUNT(requests); i++) {
        struct fi_info *info = answer_to(requests[i], FI_MR_HMEM);
        CHECK(info);
        EQUAL((info->caps | info->tx_attr->caps | info->rx_attr->caps) & FI_HMEM, 0);
        EQUAL(info->domain_attr->mr_mode & FI_MR_HMEM, 0);
        fi_freeinfo(info);
    }
    converse(OPEN(0));
    CHECK(!driver_is_loaded());
    fi_freeinfo(answer_to(FI_TAGGED | FI_HMEM, 0));
    CHECK(driver_is_loaded());
}

/* Needs a driver that is missing, fails or has no device, or FI_PLAIT_DEVICE_MEMORY=off. */
NAMED_CASE(device_memory_is_not_offered) {
    CHECK(!answer_to(FI_TAGGED | FI_HMEM, 0));
    CHECK(!answer_to(FI_TAGGED | FI_HMEM, FI_MR_HMEM));
    converse(OPEN(0));
}

CASE(the_need_for_descriptors_is_echoed_if_it_is_hinted) {
    const int modes[] = {0, FI_MR_HMEM};
    for (size_t i = 0; i < COUNT(modes); i++) {
        struct fi_info *info = answer_to(FI_TAGGED | FI_RMA | FI_ATOMIC | FI_HMEM, modes[i]);
        CHECK(info);
        CHECK(info->caps & info->tx_attr->caps & info->rx_attr->caps & FI_HMEM);
        EQUAL(info->domain_attr->mr_mode, modes[i]);
        fi_freeinfo(info);
    }
}

static void inject_and_converse(struct port *port) {
    converse(port);
    POST(fi_tinject(port->ep, patterned(8, 1), 8, port->peer, 1));
    receive_message(port, 8, 1);
}

CASE(under_descriptors_host_traffic_asks_nothing_of_the_driver) {
    struct port *port = OPEN(.caps = FI_HMEM, .mr_mode = FI_MR_HMEM);
    uint64_t queries = COUNTED(pointer_queries), copies = COUNTED(copies);
    inject_and_converse(port);
    EQUAL(COUNTED(pointer_queries), queries);
    EQUAL(COUNTED(copies), copies);
}

CASE(without_descriptors_each_pointer_is_asked_about) {
    struct port *port = OPEN(.caps = FI_HMEM);
    uint64_t queries = COUNTED(pointer_queries), copies = COUNTED(copies);
    inject_and_converse(port);
    CHECK(COUNTED(pointer_queries) >= queries + 6);
    EQUAL(COUNTED(copies), copies);
}

/* Open MPI registers a whole allocation, and sends from within it. */
CASE(a_descriptor_serves_any_part_of_its_region) {
    struct port *port = OPEN(.caps = FI_HMEM, .mr_mode = FI_MR_HMEM);
    struct buffer whole = new_buffer(NULL, DEVICE, 3 * MIB);
    OK(register_buffer(port, &whole, FI_HMEM_CUDA, FI_SEND | FI_RECV, FI_HMEM_DEVICE_ONLY));
    CHECK(whole.desc);
    struct buffer part = whole;
    size_t offset = MIB + 1 + rank;
    part.at += offset;
    part.size = MIB;
    if (rank == 0) {
        fill(whole.seen + offset, MIB, 1);
        post_send(port, part, port->peer, 1);
    } else {
        post_receive(port, part, 1, 0);
    }
    COMPLETES(rank == 0 ? port->tx : port->rx, part.at);
    UNTOUCHED(whole.seen, offset);
    HOLDS(whole.seen + offset, MIB, 1);
    UNTOUCHED(whole.seen + offset + MIB, 2 * MIB - offset);
    free_buffer(whole);
}

/* So Open MPI's matched receive does, and MPICH's puts and gets. */
CASE(a_descriptor_may_stand_for_an_array_of_it) {
    struct port *port = OPEN(.caps = FI_HMEM, .mr_mode = FI_MR_HMEM);
    struct buffer buffer = filled_buffer(port, DEVICE, KIB, 1);
    struct iovec halves[] = {{buffer.at, KIB / 2}, {buffer.at + KIB / 2, KIB / 2}};
    POST(fi_tsendv(port->ep, halves, buffer.desc, 2, port->peer, 1, buffer.at));
    receive_message(port, KIB, 1);
    COMPLETES(port->tx, buffer.at);
    free_buffer(buffer);
}

/* Other providers forgive both slips, and fabtests make them. */
CASE(any_descriptor_has_the_driver_say_where_a_buffer_is) {
    struct port *port = OPEN(.caps = FI_HMEM, .mr_mode = FI_MR_HMEM);
    struct buffer on_device = filled_buffer(port, DEVICE, MIB, 1);
    struct buffer on_host = filled_buffer(port, HOST, MIB, 2);
    on_host.desc = on_device.desc;
    on_device.desc = on_device.mr;
    post_send(port, on_device, port->peer, 1);
    receive_message(port, MIB, 1);
    COMPLETES(port->tx, on_device.at);
    post_send(port, on_host, port->peer, 2);
    receive_message(port, MIB, 2);
    COMPLETES(port->tx, on_host.at);
    free_buffer(on_device);
    free_buffer(on_host);
}

/* fi_msg(3) forbids it, but MPICH and fabtests do it. */
CASE(registered_device_memory_may_be_injected) {
    struct port *port = OPEN(.caps = FI_HMEM, .mr_mode = FI_MR_HMEM);
    converse(port);
    struct buffer buffer = filled_buffer(port, DEVICE, 100, 1);
    POST(fi_tinject(port->ep, buffer.at, buffer.size, port->peer, 1));
    free_buffer(buffer);
    receive_message(port, 100, 1);
}

CASE(the_descriptor_of_a_host_region_means_host_memory) {
    struct port *port = OPEN(.caps = FI_HMEM, .mr_mode = FI_MR_HMEM);
    struct buffer out = filled_buffer(NULL, HOST, MIB, 1);
    OK(register_buffer(port, &out, FI_HMEM_SYSTEM, FI_SEND, 0));
    uint64_t copies = COUNTED(copies);
    post_send(port, out, port->peer, 1);
    receive_message(port, MIB, 1);
    COMPLETES(port->tx, out.at);
    EQUAL(COUNTED(copies), copies);
    free_buffer(out);
}

CASE(other_kinds_of_device_are_refused) {
    const enum fi_hmem_iface others[] = {FI_HMEM_ROCR, FI_HMEM_ZE, FI_HMEM_NEURON};
    struct port *port = OPEN(.caps = FI_HMEM, .mr_mode = FI_MR_HMEM);
    struct buffer buffer = new_buffer(NULL, DEVICE, KIB);
    for (size_t i = 0; i < COUNT(others); i++)
        EQUAL(register_buffer(port, &buffer, others[i], FI_SEND, 0), -FI_ENOSYS);
    free_buffer(buffer);
}

CASE(options_that_forbid_staging_are_refused) {
    struct port *port = OPEN_ALONE(.caps = FI_HMEM);
    struct fid_ep *ep;
    OK(fi_endpoint(port->domain, port->info, &ep, NULL));
#define SET(name, type, value)                                                                     \
    fi_setopt(&ep->fid, FI_OPT_ENDPOINT, name, &(type){value}, sizeof(type))
    EQUAL(SET(CUDA_API_PERMITTED, bool, false), -FI_EOPNOTSUPP);
    EQUAL(SET(FI_OPT_FI_HMEM_P2P, int, FI_HMEM_P2P_REQUIRED), -FI_EOPNOTSUPP);
    OK(SET(CUDA_API_PERMITTED, bool, true));
    OK(SET(FI_OPT_FI_HMEM_P2P, int, FI_HMEM_P2P_ENABLED));
    OK(SET(FI_OPT_FI_HMEM_P2P, int, FI_HMEM_P2P_PREFERRED));
    OK(fi_close(&ep->fid));
}

static uint64_t held_of_the_driver(void) {
    return COUNTED(pinned_bytes) + COUNTED(open_streams) + COUNTED(open_events) +
           COUNTED(primary_context_holds) + COUNTED(ipc_opens) - COUNTED(ipc_closes);
}

CASE(endpoints_that_come_and_go_keep_nothing_of_the_driver) {
    uint64_t after_the_first = 0;
    for (int round = 0; round < 3; round++) {
        struct port *port = OPEN(.caps = FI_HMEM);
        move_message(port, DEVICE, 100, 1);
        move_message(port, DEVICE, MIB, 2);
        barrier();
        close_port(port);
        if (round == 0)
            after_the_first = held_of_the_driver();
        EQUAL(held_of_the_driver(), after_the_first);
    }
}
