/* fi_info.nic, as fi_nic(3) describes it. The test compares what is printed with its wiring. */
#include "../harness.h"

CASE(a_copy_of_the_offer_describes_the_nic) {
    struct fi_info *hints = hints_for((struct setup){0}), *offer;
    OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &offer));
    struct fi_info *copy = fi_dupinfo(offer);
    fi_freeinfo(offer);
    fi_freeinfo(hints);
    /* aws-ofi-nccl and Sandia OpenSHMEM follow these pointers without a check. */
    const struct fid_nic *nic = copy->nic;
    CHECK(nic && nic->device_attr && nic->bus_attr && nic->link_attr);
    OK(strcmp(nic->device_attr->name, provider));
    CHECK(nic->link_attr->state != FI_LINK_DOWN);
    char speed[64];
    snprintf(speed, sizeof speed, "speed: %zu\n", nic->link_attr->speed);
    CHECK(strstr(fi_tostr(copy, FI_TYPE_INFO), speed));
    fputs(speed, stdout);
    fi_freeinfo(copy);
}
