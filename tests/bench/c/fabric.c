/* Opening libfabric's objects, for the programs that measure below MPI. */
#include "fabric.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

struct fabric fabric_open(uint64_t caps, enum fi_threading threading, int mr_mode) {
    struct fabric opened = {0};
    struct fi_info *hints = fi_allocinfo();
    if (!hints)
        DIE("out of memory");
    hints->caps = caps;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = FI_ORDER_SAS;
    hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = threading;
    hints->domain_attr->mr_mode = mr_mode;
    CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &opened.info));
    fi_freeinfo(hints);
    /* ofi_mrail's fi_endpoint refuses the tag format that its own fi_getinfo gives. */
    if (strstr(opened.info->fabric_attr->prov_name, "ofi_mrail"))
        opened.info->ep_attr->mem_tag_format = 0;

    CHECK(fi_fabric(opened.info->fabric_attr, &opened.fabric, NULL));
    CHECK(fi_domain(opened.fabric, opened.info, &opened.domain, NULL));
    return fabric_with_new_queue(opened);
}

struct fabric fabric_with_new_queue(struct fabric fabric) {
    struct fi_cq_attr cq = {.format = FI_CQ_FORMAT_TAGGED};
    CHECK(fi_cq_open(fabric.domain, &cq, &fabric.cq, NULL));
    return fabric;
}

struct endpoint fabric_endpoint(const struct fabric *fabric, size_t peers) {
    struct endpoint opened = {.address_size = sizeof opened.address};
    struct fi_av_attr av = {.type = FI_AV_TABLE, .count = peers};
    CHECK(fi_av_open(fabric->domain, &av, &opened.av, NULL));
    CHECK(fi_endpoint(fabric->domain, fabric->info, &opened.ep, NULL));
    CHECK(fi_ep_bind(opened.ep, &opened.av->fid, 0));
    CHECK(fi_ep_bind(opened.ep, &fabric->cq->fid, FI_TRANSMIT | FI_RECV));
    CHECK(fi_enable(opened.ep));
    CHECK(fi_getname(&opened.ep->fid, opened.address, &opened.address_size));
    return opened;
}

fi_addr_t fabric_insert(const struct endpoint *endpoint, const void *address) {
    fi_addr_t inserted = FI_ADDR_NOTAVAIL;
    int count = fi_av_insert(endpoint->av, address, 1, &inserted, 0, NULL);
    if (count != 1)
        DIE("fi_av_insert: %s", count < 0 ? fi_strerror(-count) : "the address was refused");
    return inserted;
}

void fabric_poll(const struct fabric *fabric) {
    struct fi_cq_tagged_entry entries[16];
    ssize_t count = fi_cq_read(fabric->cq, entries, 16);
    if (count == -FI_EAGAIN)
        return;
    if (count == -FI_EAVAIL) {
        struct fi_cq_err_entry error = {0};
        CHECK(fi_cq_readerr(fabric->cq, &error, 0));
        DIE("an operation failed: %s", fi_strerror(error.err));
    }
    CHECK(count);
    for (ssize_t i = 0; i < count; i++)
        ((struct operation *)entries[i].op_context)->pending = false;
}

void fabric_wait(const struct fabric *fabric, const struct operation *operation) {
    while (operation->pending)
        fabric_poll(fabric);
}

void publish(const char *folder, const char *name, const void *data, size_t size) {
    char draft[PATH_MAX], path[PATH_MAX];
    snprintf(draft, sizeof draft, "%s/%s.draft", folder, name);
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(draft, "wb");
    if (!file || fwrite(data, size, 1, file) != 1 || fclose(file) || rename(draft, path))
        DIE("cannot write %s", path);
}

void fetch(const char *folder, const char *name, void *data, size_t size) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    double deadline = now() + 20;
    while (access(path, R_OK) && now() < deadline)
        usleep(2000);
    FILE *file = fopen(path, "rb");
    if (!file || fread(data, size, 1, file) != 1 || fclose(file))
        DIE("cannot read %s", path);
}
