/* Pinned host memory. Nothing is really locked; it is only known and counted. */
#include "standin.h"

#include <sys/mman.h>

static CUresult check_room(size_t size) {
    TRY(check_context());
    if (!size)
        return CUDA_ERROR_INVALID_VALUE;
    bool fits = counters.pinned_bytes + size <= settings.max_pinned_bytes;
    return fits ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static void pin(enum range_kind kind, const void *address, size_t size) {
    add_range(kind, (CUdeviceptr)address, size);
    counters.pinned_bytes += size;
    if (counters.pinned_bytes > counters.peak_pinned_bytes)
        counters.peak_pinned_bytes = counters.pinned_bytes;
}

/* Waits for its copies, as the real driver does. Gives its size, or 0 if there is no such range. */
static size_t unpin(enum range_kind kind, const void *address) {
    struct range *range = range_at((CUdeviceptr)address);
    if (!range || range->kind != kind || range->start != (CUdeviceptr)address)
        return 0;
    finish_copies_of(range);
    size_t size = range->size;
    counters.pinned_bytes -= size;
    remove_range(range);
    return size;
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) {
    (void)flags;
    LOCKED;
    TRY(check_room(size));
    int sharing = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, sharing, -1, 0);
    if (start == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    pin(HOST_ALLOCATED, start, size);
    *address = start;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *address) {
    LOCKED;
    TRY(check_context());
    size_t size = unpin(HOST_ALLOCATED, address);
    if (!size)
        return CUDA_ERROR_INVALID_VALUE;
    munmap(address, size);
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister_v2(void *address, size_t size, unsigned flags) {
    (void)flags;
    LOCKED;
    TRY(check_room(size));
    if (standin_is_device(address))
        return CUDA_ERROR_INVALID_VALUE;
    if (range_overlapping((CUdeviceptr)address, size))
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    pin(HOST_REGISTERED, address, size);
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *address) {
    LOCKED;
    TRY(check_context());
    return unpin(HOST_REGISTERED, address) ? CUDA_SUCCESS : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
}
