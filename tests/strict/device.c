/* Device memory, which a NIC reaches by the back door of the stand-in driver in tests/cuda. */
#include "strict.h"

#include "../cuda/back_door.h"

#include <dlfcn.h>

/* Only a process that has loaded the driver can have device memory. */
static void *_Atomic driver;
static typeof(&standin_is_device) is_device;
static typeof(&standin_view) view_of;

void find_driver(void) {
    void *found = driver ? NULL : dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (!found)
        return;
    is_device = dlsym(found, "standin_is_device");
    view_of = dlsym(found, "standin_view");
    if (is_device && view_of)
        driver = found;
}

bool has_driver(void) {
    find_driver();
    return driver;
}

bool is_on_device(const void *address) {
    return driver && is_device(address);
}

char *reachable(struct range range) {
    char *start = (char *)range.start;
    return is_on_device(start) ? view_of(start, range.end - range.start, NULL) : start;
}

uint64_t buffer_id_of(struct range range) {
    uint64_t id = 0;
    if (is_on_device((void *)range.start))
        view_of((void *)range.start, 0, &id);
    return id;
}

/* rxm_mr_regattr, efa_mr_hmem_setup: the kind of device must have been initialized. Then
 * vrb_mr_reg_common and cxip_do_map pass on the kernel's error if the NIC cannot have the pages. */
int check_device_region(const struct domain *domain, struct range range, enum fi_hmem_iface iface) {
    bool is_there = is_on_device((void *)range.start);
    if (iface == FI_HMEM_SYSTEM) {
        RULE(!is_there, "device memory is registered with FI_HMEM_CUDA");
        return 0;
    }
    RULE(domain->info->caps & FI_HMEM, "no device memory is registered without FI_HMEM");
    if (iface != FI_HMEM_CUDA || !driver)
        return -FI_ENOSYS;
    return is_there && reachable(range) && !setting("STRICT_REFUSE_DEVICE", 0) ? 0 : -FI_EFAULT;
}
