/* Breaks one rule of the strict provider's in each case, to show that it would catch plait.
 * Run with --provider strict: every case but the first must abort. */
#include "../harness.h"

static struct port *open_port(void) {
    return OPEN(.mr_mode = FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_LOCAL,
                .mode = FI_CONTEXT2);
}

NAMED_CASE(keep_them_all) {
    converse(open_port());
}

NAMED_CASE(use_tag_bit_48) {
    start_receive(open_port(), 8, UINT64_C(1) << 48);
}

NAMED_CASE(send_two_pieces) {
    struct port *port = open_port();
    struct iovec pieces[2];
    split(blank(64), 64, pieces, 2);
    POST(fi_sendv(port->ep, pieces, NULL, 2, port->peer, pieces));
}

NAMED_CASE(inject_too_much) {
    struct port *port = open_port();
    POST(fi_inject(port->ep, blank(193), 193, port->peer));
}

NAMED_CASE(change_a_buffer_in_flight) {
    struct port *port = open_port();
    void *buffer = blank(64);
    POST(fi_recv(port->ep, blank(64), 64, NULL, FI_ADDR_UNSPEC, blank(64)));
    POST(fi_send(port->ep, buffer, 64, NULL, port->peer, buffer));
    fill(buffer, 64, 1);
    drain(port->tx, 1);
}

NAMED_CASE(use_a_region_that_is_not_bound) {
    struct port *port = open_port();
    void *buffer = blank(64);
    struct fid_mr *mr;
    OK(fi_mr_reg(port->domain, buffer, 64, FI_RECV, 0, 0, 0, &mr, NULL));
    POST(fi_recv(port->ep, buffer, 64, fi_mr_desc(mr), FI_ADDR_UNSPEC, buffer));
}
