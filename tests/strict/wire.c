/* Each wire has a TCP fabric and domain of its own, and closes the sockets that TCP forgets: that
 * provider crashes when a socket wakes up that a closed endpoint had accepted and not heard from.
 */
#include "strict.h"

#include <dirent.h>
#include <sys/stat.h>

/* Private flags of libfabric's: add no layers; show the providers that FI_PROVIDER hides. */
#define CORE_PROVIDERS_ONLY (UINT64_C(1) << 59)
#define HIDDEN_PROVIDERS_TOO (UINT64_C(1) << 60)
enum { POSTED_FRAMES = 32, ROUTE_WINDOW = 4 * SEGMENT, BATCH = 16, MAX_SOCKETS = 256 };

struct route {
    LIST_ENTRY(route) link;
    struct sockaddr_in address;
    fi_addr_t inner;
    size_t bytes_out;
};

struct frame {
    LIST_ENTRY(frame) link;
    struct route *route; /* NULL for a receive */
    size_t size;
    struct header header;
    char bytes[];
};

struct wire {
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    /* The second has no entries. In 1.17 the descriptor of one that has stays readable. */
    struct fid_cq *cq, *wait_queue;
    struct fid_ep *ep;
    int descriptor;
    bool is_busy;
    struct sockaddr_in address;
    LIST_HEAD(, route) routes;
    LIST_HEAD(, frame) frames;
};

struct fi_info *describe_wire(const char *interface) {
    struct fi_info *hints = fi_allocinfo(), *found = NULL;
    hints->caps = FI_MSG;
    hints->addr_format = FI_SOCKADDR_IN;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->fabric_attr->prov_name = strdup(fi_version() < FI_VERSION(1, 18) ? "net" : "tcp");
    uint64_t flags = CORE_PROVIDERS_ONLY | HIDDEN_PROVIDERS_TOO;
    int error = fi_getinfo(FI_VERSION(1, 17), NULL, NULL, flags, hints, &found);
    fi_freeinfo(hints);
    if (error)
        return NULL;
    /* Some versions ignore a domain's name in the hints. */
    struct fi_info *named = found;
    while (named && strcmp(named->domain_attr->name, interface) != 0)
        named = named->next;
    named = named ? fi_dupinfo(named) : NULL;
    fi_freeinfo(found);
    return named;
}

static void post_frame(struct wire *wire, struct frame *frame) {
    RULE(fi_recv(wire->ep, &frame->header, frame->size, NULL, FI_ADDR_UNSPEC, frame) == 0,
         "TCP takes a receive");
}

static struct frame *new_frame(struct route *route, size_t length) {
    struct frame *frame = malloc(sizeof *frame + length);
    RULE(frame, "there is memory for a frame");
    frame->route = route;
    frame->size = sizeof frame->header + length;
    return frame;
}

struct wire *open_wire(struct fi_info *info) {
    struct wire *wire = zeroed(sizeof *wire);
    struct fi_av_attr av = {.type = FI_AV_TABLE};
    struct fi_cq_attr cq = {.format = FI_CQ_FORMAT_CONTEXT, .size = 4096};
    struct fi_cq_attr waiting = {.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_FD, .size = 1};
    size_t size = sizeof wire->address;
    RULE(!fi_fabric(info->fabric_attr, &wire->fabric, NULL) &&
             !fi_domain(wire->fabric, info, &wire->domain, NULL) &&
             !fi_av_open(wire->domain, &av, &wire->av, NULL) &&
             !fi_cq_open(wire->domain, &cq, &wire->cq, NULL) &&
             !fi_cq_open(wire->domain, &waiting, &wire->wait_queue, NULL) &&
             !fi_control(&wire->wait_queue->fid, FI_GETWAIT, &wire->descriptor) &&
             !fi_endpoint(wire->domain, info, &wire->ep, NULL) &&
             !fi_ep_bind(wire->ep, &wire->av->fid, 0) &&
             !fi_ep_bind(wire->ep, &wire->cq->fid, FI_TRANSMIT | FI_RECV) && !fi_enable(wire->ep) &&
             !fi_getname(&wire->ep->fid, &wire->address, &size),
         "TCP opens an endpoint");
    for (int i = 0; i < POSTED_FRAMES; i++) {
        struct frame *frame = new_frame(NULL, SEGMENT);
        LIST_INSERT_HEAD(&wire->frames, frame, link);
        post_frame(wire, frame);
    }
    return wire;
}

