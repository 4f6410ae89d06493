/* Streams and events. Each piece of work gets its time when it is queued, and is done, in its
 * stream's order, by the first call after that time that asks for it.
 *
 * A failed copy is told once: by the next event of its stream, or else by the stream. */
#include "standin.h"

#include <math.h>

/* A copy, or the recording of an event. */
struct work {
    double due;
    struct copy copy;
    struct event *event;
    STAILQ_ENTRY(work) link;
};

/* Never freed, so that a stale handle gives an error. */
struct stream {
    struct context *context;
    unsigned resets;
    bool blocking, destroyed;
    double idle_at;
    CUresult failure;
    STAILQ_HEAD(, work) queue;
    SLIST_ENTRY(stream) link;
};

struct event {
    struct context *context;
    unsigned resets;
    struct stream *stream;
    struct work *recording; /* NULL once it has happened */
    double due;
    CUresult result;
};

static SLIST_HEAD(, stream) streams;

#define EACH_STREAM(name)                                                                          \
    for (struct stream * (name) = SLIST_FIRST(&streams); (name); (name) = SLIST_NEXT(name, link))

static struct stream *add_stream(bool blocking) {
    struct stream *stream = zeroed(sizeof *stream);
    stream->context = current_context();
    stream->resets = stream->context->resets;
    stream->blocking = blocking;
    STAILQ_INIT(&stream->queue);
    SLIST_INSERT_HEAD(&streams, stream, link);
    return stream;
}

CUresult resolve_stream(CUstream *stream) {
    TRY(check_context());
    struct context *context = current_context();
    if (!*stream && !context->default_stream)
        context->default_stream = add_stream(true);
    if (!*stream)
        *stream = context->default_stream;
    if ((*stream)->resets != (*stream)->context->resets)
        fault("a stream is used that a reset has freed");
    if (!(*stream)->context->holds)
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    return (*stream)->destroyed ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
}

static struct work *enqueue(struct stream *stream, double due) {
    struct work *work = zeroed(sizeof *work);
    work->due = due;
    stream->idle_at = due;
    STAILQ_INSERT_TAIL(&stream->queue, work, link);
    return work;
}

void enqueue_copy(struct stream *stream, struct copy copy, double *engine_free) {
    double start = fmax(now() + settings.latency, fmax(stream->idle_at, *engine_free));
    *engine_free = start + (double)copy.size * settings.seconds_per_byte;
    enqueue(stream, *engine_free)->copy = copy;
}

static CUresult take_failure(struct stream *stream) {
    CUresult failure = stream->failure;
    stream->failure = CUDA_SUCCESS;
    return failure;
}

static void work_until(struct stream *stream, double time) {
    for (struct work *work; (work = STAILQ_FIRST(&stream->queue)) && work->due <= time;) {
        STAILQ_REMOVE_HEAD(&stream->queue, link);
        CUresult result = work->copy.size ? perform_copy(&work->copy) : CUDA_SUCCESS;
        if (result != CUDA_SUCCESS)
            stream->failure = result;
        if (work->event) {
            work->event->recording = NULL;
            work->event->result = take_failure(stream);
        }
        free(work);
    }
}

/* The bytes move ahead of the wait, so that moving them adds nothing to the modelled time. */
static void finish_until(struct stream *stream, double time) {
    work_until(stream, time);
    if (time > now())
        wait_unlocked_until(time);
}

static bool stream_touches(const struct stream *stream, const struct range *range) {
    for (struct work *work = STAILQ_FIRST(&stream->queue); work; work = STAILQ_NEXT(work, link))
        if (overlap(work->copy.to, work->copy.size, range->start, range->size) ||
            overlap(work->copy.from, work->copy.size, range->start, range->size))
            return true;
    return false;
}

bool has_pending_copy(const struct range *range) {
    EACH_STREAM(stream) {
        if (stream_touches(stream, range))
            return true;
    }
    return false;
}

void finish_copies_of(const struct range *range) {
    EACH_STREAM(stream) {
        if (stream_touches(stream, range))
            finish_until(stream, stream->idle_at);
    }
}

void finish_blocking_streams(void) {
    EACH_STREAM(stream) {
        if (stream->context == current_context() && stream->blocking)
            finish_until(stream, stream->idle_at);
    }
}

CUresult cuCtxSynchronize(void) {
    LOCKED;
    TRY(check_context());
    EACH_STREAM(stream) {
        if (stream->context == current_context())
            finish_until(stream, stream->idle_at);
    }
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    LOCKED;
    TRY(check_context());
    *stream = add_stream(!(flags & CU_STREAM_NON_BLOCKING));
    counters.open_streams++;
    return CUDA_SUCCESS;
}

/* Its work stays queued, as in the real driver, which does not wait for it. */
CUresult cuStreamDestroy_v2(CUstream stream) {
    LOCKED;
    if (!stream)
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(resolve_stream(&stream));
    stream->destroyed = true;
    counters.open_streams--;
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
    LOCKED;
    TRY(resolve_stream(&stream));
    work_until(stream, now());
    return STAILQ_EMPTY(&stream->queue) ? take_failure(stream) : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream) {
    LOCKED;
    check_no_capture(__func__);
    TRY(resolve_stream(&stream));
    finish_until(stream, stream->idle_at);
    return take_failure(stream);
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    (void)flags;
    LOCKED;
    TRY(check_context());
    *event = zeroed(sizeof **event);
    (*event)->context = current_context();
    (*event)->resets = current_context()->resets;
    counters.open_events++;
    return CUDA_SUCCESS;
}

static CUresult check_event(const struct event *event) {
    TRY(check_initialized());
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    if (event->resets != event->context->resets)
        fault("an event is used that a reset has freed");
    return event->context->holds ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

static void forget_recording(struct event *event) {
    if (event->recording)
        event->recording->event = NULL;
}

CUresult cuEventDestroy_v2(CUevent event) {
    LOCKED;
    TRY(check_context());
    TRY(check_event(event));
    forget_recording(event);
    free(event);
    counters.open_events--;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    LOCKED;
    TRY(resolve_stream(&stream));
    TRY(check_event(event));
    if (event->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    forget_recording(event);
    event->stream = stream;
    event->due = stream->idle_at;
    event->recording = enqueue(stream, event->due);
    event->recording->event = event;
    return CUDA_SUCCESS;
}

/* The one call on an event that needs no current context. */
CUresult cuEventQuery(CUevent event) {
    LOCKED;
    check_no_capture(__func__);
    TRY(check_event(event));
    if (now() < event->due)
        return CUDA_ERROR_NOT_READY;
    if (event->recording)
        work_until(event->stream, event->due);
    return event->result;
}

CUresult cuEventSynchronize(CUevent event) {
    LOCKED;
    TRY(check_context());
    TRY(check_event(event));
    if (event->stream)
        finish_until(event->stream, event->due);
    return event->result;
}
