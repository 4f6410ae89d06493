/* The strict provider's addresses and address vectors.
 * An address hides TCP's, so nothing can take it for a socket address and get by. */
#include "strict.h"

enum { VNI = 0x5a17 };

struct address address_of(const struct sockaddr_in *socket_address) {
    return (struct address){socket_address->sin_port, VNI, ~socket_address->sin_addr.s_addr};
}

static int insert(struct fid_av *av, const void *addresses, size_t count, fi_addr_t *inserted,
                  uint64_t flags, void *context) {
    RULE(!(flags & ~FI_MORE), "fi_av_insert takes no FI_SYNC_ERR");
    for (size_t i = 0; i < count; i++) {
        struct address address;
        memcpy(&address, (const char *)addresses + i * sizeof address, sizeof address);
        RULE(address.vni == VNI, "an address is all 8 bytes that fi_getname gave");
        struct sockaddr_in inner = {AF_INET, address.pid, {~address.nic}, {0}};
        if (fi_av_insert(((struct av *)av)->inner, &inner, 1, inserted ? inserted + i : NULL, 0,
                         context) != 1)
            return (int)i;
    }
    return (int)count;
}

static int remove_addresses(struct fid_av *av, fi_addr_t *addresses, size_t count, uint64_t flags) {
    return fi_av_remove(((struct av *)av)->inner, addresses, count, flags);
}

static const char *as_text(struct fid_av *av, const void *bytes, char *text, size_t *size) {
    (void)av;
    struct address address;
    memcpy(&address, bytes, sizeof address);
    *size = (size_t)snprintf(text, *size, "strict://%08x:%u", address.nic, address.pid) + 1;
    return text;
}

static int close_av(struct fid *av) {
    RULE(fi_close(&((struct av *)av)->inner->fid) == 0, "a vector is closed after its endpoints");
    free(av);
    return 0;
}

int open_av(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened,
            void *context) {
    static struct fi_ops fid_ops = {.size = sizeof fid_ops, .close = close_av};
    static struct fi_ops_av ops = {
        .size = sizeof ops, .insert = insert, .remove = remove_addresses, .straddr = as_text};
    RULE(!attr->rx_ctx_bits && !attr->name && !(attr->flags & ~FI_SYMMETRIC),
         "a vector is private and synchronous, and has no context bits");
    struct fid_av *inner;
    int error = fi_av_open(((struct domain *)domain)->inner, attr, &inner, NULL);
    if (error)
        return error;
    struct av *av = zeroed(sizeof *av);
    *av = (struct av){{{FI_CLASS_AV, context, &fid_ops}, &ops}, inner};
    *opened = &av->outer;
    return 0;
}
