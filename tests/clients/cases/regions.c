/* fi_mr(3): the ways to register memory, and the limits that a key sets to its holder. */
#include "../harness.h"

enum { SIZE = 256 << 10 };
static const size_t SMALL_AND_LARGE[] = {8, SIZE};

static struct port *open_port(void) {
    return OPEN(.caps = FI_RMA | FI_ATOMIC, .mr_mode = FI_MR_PROV_KEY);
}

static void is_denied(struct port *port, void *context) {
    struct fi_cq_err_entry entry = next_done(port->tx).entry;
    CHECK(entry.op_context == context);
    CHECK(entry.err == FI_EACCES || entry.err == FI_EINVAL || entry.err == FI_ENOKEY);
}

static void write_is_denied(struct port *port, size_t size, struct remote at) {
    void *buffer = patterned(size, 1);
    POST(write_with(port, buffer, size, at, FI_REMOTE_CQ_DATA));
    is_denied(port, buffer);
}

static void read_is_denied(struct port *port, size_t size, struct remote at) {
    void *buffer = patterned(size, 1);
    POST(read_with(port, buffer, size, at, 0));
    is_denied(port, buffer);
    HOLDS(buffer, size, 1);
}

static void fetch_and_add_is_denied(struct port *port, struct remote at) {
    uint64_t one = 1, before = 5;
    POST(fi_fetch_atomic(port->ep, &one, 1, NULL, &before, NULL, port->peer, at.address, at.key,
                         FI_UINT64, FI_SUM, &before));
    is_denied(port, &before);
    EQUAL(before, 5);
}

static void all_is_denied(struct port *port, struct remote at) {
    for (size_t i = 0; i < COUNT(SMALL_AND_LARGE); i++) {
        write_is_denied(port, SMALL_AND_LARGE[i], at);
        read_is_denied(port, SMALL_AND_LARGE[i], at);
    }
    fetch_and_add_is_denied(port, at);
}

/* Also shows that the endpoints still work, and that no remote CQ data was reported. */
static void check_untouched(struct port *port, const struct window *window) {
    barrier();
    converse(port);
    UNTOUCHED(window->memory - MARGIN, MARGIN + SIZE + MARGIN);
}

CASE(a_wrong_key_is_denied) {
    struct port *port = open_port();
    struct window window = open_window(port, SIZE, REMOTE_ACCESS);
    for (int bit = 0; bit < 64; bit += 9)
        all_is_denied(
            port, (struct remote){window.theirs.address, window.theirs.key ^ UINT64_C(1) << bit});
    check_untouched(port, &window);
    close_window(&window);
}

CASE(a_range_that_leaves_the_region_is_denied) {
    struct port *port = open_port();
    struct window window = open_window(port, SIZE, REMOTE_ACCESS);
    const uint64_t offsets[] = {SIZE, -UINT64_C(8), UINT64_C(1) << 32, UINT64_C(1) << 63};
    for (size_t i = 0; i < COUNT(offsets); i++)
        all_is_denied(port, offset_by(window.theirs, offsets[i]));
    for (size_t i = 0; i < COUNT(SMALL_AND_LARGE); i++) {
        struct remote one_too_far = offset_by(window.theirs, SIZE - SMALL_AND_LARGE[i] + 1);
        write_is_denied(port, SMALL_AND_LARGE[i], one_too_far);
        read_is_denied(port, SMALL_AND_LARGE[i], one_too_far);
    }
    check_untouched(port, &window);
    close_window(&window);
}

CASE(a_closed_region_is_denied_though_another_took_its_place) {
    struct port *port = open_port();
    struct window closed = open_window(port, SIZE, REMOTE_ACCESS);
    read_now(port, blank(SIZE), SIZE, closed.theirs);
    close_window(&closed);
    struct window successor = open_window(port, SIZE, REMOTE_ACCESS);
    all_is_denied(port, closed.theirs);
    check_untouched(port, &closed);
    check_untouched(port, &successor);
    close_window(&successor);
}

CASE(access_flags_are_enforced) {
    struct port *port = open_port();
    struct window readable = open_window(port, SIZE, FI_REMOTE_READ);
    struct window writable = open_window(port, SIZE, FI_REMOTE_WRITE);
    struct window local = open_window(port, SIZE, FI_SEND | FI_RECV | FI_READ | FI_WRITE);
    for (size_t i = 0; i < COUNT(SMALL_AND_LARGE); i++) {
        size_t size = SMALL_AND_LARGE[i];
        write_is_denied(port, size, readable.theirs);
        read_now(port, blank(size), size, readable.theirs);
        read_is_denied(port, size, writable.theirs);
        write_now(port, blank(size), size, writable.theirs);
    }
    fetch_and_add_is_denied(port, readable.theirs);
    fetch_and_add_is_denied(port, writable.theirs);
    all_is_denied(port, local.theirs);
    struct window *windows[] = {&readable, &writable, &local};
    for (size_t i = 0; i < COUNT(windows); i++) {
        check_untouched(port, windows[i]);
        close_window(windows[i]);
    }
}

CASE(once_a_region_is_closed_a_write_in_flight_leaves_it_alone) {
    struct port *port = open_port();
    const size_t size = 8 * MIB;
    struct window window = open_window(port, size, REMOTE_ACCESS);
    void *buffer = patterned(size, 1);
    barrier();
    if (rank == 0) {
        POST(write_with(port, buffer, size, window.theirs, FI_DELIVERY_COMPLETE));
        CHECK(next_done(port->tx).entry.op_context == buffer);
    }
    while (rank == 1 && blank_length(window.memory, MARGIN) == MARGIN)
        progress();
    int result;
    while ((result = fi_close(&window.mr->fid)) == -FI_EBUSY)
        progress();
    OK(result);
    memset(window.memory, BLANK, size);
    barrier();
    converse(port);
    UNTOUCHED(window.memory, size);
}

