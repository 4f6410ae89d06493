/* The strict provider's completion queues: TCP's, with each context changed back to its user's. */
#include "strict.h"

static ssize_t read_entries(struct fid_cq *outer, void *entries, size_t room) {
    struct cq *cq = (struct cq *)outer;
    ssize_t count = fi_cq_read(cq->inner, entries, room);
    for (ssize_t i = 0; i < count; i++) {
        struct fi_cq_entry *entry = (void *)((char *)entries + (size_t)i * cq->entry_size);
        entry->op_context = finish(entry->op_context);
    }
    return count;
}

static ssize_t read_with_sources(struct fid_cq *cq, void *entries, size_t room,
                                 fi_addr_t *sources) {
    ssize_t count = read_entries(cq, entries, room);
    for (ssize_t i = 0; i < count; i++)
        sources[i] = FI_ADDR_NOTAVAIL;
    return count;
}

static ssize_t read_error(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags) {
    ssize_t count = fi_cq_readerr(((struct cq *)cq)->inner, entry, flags);
    if (count == 1 && entry->op_context)
        entry->op_context = finish(entry->op_context);
    return count;
}

static const char *error_text(struct fid_cq *cq, int error, const void *detail, char *text,
                              size_t size) {
    return fi_cq_strerror(((struct cq *)cq)->inner, error, detail, text, size);
}

static int control(struct fid *cq, int command, void *argument) {
    return fi_control(&((struct cq *)cq)->inner->fid, command, argument);
}

int try_wait(struct fid_fabric *fabric, struct fid **queues, int count) {
    (void)fabric;
    int verdict = 0;
    for (int i = 0; i < count && verdict == 0; i++) {
        RULE(queues[i]->fclass == FI_CLASS_CQ, "fi_trywait takes completion queues");
        struct cq *cq = (struct cq *)queues[i];
        struct fid *inner = &cq->inner->fid;
        verdict = fi_trywait(cq->domain->fabric, &inner, 1);
    }
    return verdict;
}

static int close_cq(struct fid *cq) {
    RULE(fi_close(&((struct cq *)cq)->inner->fid) == 0, "a queue is closed after its endpoints");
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
    struct fid_cq *inner;
    int error = fi_cq_open(domain->inner, attr, &inner, NULL);
    if (error)
        return error;
    struct cq *cq = zeroed(sizeof *cq);
    *cq = (struct cq){
        {{FI_CLASS_CQ, context, &fid_ops}, &ops}, inner, domain, entry_sizes[attr->format]};
    *opened = &cq->outer;
    return 0;
}
