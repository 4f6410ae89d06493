/* Handles, by which another process of the node maps an allocation: it opens the owner's memfd
 * through /proc. */
#include "standin.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

struct handle {
    struct origin origin;
    size_t size;
    ino_t inode;
    int file;
    uint32_t node;
};
_Static_assert(sizeof(struct handle) <= sizeof(CUipcMemHandle), "a handle has 64 bytes");

/* The nodes of a test bed share their processes, and differ in their names. */
static uint32_t this_node(void) {
    char name[256] = "";
    gethostname(name, sizeof name - 1);
    uint32_t hash = 0;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 31 + (unsigned char)*letter;
    return hash;
}

static ino_t inode_of(int file) {
    struct stat status;
    return fstat(file, &status) == 0 ? status.st_ino : 0;
}

/* It names the whole allocation, wherever in it `address` points. */
CUresult cuIpcGetMemHandle(CUipcMemHandle *opaque, CUdeviceptr address) {
    LOCKED;
    TRY(check_context());
    const struct range *range = range_at(address);
    if (!range || range->kind != DEVICE)
        return CUDA_ERROR_INVALID_VALUE;
    struct handle handle;
    memset(&handle, 0, sizeof handle);
    handle.origin.pid = getpid();
    handle.origin.buffer_id = range->buffer_id;
    handle.origin.start = range->start;
    handle.size = range->size;
    handle.inode = inode_of(range->file);
    handle.file = range->file;
    handle.node = this_node();
    memset(opaque, 0, sizeof *opaque);
    memcpy(opaque, &handle, sizeof handle);
    return CUDA_SUCCESS;
}

/* What this context has open at the same addresses of the same owner. */
static struct range *earlier_import(const struct handle *handle) {
    for (struct range *range = LIST_FIRST(&ranges); range; range = LIST_NEXT(range, link))
        if (range->kind == IMPORTED && range->context == current_context() &&
            range->origin.pid == handle->origin.pid &&
            overlap(range->origin.start, range->size, handle->origin.start, handle->size))
            return range;
    return NULL;
}

static struct range *map_owners_file(const struct handle *handle) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle->origin.pid, handle->file);
    struct stat status;
    if (stat(path, &status) != 0 || status.st_ino != handle->inode)
        return NULL;
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return NULL;
    struct range *range = map_device_file(IMPORTED, file, handle->size);
    close(file);
    if (range)
        range->origin = handle->origin;
    return range;
}

static CUresult import(CUdeviceptr *address, const struct handle *handle) {
    if (settings.no_ipc)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (handle->node != this_node())
        return CUDA_ERROR_INVALID_HANDLE;
    if (handle->origin.pid == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;
    struct range *range = earlier_import(handle);
    /* The owner has freed that one, and uses its address again. */
    if (range && range->origin.buffer_id != handle->origin.buffer_id)
        return CUDA_ERROR_ALREADY_MAPPED;
    range = range ? range : map_owners_file(handle);
    if (!range)
        return CUDA_ERROR_INVALID_HANDLE;
    range->opens++;
    *address = range->start;
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle opaque, unsigned flags) {
    LOCKED;
    TRY(check_context());
    if (flags & ~CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
        return CUDA_ERROR_INVALID_VALUE;
    struct handle handle;
    memcpy(&handle, &opaque, sizeof handle);
    CUresult result = import(address, &handle);
    counters.ipc_opens += result == CUDA_SUCCESS;
    counters.ipc_refusals += result != CUDA_SUCCESS;
    return result;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    LOCKED;
    wait_for_kernels();
    TRY(check_context());
    struct range *range = range_at(address);
    if (!range || range->kind != IMPORTED || range->start != address)
        return CUDA_ERROR_INVALID_VALUE;
    if (range->context != current_context())
        return CUDA_ERROR_INVALID_CONTEXT;
    counters.ipc_closes++;
    if (--range->opens == 0)
        unmap_device_file(range);
    return CUDA_SUCCESS;
}