CASE(each_registration_mode_reaches_the_same_bytes) {
    const int modes[] = {0, FI_MR_SCALABLE, FI_MR_BASIC,
                         FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED};
    for (size_t i = 0; i < COUNT(modes); i++) {
        doing("mr_mode %#x", modes[i]);
        struct port *port = OPEN(.caps = FI_RMA, .mr_mode = modes[i]);
        EQUAL(port->info->domain_attr->mr_mode & ~modes[i], 0);
        CHECK(port->info->domain_attr->mr_key_size <= 8);
        struct window window = open_window(port, SIZE, REMOTE_ACCESS);
        write_now(port, patterned(100, i), 100, offset_by(window.theirs, SIZE - 100));
        barrier();
        HOLDS(window.memory + SIZE - 100, 100, i);
        close_window(&window);
    }
}

CASE(an_applications_key_is_kept_and_cannot_be_taken_twice) {
    struct port *port = OPEN(.caps = FI_RMA);
    struct fid_mr *first, *second;
    void *memory = blank(8);
    OK(fi_mr_reg(port->domain, memory, 8, REMOTE_ACCESS, 0, 42, 0, &first, NULL));
    EQUAL(fi_mr_key(first), 42);
    EQUAL(fi_mr_reg(port->domain, memory, 8, REMOTE_ACCESS, 0, 42, 0, &second, NULL), -FI_ENOKEY);
    OK(fi_close(&first->fid));
    OK(fi_mr_reg(port->domain, memory, 8, REMOTE_ACCESS, 0, 42, 0, &second, NULL));
    OK(fi_close(&second->fid));
}

CASE(a_small_key_is_kept_once_even_if_plait_may_pick) {
    struct port *port = OPEN(.caps = FI_RMA, .mr_mode = FI_MR_PROV_KEY);
    for (int again = 0; again < 2; again++) {
        struct fid_mr *mr;
        OK(fi_mr_reg(port->domain, blank(8), 8, REMOTE_ACCESS, 0, 42, 0, &mr, NULL));
        EQUAL(fi_mr_key(mr) == 42, !again);
        OK(fi_close(&mr->fid));
    }
}

CASE(a_region_of_several_pieces_is_one_range_to_its_peer) {
    struct port *port = open_port();
    for (int by_attributes = 0; by_attributes < 2; by_attributes++) {
        struct iovec pieces[] = {{blank(8), 8}, {blank(SIZE), SIZE}, {blank(1000), 1000}};
        const size_t total = 8 + SIZE + 1000;
        struct fi_mr_attr attributes = {
            .mr_iov = pieces, .iov_count = 3, .access = REMOTE_ACCESS, .context = pieces};
        attributes.auth_key = (uint8_t *)auth_key;
        attributes.auth_key_size = auth_key ? strlen(auth_key) : 0;
        struct fid_mr *mr;
        OK(by_attributes
               ? fi_mr_regattr(port->domain, &attributes, 0, &mr)
               : fi_mr_regv(port->domain, pieces, 3, REMOTE_ACCESS, 0, 0, 0, &mr, pieces));
        CHECK(mr->fid.context == pieces);
        struct remote mine = remote_of(port, mr, pieces[0].iov_base), theirs;
        swap(&mine, &theirs, sizeof mine);
        uint8_t *whole = patterned(total, 1), *back = blank(total);
        write_now(port, whole, total, theirs);
        read_now(port, back, total - 4, offset_by(theirs, 4));
        OK(memcmp(back, whole + 4, total - 4));
        barrier();
        for (size_t i = 0; i < COUNT(pieces); whole += pieces[i++].iov_len)
            OK(memcmp(pieces[i].iov_base, whole, pieces[i].iov_len));
        OK(fi_close(&mr->fid));
    }
}

CASE(a_counter_bound_to_a_region_counts_only_its_writes) {
    struct port *port = OPEN(.caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT);
    struct window counted = open_window(port, SIZE, REMOTE_ACCESS);
    struct window other = open_window(port, SIZE, REMOTE_ACCESS);
    struct fi_cntr_attr attributes = {.events = FI_CNTR_EVENTS_COMP, .wait_obj = FI_WAIT_UNSPEC};
    struct fid_cntr *counter;
    OK(fi_cntr_open(port->domain, &attributes, &counter, NULL));
    OK(fi_mr_bind(counted.mr, &counter->fid, FI_REMOTE_WRITE));
    barrier();
    write_now(port, blank(8), 8, other.theirs);
    read_now(port, blank(8), 8, counted.theirs);
    void *seen = blank(1);
    POST(fi_fetch_atomicv(port->ep, NULL, NULL, 1, &(struct fi_ioc){seen, 1}, NULL, 1, port->peer,
                          counted.theirs.address, counted.theirs.key, FI_UINT8, FI_ATOMIC_READ,
                          seen));
    COMPLETES(port->tx, seen);
    POST(fi_inject_atomic(port->ep, &(uint8_t){1}, 1, port->peer, counted.theirs.address,
                          counted.theirs.key, FI_UINT8, FI_SUM));
    write_now(port, blank(8), 8, counted.theirs);
    write_now(port, patterned(SIZE, 1), SIZE, counted.theirs);
    OK(fi_cntr_wait(counter, 3, -1));
    HOLDS(counted.memory, SIZE, 1);
    close_window(&other);
    EQUAL(fi_cntr_read(counter), 3);
    EQUAL(fi_close(&counter->fid), -FI_EBUSY);
    close_window(&counted);
    OK(fi_close(&counter->fid));
}
