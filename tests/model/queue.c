/* Completion queues, which give out an entry only once it is due. They cannot be slept on. */
#include "nic.h"

static struct completion *at(struct queue *queue, size_t place) {
    return &queue->completions[place % QUEUE_SLOTS];
}

void complete(struct queue *queue, struct completion completion) {
    if (queue->first == queue->end)
        queue->first = queue->end = 0;
    if (queue->end - queue->first == QUEUE_SLOTS)
        DIE("a completion queue of the model's has overflowed");
    size_t place = queue->end++;
    for (; place > queue->first && at(queue, place - 1)->due > completion.due; place--)
        *at(queue, place) = *at(queue, place - 1);
    *at(queue, place) = completion;
}

static ssize_t read_entries(struct fid_cq *outer, void *entries, size_t room) {
    struct queue *queue = (struct queue *)outer;
    if (queue->endpoint)
        read_inbox(queue->endpoint);
    if (queue->first == queue->end)
        return -FI_EAGAIN;
    size_t count = 0;
    for (double time = now(); count < room && queue->first < queue->end; queue->first++) {
        const struct completion *next = at(queue, queue->first);
        if (next->due > time || (next->err && count))
            break;
        if (next->err)
            return -FI_EAVAIL;
        memcpy((char *)entries + count++ * queue->entry_size, &next->entry, queue->entry_size);
    }
    return count ? (ssize_t)count : -FI_EAGAIN;
}

static ssize_t read_error(struct fid_cq *outer, struct fi_cq_err_entry *error, uint64_t flags) {
    (void)flags;
    struct queue *queue = (struct queue *)outer;
    const struct completion *next = at(queue, queue->first);
    if (queue->first == queue->end || !next->err)
        return -FI_EAGAIN;
    *error = (struct fi_cq_err_entry){.op_context = next->entry.op_context,
                                      .flags = next->entry.flags,
                                      .err = next->err,
                                      .prov_errno = next->err};
    queue->first++;
    return 1;
}

static const char *error_text(struct fid_cq *queue, int err, const void *detail, char *text,
                              size_t size) {
    (void)queue, (void)detail;
    if (text)
        snprintf(text, size, "%s", fi_strerror(err));
    return fi_strerror(err);
}

static int close_queue(struct fid *queue) {
    free(queue);
    return 0;
}

int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened,
               void *context) {
    (void)domain;
    static struct fi_ops fid_ops = {.size = sizeof fid_ops, .close = close_queue};
    static struct fi_ops_cq ops = {
        .size = sizeof ops, .read = read_entries, .readerr = read_error, .strerror = error_text};
    if (attr->wait_obj != FI_WAIT_NONE || attr->format < FI_CQ_FORMAT_MSG)
        return -FI_ENOSYS;
    struct queue *queue = new_object(sizeof *queue);
    queue->outer = (struct fid_cq){{FI_CLASS_CQ, context, &fid_ops}, &ops};
    queue->entry_size = attr->format == FI_CQ_FORMAT_MSG    ? sizeof(struct fi_cq_msg_entry)
                        : attr->format == FI_CQ_FORMAT_DATA ? sizeof(struct fi_cq_data_entry)
                                                            : sizeof(struct fi_cq_tagged_entry);
    *opened = &queue->outer;
    return 0;
}