static bool is_same(const struct sockaddr_in *one, const struct sockaddr_in *other) {
    return one->sin_family == other->sin_family && one->sin_port == other->sin_port &&
           one->sin_addr.s_addr == other->sin_addr.s_addr;
}

/* Its inode tells a socket from a later one with the same descriptor. */
struct open_socket {
    int descriptor;
    ino_t inode;
};

static size_t list_sockets(const struct sockaddr_in *at, struct open_socket *sockets) {
    size_t count = 0;
    DIR *folder = opendir("/proc/self/fd");
    RULE(folder, "/proc lists the descriptors");
    for (struct dirent *file; count < MAX_SOCKETS && (file = readdir(folder));) {
        int descriptor = atoi(file->d_name);
        struct sockaddr_in own = {0};
        struct stat status;
        if (!fstat(descriptor, &status) &&
            !getsockname(descriptor, (struct sockaddr *)&own, &(socklen_t){sizeof own}) &&
            is_same(&own, at))
            sockets[count++] = (struct open_socket){descriptor, status.st_ino};
    }
    closedir(folder);
    return count;
}

void close_wire(struct wire *wire) {
    struct open_socket sockets[MAX_SOCKETS];
    size_t count = list_sockets(&wire->address, sockets);
    fi_close(&wire->ep->fid);
    fi_close(&wire->cq->fid);
    fi_close(&wire->wait_queue->fid);
    fi_close(&wire->av->fid);
    fi_close(&wire->domain->fid);
    fi_close(&wire->fabric->fid);
    for (size_t i = 0; i < count; i++) {
        struct stat status;
        if (!fstat(sockets[i].descriptor, &status) && status.st_ino == sockets[i].inode)
            close(sockets[i].descriptor);
    }
    for (struct frame *next = LIST_FIRST(&wire->frames), *frame; (frame = next); free(frame))
        next = LIST_NEXT(frame, link);
    for (struct route *next = LIST_FIRST(&wire->routes), *route; (route = next); free(route))
        next = LIST_NEXT(route, link);
    free(wire);
}

struct sockaddr_in wire_address(const struct wire *wire) {
    return wire->address;
}

struct route *route_to(struct wire *wire, struct sockaddr_in address) {
    struct route *route = LIST_FIRST(&wire->routes);
    while (route && !is_same(&route->address, &address))
        route = LIST_NEXT(route, link);
    if (route)
        return route;
    route = zeroed(sizeof *route);
    route->address = address;
    RULE(fi_av_insert(wire->av, &address, 1, &route->inner, 0, NULL) == 1, "TCP takes an address");
    LIST_INSERT_HEAD(&wire->routes, route, link);
    return route;
}

bool send_frame(struct wire *wire, struct route *route, const struct header *header,
                const char *bytes, size_t length) {
    if (header->type == DATA && route->bytes_out >= ROUTE_WINDOW)
        return false;
    struct frame *frame = new_frame(route, length);
    frame->header = *header;
    if (length)
        memcpy(frame->bytes, bytes, length);
    if (fi_send(wire->ep, &frame->header, frame->size, NULL, route->inner, frame)) {
        free(frame);
        return false;
    }
    route->bytes_out += frame->size;
    wire->is_busy = true;
    LIST_INSERT_HEAD(&wire->frames, frame, link);
    return true;
}

static void recycle(struct wire *wire, struct frame *frame) {
    if (!frame->route) {
        post_frame(wire, frame);
        return;
    }
    frame->route->bytes_out -= frame->size;
    LIST_REMOVE(frame, link);
    free(frame);
}

void read_frames(struct wire *wire, void (*take)(void *, const struct header *, const char *),
                 void *argument) {
    struct fi_cq_entry entries[BATCH];
    ssize_t count = fi_cq_read(wire->cq, entries, BATCH);
    wire->is_busy = count != -FI_EAGAIN;
    for (ssize_t i = 0; i < count; i++) {
        struct frame *frame = entries[i].op_context;
        if (!frame->route)
            take(argument, &frame->header, frame->bytes);
        recycle(wire, frame);
    }
    /* A connection ends only with its endpoint, of which the tether tells. */
    struct fi_cq_err_entry error = {0};
    if (count == -FI_EAVAIL && fi_cq_readerr(wire->cq, &error, 0) == 1 && error.op_context)
        recycle(wire, error.op_context);
}

int wire_descriptor(struct wire *wire) {
    struct fid *cq = &wire->wait_queue->fid;
    bool is_idle = !wire->is_busy && fi_trywait(wire->fabric, &cq, 1) == 0;
    return is_idle ? wire->descriptor : -1;
}
