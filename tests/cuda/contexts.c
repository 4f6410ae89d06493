/* Contexts, and each thread's stack of them. A context's struct is never freed, so a stale handle
 * gives an error. */
#include "standin.h"

enum { MAX_DEPTH = 16 };

static struct context primaries[MAX_DEVICES];
static _Thread_local struct context *stack[MAX_DEPTH];
static _Thread_local int depth;

struct context *current_context(void) {
    return depth ? stack[depth - 1] : NULL;
}

CUresult check_context(void) {
    TRY(check_initialized());
    if (!depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    return current_context()->holds ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    LOCKED;
    TRY(check_device(device));
    *context = &primaries[device];
    primaries[device].device = device;
    primaries[device].holds++;
    counters.primary_context_holds++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    LOCKED;
    TRY(check_device(device));
    if (!primaries[device].holds)
        return CUDA_ERROR_INVALID_CONTEXT;
    primaries[device].holds--;
    counters.primary_context_holds--;
    return CUDA_SUCCESS;
}

/* It frees the context's memory, streams and events, whoever retains it. */
CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
    LOCKED;
    TRY(check_device(device));
    struct context *context = &primaries[device];
    for (struct range *range = LIST_FIRST(&ranges), *next; range; range = next) {
        next = LIST_NEXT(range, link);
        if (range->context != context)
            continue;
        if (on_device(range))
            unmap_device_file(range);
        else
            remove_range(range);
    }
    context->resets++;
    context->default_stream = NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    LOCKED;
    TRY(check_initialized());
    *id = (uintptr_t)context + ((unsigned long long)context->resets << 48);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    LOCKED;
    TRY(check_device(device));
    *flags = 0;
    *active = primaries[device].holds > 0;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) {
    (void)flags;
    TRY(check_device(device));
    *context = zeroed(sizeof **context);
    **context = (struct context){.device = device, .holds = 1};
    return cuCtxPushCurrent_v2(*context);
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    TRY(check_initialized());
    *context = current_context();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    TRY(check_initialized());
    if (depth)
        depth--;
    return context ? cuCtxPushCurrent_v2(context) : CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    TRY(check_initialized());
    if (!context)
        return CUDA_ERROR_INVALID_VALUE;
    if (depth == MAX_DEPTH)
        fault("a thread has pushed %d contexts and popped none", MAX_DEPTH);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    TRY(check_initialized());
    if (!depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (context)
        *context = current_context();
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    LOCKED;
    TRY(check_context());
    *device = current_context()->device;
    return CUDA_SUCCESS;
}
