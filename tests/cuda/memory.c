/* Device and managed memory. An allocation's bytes lie in a memfd, which only the driver maps. Its
 * device address lies in an arena without access, so the CPU faults there and system calls fail. */
#include "standin.h"

#include <sys/mman.h>
#include <unistd.h>

#define ARENA_SIZE (8ULL << 30)

static CUdeviceptr arena;

__attribute__((constructor)) static void reserve_arena(void) {
    void *start = mmap(NULL, ARENA_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        fault("cannot reserve the device's addresses");
    arena = (CUdeviceptr)start;
}

/* The lowest that is free, so that a freed address soon comes back. 0 if there is none. */
static CUdeviceptr free_device_address(size_t size) {
    CUdeviceptr start = arena;
    for (const struct range *taken; (taken = range_overlapping(start, size + PAGE));) {
        start = (taken->start + taken->size + 2 * PAGE - 1) / PAGE * PAGE;
        if (start > arena + ARENA_SIZE)
            return 0;
    }
    return size <= arena + ARENA_SIZE - start ? start : 0;
}

struct range *map_device_file(enum range_kind kind, int file, size_t size) {
    CUdeviceptr start = free_device_address(size);
    if (!start)
        return NULL;
    char *mapped = mmap(NULL, PAGE + size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED)
        return NULL;
    char *view = mapped + PAGE;
    struct range *range = add_range(kind, kind == MANAGED ? (CUdeviceptr)view : start, size);
    range->shared = (struct shared_page *)mapped;
    range->view = view;
    return range;
}

void unmap_device_file(struct range *range) {
    if (has_pending_copy(range))
        fault("device memory at %#llx is given up under a copy", range->start);
    munmap(range->shared, PAGE + range->size);
    remove_range(range);
}

static CUresult allocate(enum range_kind kind, CUdeviceptr *address, size_t size) {
    LOCKED;
    TRY(check_context());
    if (!size)
        return CUDA_ERROR_INVALID_VALUE;
    int file = memfd_create("device memory", MFD_CLOEXEC);
    if (file < 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct range *range = NULL;
    if (ftruncate(file, (off_t)(PAGE + size)) == 0)
        range = map_device_file(kind, file, size);
    if (!range) {
        close(file);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    range->file = file;
    *address = range->start;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    return allocate(DEVICE, address, size);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
    return flags ? allocate(MANAGED, address, size) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    LOCKED;
    TRY(check_context());
    struct range *range = range_at(address);
    if (!range || range->start != address || (range->kind != DEVICE && range->kind != MANAGED))
        return CUDA_ERROR_INVALID_VALUE;
    range->shared->freed = true;
    close(range->file);
    unmap_device_file(range);
    return CUDA_SUCCESS;
}

bool standin_is_device(const void *address) {
    return (CUdeviceptr)address - arena < ARENA_SIZE;
}

void *standin_view(const void *address, size_t size, uint64_t *buffer_id) {
    LOCKED;
    const struct range *range = range_at((CUdeviceptr)address);
    if (!on_device(range))
        return NULL;
    size_t offset = (CUdeviceptr)address - range->start;
    if (buffer_id)
        *buffer_id = range->buffer_id;
    return size <= range->size - offset ? range->view + offset : NULL;
}
