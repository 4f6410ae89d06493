/* fi_getinfo(3): a hint is honoured, or the answer is -FI_ENODATA. */
#include "../harness.h"

static struct fi_info *plain_hints(void) {
    return hints_for((struct setup){0});
}

/* Takes the hints. Gives NULL for -FI_ENODATA. */
static struct fi_info *answer_to(struct fi_info *hints) {
    struct fi_info *info = NULL;
    int result = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info);
    fi_freeinfo(hints);
    CHECK(result == 0 || result == -FI_ENODATA);
    return result == 0 ? info : NULL;
}

static struct fi_info *granted(struct fi_info *hints) {
    struct fi_info *info = answer_to(hints);
    CHECK(info);
    return info;
}

#define REFUSED(field, value)                                                                      \
    do {                                                                                           \
        struct fi_info *hints = plain_hints();                                                     \
        doing(#field " = " #value);                                                                \
        hints->field = (value);                                                                    \
        CHECK(!answer_to(hints));                                                                  \
    } while (0)

#define HONOURED(field, relation, value)                                                           \
    do {                                                                                           \
        struct fi_info *hints = plain_hints();                                                     \
        doing(#field " = " #value);                                                                \
        hints->field = (value);                                                                    \
        struct fi_info *info = granted(hints);                                                     \
        CHECK(info->field relation(value));                                                        \
        fi_freeinfo(info);                                                                         \
    } while (0)

CASE(what_cannot_be_had_gives_enodata) {
    REFUSED(ep_attr->type, FI_EP_MSG);
    REFUSED(ep_attr->type, FI_EP_DGRAM);
    REFUSED(caps, FI_TAGGED | FI_HMEM);
    REFUSED(caps, FI_TAGGED | FI_TRIGGER);
    REFUSED(caps, FI_MSG | FI_MULTICAST);
    REFUSED(caps, FI_COLLECTIVE);
    REFUSED(caps, FI_TAGGED | FI_SOURCE | FI_SOURCE_ERR);
    REFUSED(addr_format, FI_SOCKADDR_IB);
    REFUSED(ep_attr->protocol, FI_PROTO_IWARP);
    REFUSED(ep_attr->tx_ctx_cnt, 2);
    REFUSED(ep_attr->rx_ctx_cnt, FI_SHARED_CONTEXT);
    REFUSED(tx_attr->inject_size, MIB);
    REFUSED(tx_attr->iov_limit, 1000);
    REFUSED(rx_attr->iov_limit, 1000);
    REFUSED(tx_attr->rma_iov_limit, 1000);
    REFUSED(tx_attr->comp_order, FI_ORDER_STRICT);
    REFUSED(domain_attr->cq_data_size, 9);
    REFUSED(domain_attr->name, strdup("no-such-domain"));
    REFUSED(fabric_attr->name, strdup("no-such-fabric"));
}

CASE(what_can_be_had_is_in_the_answer) {
    HONOURED(domain_attr->threading, ==, FI_THREAD_SAFE);
    HONOURED(domain_attr->av_type, ==, FI_AV_MAP);
    HONOURED(domain_attr->av_type, ==, FI_AV_TABLE);
    HONOURED(domain_attr->data_progress, ==, FI_PROGRESS_AUTO);
    HONOURED(domain_attr->resource_mgmt, ==, FI_RM_ENABLED);
    HONOURED(domain_attr->cq_data_size, >=, 4);
    HONOURED(tx_attr->inject_size, >=, 64);
    HONOURED(tx_attr->iov_limit, >=, 4);
    HONOURED(tx_attr->size, >=, 1024);
    HONOURED(rx_attr->size, >=, 1024);
    HONOURED(tx_attr->op_flags, ==, FI_DELIVERY_COMPLETE);
    HONOURED(rx_attr->op_flags, ==, FI_COMPLETION);
    HONOURED(ep_attr->max_msg_size, >=, 8192 * MIB);
}

CASE(primary_capabilities_are_given_only_when_asked) {
    const uint64_t primary = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV;
    const uint64_t requests[] = {FI_MSG, FI_TAGGED | FI_DIRECTED_RECV, FI_RMA, FI_ATOMIC, primary};
    for (size_t i = 0; i < COUNT(requests); i++) {
        struct fi_info *hints = plain_hints();
        hints->caps = requests[i];
        struct fi_info *info = granted(hints);
        EQUAL(info->caps & primary, requests[i]);
        EQUAL((info->tx_attr->caps | info->rx_attr->caps) & ~info->caps, 0);
        EQUAL(info->mode, 0);
        EQUAL(info->domain_attr->mr_mode, 0);
        fi_freeinfo(info);
    }
}

CASE(an_answer_serves_as_hints_for_itself) {
    struct fi_info *first = granted(plain_hints());
    struct fi_info *second = granted(fi_dupinfo(first));
    EQUAL(second->caps, first->caps);
    OK(strcmp(second->domain_attr->name, first->domain_attr->name));
    fi_freeinfo(first);
    fi_freeinfo(second);
}

CASE(old_interface_versions_are_served) {
    for (uint32_t minor = 5; minor <= 17; minor += 4) {
        struct fi_info *hints = plain_hints(), *info;
        OK(fi_getinfo(FI_VERSION(1, minor), NULL, NULL, 0, hints, &info));
        EQUAL(info->fabric_attr->api_version, FI_VERSION(1, minor));
        CHECK(info->ep_attr->mem_tag_format != 0);
        fi_freeinfo(info);
        fi_freeinfo(hints);
    }
}
