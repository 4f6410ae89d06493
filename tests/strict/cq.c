/* Completion queues. Errors keep their place among the other entries. */
#include "strict.h"

#include <sys/eventfd.h>

static bool is_bound(const struct endpoint *endpoint, const struct cq *cq) {
    return endpoint->tx == cq || endpoint->rx == cq;
}

void push_entry(struct cq *cq, struct fi_cq_err_entry fields) {
    struct entry *entry = zeroed(sizeof *entry);
    entry->fields = fields;
    STAILQ_INSERT_TAIL(&cq->entries, entry, link);
    if (cq->is_armed)
        eventfd_write(cq->descriptor, 1);
    cq->is_armed = false;
}

static void pop_entry(struct cq *cq) {
    struct entry *entry = STAILQ_FIRST(&cq->entries);
    STAILQ_REMOVE_HEAD(&cq->entries, link);
    free(entry);
}

static ssize_t read_entries(struct fid_cq *outer, void *entries, size_t room) {
    struct cq *cq = (struct cq *)outer;
    struct endpoint *endpoint;
    lock(cq->domain);
    LIST_FOREACH (endpoint, &cq->domain->endpoints, link) {
        if (!is_bound(endpoint, cq) || endpoint->state != ENABLED)
            continue;
        endpoint->polls++;
        endpoint->is_awaited = false;
        poll_endpoint(endpoint);
    }
    size_t count = 0;
    struct entry *first;
    for (; (first = STAILQ_FIRST(&cq->entries)) && !first->fields.err && count < room; count++) {
        /* An error entry begins with the fields of every other format. */
        memcpy((char *)entries + count * cq->entry_size, &first->fields, cq->entry_size);
        pop_entry(cq);
    }
    ssize_t verdict = !first ? -FI_EAGAIN : first->fields.err ? -FI_EAVAIL : 0;
    unlock(cq->domain);
    return count ? (ssize_t)count : verdict;
}

static ssize_t read_with_sources(struct fid_cq *cq, void *entries, size_t room,
                                 fi_addr_t *sources) {
    ssize_t count = read_entries(cq, entries, room);
    for (ssize_t i = 0; i < count; i++)
        sources[i] = FI_ADDR_NOTAVAIL;
    return count;
}

static ssize_t read_error(struct fid_cq *outer, struct fi_cq_err_entry *entry, uint64_t flags) {
    (void)flags;
    struct cq *cq = (struct cq *)outer;
    lock(cq->domain);
    struct entry *first = STAILQ_FIRST(&cq->entries);
    bool found = first && first->fields.err;
    if (found) {
        *entry = first->fields;
        pop_entry(cq);
    }
    unlock(cq->domain);
    return found ? 1 : -FI_EAGAIN;
}

static const char *error_text(struct fid_cq *cq, int error, const void *detail, char *text,
                              size_t size) {
    (void)cq, (void)detail;
    const char *words = personality->error_text(error);
    /* efa_rdm_cq_strerror only returns its text, and leaves the buffer alone. */
    if (text && size && personality != &EFA)
        snprintf(text, size, "%s", words);
    return words;
}

static int control(struct fid *fid, int command, void *argument) {
    struct cq *cq = (struct cq *)fid;
    if (command != FI_GETWAIT)
        return -FI_ENOSYS;
    if (cq->descriptor < 0)
        return -FI_ENODATA;
    *(int *)argument = cq->descriptor;
    return 0;
}

static int arm(struct cq *cq) {
    if (!STAILQ_EMPTY(&cq->entries))
        return -FI_EAGAIN;
    eventfd_read(cq->descriptor, &(eventfd_t){0});
    cq->is_armed = true;
    struct endpoint *endpoint;
    LIST_FOREACH (endpoint, &cq->domain->endpoints, link) {
        if (!is_bound(endpoint, cq) || endpoint->state != ENABLED)
            continue;
        endpoint->is_awaited = true;
        if (!endpoint->sleeps)
            wake_hardware(endpoint);
    }
    return 0;
}

int try_wait(struct fid_fabric *fabric, struct fid **queues, int count) {
    (void)fabric;
    int verdict = 0;
    for (int i = 0; i < count && verdict == 0; i++) {
        RULE(queues[i]->fclass == FI_CLASS_CQ, "fi_trywait takes completion queues");
        struct cq *cq = (struct cq *)queues[i];
        lock(cq->domain);
        verdict = cq->descriptor < 0 ? -FI_EINVAL : arm(cq);
        unlock(cq->domain);
    }
    return verdict;
}

static int close_cq(struct fid *fid) {
    struct cq *cq = (struct cq *)fid;
    struct endpoint *endpoint;
    lock(cq->domain);
    LIST_FOREACH (endpoint, &cq->domain->endpoints, link)
        RULE(!is_bound(endpoint, cq), "a queue is closed after its endpoints");
    cq->domain->children--;
    unlock(cq->domain);
    while (!STAILQ_EMPTY(&cq->entries))
        pop_entry(cq);
    if (cq->descriptor >= 0)
        close(cq->descriptor);
    free(cq);
    return 0;
}

int open_cq(struct fid_domain *outer, struct fi_cq_attr *attr, struct fid_cq **opened,
            void *context) {
    static const size_t entry_sizes[] = {[FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
                                         [FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
                                         [FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
                                         [FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
                                         [FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry)};
    static struct fi_ops fid_ops = {.size = sizeof fid_ops, .close = close_cq, .control = control};
    static struct fi_ops_cq ops = {.size = sizeof ops,
                                   .read = read_entries,
                                   .readfrom = read_with_sources,
                                   .readerr = read_error,
                                   .strerror = error_text};
    struct domain *domain = (struct domain *)outer;
    int error = personality->open_cq ? personality->open_cq(domain, attr) : 0;
    if (error)
        return error;
    struct cq *cq = zeroed(sizeof *cq);
    cq->outer = (struct fid_cq){{FI_CLASS_CQ, context, &fid_ops}, &ops};
    cq->domain = domain;
    cq->entry_size = entry_sizes[attr->format];
    cq->descriptor = attr->wait_obj == FI_WAIT_FD ? eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC) : -1;
    STAILQ_INIT(&cq->entries);
    count_child(domain, 1);
    *opened = &cq->outer;
    return 0;
}
