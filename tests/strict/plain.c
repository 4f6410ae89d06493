/* The personality "strict": a provider of which its user knows nothing. It has cxi's limits, with
 * queues that are meant to be filled, and a domain for each interface under that one's name. */
#include "strict.h"

enum { MARK = 0x5a17 };

/* Eight bytes that nothing can take for a socket address and get by. */
struct address {
    uint16_t port, mark;
    uint32_t host;
};

static void write_address(const struct nic *nic, const struct location *at, void *bytes) {
    struct address address = {at ? (uint16_t)at->port : 0, MARK, ~nic->ip.s_addr};
    memcpy(bytes, &address, sizeof address);
}

static struct location read_address(const void *bytes) {
    struct address address;
    memcpy(&address, bytes, sizeof address);
    RULE(address.mark == MARK, "an address is all 8 bytes that fi_getname gave");
    return (struct location){{~address.host}, address.port, 0};
}

static bool describe(struct fi_info *info, const struct fi_info *hints) {
    (void)hints;
    info->domain_attr->auth_key_size = AUTH_KEY_SIZE;
    return true;
}

static int check_key(struct domain *domain) {
    const char *wanted = getenv("STRICT_AUTH_KEY");
    const char *given = (char *)domain->info->domain_attr->auth_key;
    RULE(!wanted || (given && strncmp(given, wanted, AUTH_KEY_SIZE) == 0),
         "a domain is opened with the job's auth_key");
    return 0;
}

static struct error fail(struct endpoint *endpoint, struct peer *peer,
                         const struct operation *operation, enum loss loss) {
    (void)endpoint, (void)peer, (void)operation, (void)loss;
    return (struct error){FI_EIO, FI_EIO};
}

static void close_slowly(struct endpoint *endpoint) {
    if (!getenv("STRICT_SLOW_CLOSE"))
        return;
    fputs("strict: a slow close begins\n", stderr);
    unlock(endpoint->domain);
    sleep(2);
    lock(endpoint->domain);
    fputs("strict: a slow close ends\n", stderr);
}

const struct personality PLAIN = {
    .file = "strict",
    .name = "strict",
    .address_format = FI_ADDR_CXI,
    .address_size = sizeof(struct address),
    .inject_size = 192,
    .max_message = UINT32_MAX,
    .tx_depth = 64,
    .rx_depth = 256,
    .eager_limit = SEGMENT,
    .tag_bits = 48,
    .mr_mode = FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY,
    .takes_keys = true,
    .hides_failed_injects = true,
    .write_address = write_address,
    .read_address = read_address,
    .describe = describe,
    .open_domain = check_key,
    .fail = fail,
    .error_text = fi_strerror,
    .cancel_of_unknown = -FI_ENOENT,
    .close = close_slowly,
};
