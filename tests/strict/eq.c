/* Event queues, which hold only errors. libfabric's own grow without bound (ofi_eq_write); these
 * are full at their size, and at 64 entries at the latest, so that one that nobody reads shows. */
#include "strict.h"

enum { MAX_EVENTS = 64 };

struct eq {
    struct fid_eq outer;
    pthread_mutex_t lock;
    atomic_int bindings;
    size_t size, written, taken;
    struct error errors[MAX_EVENTS];
};

void count_binding(struct eq *eq, int change) {
    if (eq)
        eq->bindings += change;
}

bool push_event(struct eq *eq, struct error error) {
    pthread_mutex_lock(&eq->lock);
    bool has_room = eq->written - eq->taken < eq->size;
    if (has_room)
        eq->errors[eq->written++ % MAX_EVENTS] = error;
    pthread_mutex_unlock(&eq->lock);
    return has_room;
}

static ssize_t read_event(struct fid_eq *outer, uint32_t *event, void *entry, size_t size,
                          uint64_t flags) {
    (void)event, (void)entry, (void)size, (void)flags;
    struct eq *eq = (struct eq *)outer;
    pthread_mutex_lock(&eq->lock);
    bool is_empty = eq->written == eq->taken;
    pthread_mutex_unlock(&eq->lock);
    return is_empty ? -FI_EAGAIN : -FI_EAVAIL;
}

static ssize_t read_error(struct fid_eq *outer, struct fi_eq_err_entry *entry, uint64_t flags) {
    (void)flags;
    struct eq *eq = (struct eq *)outer;
    pthread_mutex_lock(&eq->lock);
    bool is_empty = eq->written == eq->taken;
    if (!is_empty) {
        struct error error = eq->errors[eq->taken++ % MAX_EVENTS];
        *entry = (struct fi_eq_err_entry){.err = error.err, .prov_errno = error.prov_errno};
    }
    pthread_mutex_unlock(&eq->lock);
    return is_empty ? -FI_EAGAIN : (ssize_t)sizeof *entry;
}

/* ofi_eq_strerror takes prov_errno for one of libfabric's own. */
static const char *error_text(struct fid_eq *eq, int error, const void *detail, char *text,
                              size_t size) {
    (void)eq, (void)detail;
    if (text && size)
        snprintf(text, size, "%s", fi_strerror(error));
    return fi_strerror(error);
}

static int close_eq(struct fid *fid) {
    struct eq *eq = (struct eq *)fid;
    RULE(eq->bindings == 0, "an event queue is closed after what is bound to it");
    free(eq);
    return 0;
}

int open_eq(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened,
            void *context) {
    (void)fabric;
    static struct fi_ops fid_ops = {.size = sizeof fid_ops, .close = close_eq};
    static struct fi_ops_eq ops = {
        .size = sizeof ops, .read = read_event, .readerr = read_error, .strerror = error_text};
    if (attr->wait_obj != FI_WAIT_NONE && attr->wait_obj != FI_WAIT_UNSPEC)
        return -FI_ENOSYS;
    struct eq *eq = zeroed(sizeof *eq);
    eq->outer = (struct fid_eq){{FI_CLASS_EQ, context, &fid_ops}, &ops};
    pthread_mutex_init(&eq->lock, NULL);
    eq->size = attr->size && attr->size < MAX_EVENTS ? attr->size : MAX_EVENTS;
    *opened = &eq->outer;
    return 0;
}
