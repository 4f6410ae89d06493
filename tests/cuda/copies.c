/* Copies: what they may touch, how they are counted, and which of them fail. */
#include "standin.h"

/* A device has a copy engine for each, which all its streams share. */
enum direction { HOST_TO_HOST, TO_HOST, TO_DEVICE, DEVICE_TO_DEVICE, DIRECTIONS };

static double engine_free[MAX_DEVICES][DIRECTIONS];

/* One end of a copy. */
struct end {
    const struct range *range; /* NULL for memory that is not pinned */
    char *bytes;
    enum standin_poison poison;
};

static CUresult find_end(struct end *end, CUdeviceptr address, size_t size) {
    const struct range *range = range_at(address);
    *end = (struct end){.range = range, .bytes = (char *)address};
    if (!range && standin_is_device(end->bytes))
        fault("a copy touches %#llx, which is not allocated", address);
    if (!range)
        return address ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    size_t offset = address - range->start;
    if (size > range->size - offset)
        return CUDA_ERROR_INVALID_VALUE;
    end->bytes = range->view + offset;
    const struct shared_page *shared = range->shared;
    if (shared && shared->freed)
        fault("a copy touches memory that process %d has freed", range->origin.pid);
    if (shared && shared->poison && offset < shared->poison_end &&
        shared->poison_start < offset + size)
        end->poison = shared->poison;
    return CUDA_SUCCESS;
}

static CUresult find_ends(struct end *to, struct end *from, const struct copy *copy) {
    TRY(find_end(to, copy->to, copy->size));
    return find_end(from, copy->from, copy->size);
}

static enum direction direction_of(const struct end *to, const struct end *from) {
    if (on_device(to->range))
        return on_device(from->range) ? DEVICE_TO_DEVICE : TO_DEVICE;
    return on_device(from->range) ? TO_HOST : HOST_TO_HOST;
}

static void count(const struct end *to, const struct end *from, size_t size) {
    uint64_t *const bytes[DIRECTIONS] = {
        [HOST_TO_HOST] = &counters.bytes_host_to_host,
        [TO_HOST] = &counters.bytes_to_host,
        [TO_DEVICE] = &counters.bytes_to_device,
        [DEVICE_TO_DEVICE] = &counters.bytes_device_to_device,
    };
    counters.copies++;
    *bytes[direction_of(to, from)] += size;
    if (!to->range || !from->range) {
        counters.unpinned_copies++;
        counters.unpinned_bytes += size;
    }
    if ((to->range && to->range->kind == IMPORTED) ||
        (from->range && from->range->kind == IMPORTED))
        counters.ipc_bytes += size;
}

CUresult perform_copy(const struct copy *copy) {
    struct end to, from;
    TRY(find_ends(&to, &from, copy));
    if (to.poison || from.poison) {
        counters.failed_copies++;
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    memmove(to.bytes, from.bytes, copy->size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to_address, CUdeviceptr from_address, size_t size,
                       CUstream stream) {
    LOCKED;
    TRY(resolve_stream(&stream));
    if (!size)
        return CUDA_SUCCESS;
    struct copy copy = {.to = to_address, .from = from_address, .size = size};
    struct end to, from;
    TRY(find_ends(&to, &from, &copy));
    if (to.poison == POISON_AT_CALL || from.poison == POISON_AT_CALL) {
        counters.failed_copies++;
        return CUDA_ERROR_INVALID_VALUE;
    }
    count(&to, &from, size);
    enqueue_copy(stream, copy, &engine_free[current_context()->device][direction_of(&to, &from)]);
    return CUDA_SUCCESS;
}

/* The calls that wait are for tests to fill and check with: they take no time and ignore poison. */
CUresult cuMemcpy(CUdeviceptr to_address, CUdeviceptr from_address, size_t size) {
    LOCKED;
    TRY(check_context());
    finish_blocking_streams();
    if (!size)
        return CUDA_SUCCESS;
    struct end to, from;
    TRY(find_ends(&to, &from,
                  &(struct copy){.to = to_address, .from = from_address, .size = size}));
    memmove(to.bytes, from.bytes, size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size) {
    return cuMemcpy(to, (CUdeviceptr)from, size);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size) {
    return cuMemcpy((CUdeviceptr)to, from, size);
}

CUresult cuMemsetD8_v2(CUdeviceptr address, unsigned char value, size_t size) {
    LOCKED;
    TRY(check_context());
    finish_blocking_streams();
    if (!size)
        return CUDA_SUCCESS;
    struct end to;
    TRY(find_end(&to, address, size));
    if (!to.range)
        return CUDA_ERROR_INVALID_VALUE;
    memset(to.bytes, value, size);
    return CUDA_SUCCESS;
}

void standin_poison(const void *address, size_t size, enum standin_poison when) {
    LOCKED;
    const struct range *range = range_at((CUdeviceptr)address);
    if (!on_device(range))
        fault("%p cannot be poisoned, as it is not device memory", address);
    range->shared->poison_start = (CUdeviceptr)address - range->start;
    range->shared->poison_end = range->shared->poison_start + size;
    range->shared->poison = when;
}
