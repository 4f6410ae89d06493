/* Device memory from the stand-in driver, for the stacks that set STANDIN_MBIT. */
#include "../../cuda/back_door.h"
#include "../../cuda/driver.h"
#include "util.h"
#include "works.h"

#include <dlfcn.h>

#define DRIVER(function) ((typeof(&(function)))dlsym(driver, #function))

static char *device_arena, *device_view;

void open_device(void) {
    if (!getenv("STANDIN_MBIT"))
        return;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver || !DRIVER(standin_view))
        DIE("cannot load the stand-in driver");
    CUcontext context;
    CUdeviceptr address;
    if (DRIVER(cuInit)(0) || DRIVER(cuDevicePrimaryCtxRetain)(&context, 0) ||
        DRIVER(cuCtxSetCurrent)(context) || DRIVER(cuMemAlloc_v2)(&address, ARENA_SIZE))
        DIE("the stand-in driver gives no memory");
    device_arena = (char *)address;
    device_view = DRIVER(standin_view)(device_arena, ARENA_SIZE, NULL);
}

/* Stamps go through the back door, and so cost what they cost in host memory. */
void work_device_latency(struct work *work) {
    if (!device_arena)
        DIE("this stack has no device");
    work->arena = device_view;
    work->arena_for_link = device_arena;
    work_latency(work);
}
