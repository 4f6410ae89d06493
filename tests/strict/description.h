/* The description of a NIC in an fi_info: one for the whole process, which copies share. */
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

static inline int keep_description(struct fid *description) {
    (void)description;
    return 0;
}

static inline int share_description(struct fid *description, int command, void *copy) {
    if (command != FI_DUP)
        return -FI_ENOSYS;
    *(struct fid **)copy = description;
    return 0;
}

/* A speed of 0 is unknown. */
static inline struct fid_nic *describe_nic(uint64_t gbit) {
    static struct fi_ops ops = {
        .size = sizeof ops, .close = keep_description, .control = share_description};
    static struct fi_device_attr device;
    static struct fi_bus_attr bus;
    static struct fi_link_attr link = {.state = FI_LINK_UP};
    static struct fid_nic nic = {{FI_CLASS_NIC, NULL, &ops}, &device, &bus, &link, NULL};
    link.speed = gbit * 1000000000;
    return &nic;
}
