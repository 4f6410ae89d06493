/* The stand-in driver is as strict as the cases on device memory need it to be. */
#include "../gpu.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define ADDRESS(buffer) ((CUdeviceptr)(buffer).at)

static CUstream new_stream(void) {
    CUstream stream;
    OK(DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

static CUevent start_copy(struct buffer to, struct buffer from, CUstream stream) {
    CUevent event;
    OK(DRIVER(cuEventCreate)(&event, 0));
    OK(DRIVER(cuMemcpyAsync)(ADDRESS(to), ADDRESS(from), from.size, stream));
    OK(DRIVER(cuEventRecord)(event, stream));
    return event;
}

static CUresult outcome_of(CUevent event) {
    CUresult result;
    while ((result = DRIVER(cuEventQuery)(event)) == CUDA_ERROR_NOT_READY)
        sleep_ms(1);
    return result;
}

static int signal_that_ends(void (*act)(struct buffer), struct buffer buffer) {
    pid_t child = fork();
    if (child == 0) {
        signal(SIGSEGV, SIG_DFL);
        signal(SIGABRT, SIG_DFL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        act(buffer);
        _exit(0);
    }
    int status;
    EQUAL(waitpid(child, &status, 0), child);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

static void touch(struct buffer buffer) {
    (void)*(volatile uint8_t *)buffer.at;
}

static void free_under_a_copy(struct buffer buffer) {
    start_copy(buffer, new_buffer(NULL, HOST, buffer.size), new_stream());
    free_buffer(buffer);
}

CASE(a_touch_by_the_cpu_and_a_free_under_a_copy_are_fatal) {
    EQUAL(signal_that_ends(touch, new_buffer(NULL, DEVICE, 8)), SIGSEGV);
    EQUAL(signal_that_ends(touch, new_buffer(NULL, MANAGED, 8)), 0);
    EQUAL(signal_that_ends(free_under_a_copy, new_buffer(NULL, DEVICE, 8)), SIGABRT);
}

/* Needs STANDIN_MBIT=400. */
CASE(a_copy_takes_its_time_and_reads_its_source_late) {
    struct buffer from = filled_buffer(NULL, HOST, MIB, 1), to = new_buffer(NULL, DEVICE, MIB);
    int64_t start = now_ms();
    CUevent event = start_copy(to, from, new_stream());
    fill(from.seen, MIB, 2);
    UNTOUCHED(to.seen, MIB);
    OK(outcome_of(event));
    CHECK(now_ms() - start >= 20);
    HOLDS(to.seen, MIB, 2);
    EQUAL(COUNTED(unpinned_bytes), MIB);
}

CASE(a_poisoned_copy_fails_and_the_next_does_not) {
    struct buffer host = new_buffer(NULL, HOST, 8), device = new_buffer(NULL, DEVICE, 8);
    struct buffer sound = new_buffer(NULL, DEVICE, 8);
    CUstream stream = new_stream();
    DRIVER(standin_poison)(device.at + 7, 1, POISON_AT_CALL);
    CHECK(DRIVER(cuMemcpyAsync)(ADDRESS(host), ADDRESS(device), 8, stream) != CUDA_SUCCESS);
    DRIVER(standin_poison)(device.at + 7, 1, POISON_AT_COMPLETION);
    CUevent failing = start_copy(host, device, stream), next = start_copy(host, sound, stream);
    OK(outcome_of(next));
    EQUAL(outcome_of(failing), CUDA_ERROR_ILLEGAL_ADDRESS);
}

CASE(a_call_without_a_context_fails) {
    CUstream stream = new_stream();
    CUcontext context;
    OK(DRIVER(cuCtxPopCurrent_v2)(&context));
    EQUAL(DRIVER(cuStreamSynchronize)(stream), CUDA_ERROR_INVALID_CONTEXT);
    OK(DRIVER(cuCtxPushCurrent_v2)(context));
    OK(DRIVER(cuStreamSynchronize)(stream));
}

static CUipcMemHandle swap_handles(struct buffer buffer) {
    CUipcMemHandle mine, theirs;
    CUdeviceptr opened;
    OK(DRIVER(cuIpcGetMemHandle)(&mine, ADDRESS(buffer)));
    EQUAL(DRIVER(cuIpcOpenMemHandle_v2)(&opened, mine, 0), CUDA_ERROR_INVALID_CONTEXT);
    swap(&mine, &theirs, sizeof mine);
    return theirs;
}

CASE(a_handle_opens_elsewhere_once_that_of_the_freed_memory_is_closed) {
    struct buffer first = filled_buffer(NULL, DEVICE, KIB, rank);
    CUdeviceptr old, fresh;
    OK(DRIVER(cuIpcOpenMemHandle_v2)(&old, swap_handles(first), 0));
    void *bytes = blank(KIB);
    OK(DRIVER(cuMemcpyDtoH_v2)(bytes, old + MARGIN, KIB));
    HOLDS(bytes, KIB, 1 - rank);
    barrier();
    free_buffer(first);
    struct buffer second = new_buffer(NULL, DEVICE, KIB);
    CHECK(second.at == first.at);
    CUipcMemHandle handle = swap_handles(second);
    EQUAL(DRIVER(cuIpcOpenMemHandle_v2)(&fresh, handle, 0), CUDA_ERROR_ALREADY_MAPPED);
    OK(DRIVER(cuIpcCloseMemHandle)(old));
    OK(DRIVER(cuIpcOpenMemHandle_v2)(&fresh, handle, 0));
}
