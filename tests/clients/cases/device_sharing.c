/* The driver is the application's too, which starts it, runs kernels, captures and resets. */
#include "../gpu.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

/* It must be a process's only case. */
NAMED_CASE(on_a_node_with_a_gpu_the_application_starts_the_driver) {
    OK(unshare(CLONE_NEWNS));
    OK(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
    OK(mount("none", "/dev", "tmpfs", 0, NULL));
    OK(close(creat("/dev/nvidiactl", 0600)));
    struct fi_info *hints = hints_for((struct setup){.caps = FI_HMEM}), *info;
    OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
    fi_freeinfo(hints);
    fi_freeinfo(info);
    OK(umount("/dev"));

    struct port *port = OPEN(.caps = FI_HMEM);
    converse(port);
    typeof(&cuDeviceGetCount) count = dlsym(dlopen(DRIVER_FILE, RTLD_NOW), "cuDeviceGetCount");
    EQUAL(count(&(int){0}), CUDA_ERROR_NOT_INITIALIZED);
    move_message(port, DEVICE, MIB, 1);
}

DEVICE_CASE(the_applications_copies_into_a_buffer_are_made_to_wait, .caps = FI_HMEM) {
    struct buffer buffer = new_buffer(port, DEVICE, KIB);
    post_send(port, buffer, port->peer, 1);
    unsigned waits = 0;
    OK(DRIVER(cuPointerGetAttribute)(&waits, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                                     (CUdeviceptr)buffer.at));
    EQUAL(waits, 1);
    COMPLETES(port->tx, buffer.at);
    post_receive(port, buffer, 1, 0);
    COMPLETES(port->rx, buffer.at);
    free_buffer(buffer);
}

CASE(copies_do_not_spoil_the_capture_of_a_graph) {
    struct port *port = OPEN(.caps = FI_HMEM);
    DRIVER(standin_act)(CAPTURING);
    move_message(port, DEVICE, 100, 1);
    move_message(port, DEVICE, MIB, 2);
    DRIVER(standin_act)(RESTING);
    unsigned mode = 0;
    OK(DRIVER(cuThreadExchangeStreamCaptureMode)(&mode));
    EQUAL(mode, 0);
}

CASE(an_endpoint_outlives_resets_of_its_device) {
    struct port *port = OPEN(.caps = FI_HMEM);
    for (int round = 0; round < 2; round++) {
        move_message(port, DEVICE, 100, 1);
        move_message(port, DEVICE, MIB, 2);
        barrier();
        OK(DRIVER(cuDevicePrimaryCtxReset_v2)(0));
    }
}

/* Needs IPC. */
NAMED_CASE(messages_flow_while_an_idle_mapping_waits_for_a_kernel) {
    struct port *port = OPEN(.caps = FI_HMEM);
    move_message(port, DEVICE, MIB, 1);
    DRIVER(standin_act)(COMPUTING);
    while (rank == 1 && COUNTED(waits_for_kernels) == 0)
        progress();
    converse(port);
    DRIVER(standin_act)(RESTING);
    while (COUNTED(ipc_closes) < COUNTED(ipc_opens))
        progress();
}
