/* No kernel is ever run. A test says when one is, or when it captures a graph, and the calls that
 * the real driver then holds up or refuses do likewise. */
#include "standin.h"

static _Atomic enum standin_activity activity;
static _Thread_local unsigned capture_mode;

void standin_act(enum standin_activity next) {
    activity = next;
}

CUresult cuThreadExchangeStreamCaptureMode(unsigned *mode) {
    unsigned last = capture_mode;
    capture_mode = *mode;
    *mode = last;
    return CUDA_SUCCESS;
}

void check_no_capture(const char *call) {
    if (activity == CAPTURING && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED)
        fault("%s has spoilt the capture of a graph", call);
}

void wait_for_kernels(void) {
    counters.waits_for_kernels += activity == COMPUTING;
    while (activity == COMPUTING)
        wait_unlocked_until(now() + 1e-3);
}
