/* Learns from userfaultfd which memory is unmapped, as libfabric's own monitor does. The ranges are
 * registered for write protection and never protected, so no access to them ever faults. */
#include "strict.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

enum { LOG_SIZE = 1 << 16 };

/* munmap waits until its event is read, so nothing may allocate or free under this lock. */
static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static struct range unmapped[LOG_SIZE];
static uint64_t log_end;
static int events = -1;

static struct range range_of(const struct uffd_msg *event) {
    if (event->event == UFFD_EVENT_REMAP)
        return (struct range){event->arg.remap.from, event->arg.remap.from + event->arg.remap.len};
    return (struct range){event->arg.remove.start, event->arg.remove.end};
}

static void *log_events(void *unused) {
    struct pollfd watched = {events, POLLIN, 0};
    while (poll(&watched, 1, -1) < 0 || watched.revents == POLLIN) {
        struct uffd_msg event;
        pthread_mutex_lock(&log_lock);
        while (read(events, &event, sizeof event) == sizeof event)
            unmapped[log_end++ % LOG_SIZE] = range_of(&event);
        pthread_mutex_unlock(&log_lock);
    }
    return unused;
}

void start_monitor(void) {
    struct uffdio_api api = {.api = UFFD_API,
                             .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
                                         UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_PAGEFAULT_FLAG_WP};
    int opened = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
    if (opened < 0)
        return;
    if (ioctl(opened, UFFDIO_API, &api)) {
        close(opened);
        return;
    }
    events = opened;
    pthread_detach(start_thread(log_events, NULL));
}

bool sees_unmapping(void) {
    return events >= 0;
}

uint64_t monitor(struct range range) {
    uintptr_t page = (uintptr_t)getpagesize(), start = range.start / page * page;
    struct uffdio_register pages = {.range = {start, (range.end - start + page - 1) / page * page},
                                    .mode = UFFDIO_REGISTER_MODE_WP};
    /* It refuses the pages of files, which then go unwatched. */
    ioctl(events, UFFDIO_REGISTER, &pages);
    pthread_mutex_lock(&log_lock);
    uint64_t place = log_end;
    pthread_mutex_unlock(&log_lock);
    return place;
}

bool next_unmapped(uint64_t *place, struct range *range) {
    pthread_mutex_lock(&log_lock);
    bool is_there = *place < log_end;
    if (log_end - *place > LOG_SIZE)
        *place = log_end - LOG_SIZE;
    if (is_there)
        *range = unmapped[(*place)++ % LOG_SIZE];
    pthread_mutex_unlock(&log_lock);
    return is_there;
}
