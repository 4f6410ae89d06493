/* The memory that the driver knows, and what it tells of a pointer. Ranges never overlap. */
#include "standin.h"

enum { NO_ORDINAL = -2 };

struct range_list ranges;

struct range *add_range(enum range_kind kind, CUdeviceptr start, size_t size) {
    static uint64_t last_buffer_id;
    struct range *range = zeroed(sizeof *range);
    *range = (struct range){.start = start,
                            .size = size,
                            .kind = kind,
                            .context = current_context(),
                            .buffer_id = ++last_buffer_id,
                            .view = (char *)start};
    LIST_INSERT_HEAD(&ranges, range, link);
    return range;
}

void remove_range(struct range *range) {
    LIST_REMOVE(range, link);
    free(range);
}

struct range *range_overlapping(CUdeviceptr start, size_t size) {
    for (struct range *range = LIST_FIRST(&ranges); range; range = LIST_NEXT(range, link))
        if (overlap(start, size, range->start, range->size))
            return range;
    return NULL;
}

struct range *range_at(CUdeviceptr address) {
    return range_overlapping(address, 1);
}

/* `range` is NULL for plain host memory. */
static CUresult describe(void *value, CUpointer_attribute attribute, const struct range *range,
                         CUdeviceptr address) {
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)value = range ? range->context : NULL;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value = on_device(range) ? CU_MEMORYTYPE_DEVICE
                             : range          ? CU_MEMORYTYPE_HOST
                                              : 0;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *(CUdeviceptr *)value = range ? address : 0;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        *(unsigned *)value = range && range->sync_memops;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *(unsigned long long *)value = range ? range->buffer_id : 0;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)value = range && range->kind == MANAGED;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = range ? range->context->device : NO_ORDINAL;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr *)value = range ? range->start : 0;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)value = range ? range->size : 0;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        *(void **)value = NULL;
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerGetAttributes(unsigned count, const CUpointer_attribute *attributes,
                                void **values, CUdeviceptr address) {
    LOCKED;
    TRY(check_initialized());
    counters.pointer_queries++;
    const struct range *range = range_at(address);
    for (unsigned i = 0; i < count; i++)
        TRY(describe(values[i], attributes[i], range, address));
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    LOCKED;
    TRY(check_initialized());
    counters.pointer_queries++;
    const struct range *range = range_at(address);
    return range ? describe(value, attribute, range, address) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
                               CUdeviceptr address) {
    LOCKED;
    TRY(check_initialized());
    struct range *range = range_at(address);
    if (!range || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return CUDA_ERROR_INVALID_VALUE;
    range->sync_memops = *(const unsigned *)value;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *size, CUdeviceptr address) {
    LOCKED;
    TRY(check_context());
    const struct range *range = range_at(address);
    if (!range)
        return CUDA_ERROR_NOT_FOUND;
    if (start)
        *start = range->start;
    if (size)
        *size = range->size;
    return CUDA_SUCCESS;
}
