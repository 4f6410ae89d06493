/* Starting the driver, and what it says of its devices. */
#include "standin.h"

#include <stdio.h>

enum { VERSION = 12040 };

static _Atomic bool initialized;

CUresult check_initialized(void) {
    return initialized ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult check_device(CUdevice device) {
    TRY(check_initialized());
    return device >= 0 && device < settings.devices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuInit(unsigned flags) {
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (settings.broken)
        return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    if (!settings.devices)
        return CUDA_ERROR_NO_DEVICE;
    initialized = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = VERSION;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    TRY(check_device(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    TRY(check_initialized());
    *count = settings.devices;
    return CUDA_SUCCESS;
}

/* In capitals, as the real driver writes it and sysfs does not. */
CUresult cuDeviceGetPCIBusId(char *text, int size, CUdevice device) {
    TRY(check_device(device));
    const char *given = settings.bus_ids;
    for (int skipped = 0; given && skipped < device; skipped++) {
        given = strchr(given, ',');
        given = given ? given + 1 : NULL;
    }
    if (given)
        snprintf(text, size, "%.*s", (int)strcspn(given, ","), given);
    else
        snprintf(text, size, "0000:%02X:00.0", 0xCA + device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice device) {
    TRY(check_device(device));
    *value = attribute == CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING ||
             attribute == CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY;
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    TRY(check_device(device));
    TRY(check_device(peer));
    *can = device != peer;
    return CUDA_SUCCESS;
}
