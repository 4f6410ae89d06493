/* The names of errors, and the calls that Open MPI links but that only ever fail here. */
#include "standin.h"

#define NAME(error)                                                                                \
    case error:                                                                                    \
        *name = #error;                                                                            \
        return CUDA_SUCCESS

CUresult cuGetErrorName(CUresult error, const char **name) {
    switch (error) {
        NAME(CUDA_SUCCESS);
        NAME(CUDA_ERROR_INVALID_VALUE);
        NAME(CUDA_ERROR_OUT_OF_MEMORY);
        NAME(CUDA_ERROR_NOT_INITIALIZED);
        NAME(CUDA_ERROR_NO_DEVICE);
        NAME(CUDA_ERROR_INVALID_DEVICE);
        NAME(CUDA_ERROR_INVALID_CONTEXT);
        NAME(CUDA_ERROR_ALREADY_MAPPED);
        NAME(CUDA_ERROR_INVALID_HANDLE);
        NAME(CUDA_ERROR_NOT_FOUND);
        NAME(CUDA_ERROR_NOT_READY);
        NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
        NAME(CUDA_ERROR_CONTEXT_IS_DESTROYED);
        NAME(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
        NAME(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
        NAME(CUDA_ERROR_NOT_SUPPORTED);
        NAME(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
    }
    *name = NULL;
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    return cuGetErrorName(error, text);
}

#define ALWAYS_FAILS(function, error)                                                              \
    __attribute__((visibility("default"))) CUresult function(void) {                               \
        return error;                                                                              \
    }

/* No memory here comes from a pool or from cuMemCreate. */
ALWAYS_FAILS(cuMemRetainAllocationHandle, CUDA_ERROR_INVALID_VALUE)
ALWAYS_FAILS(cuMemGetAllocationPropertiesFromHandle, CUDA_ERROR_INVALID_VALUE)
ALWAYS_FAILS(cuMemGetAccess, CUDA_ERROR_INVALID_VALUE)
ALWAYS_FAILS(cuMemRelease, CUDA_ERROR_INVALID_VALUE)
ALWAYS_FAILS(cuMemPoolGetAccess, CUDA_ERROR_INVALID_VALUE)
ALWAYS_FAILS(cuIpcGetEventHandle, CUDA_ERROR_NOT_SUPPORTED)
