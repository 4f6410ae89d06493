/* aws-ofi-nccl flushes a buffer by reading it through its own endpoint, which has FI_READ alone. */
#include "../harness.h"

CASE(an_endpoint_reads_its_own_region_and_its_peer_may_not) {
    struct port *port = OPEN(.caps = FI_RMA | FI_READ);
    struct window window = open_window(port, 4, FI_REMOTE_READ);
    fill(window.memory, 4, 1);
    void *fetched = blank(4);
    POST(read_with(port, fetched, 4, window.theirs, 0));
    FAILS(port->tx, fetched, FI_EACCES);
    UNTOUCHED(fetched, 4);

    port->peer = port->self;
    read_now(port, fetched, 4, remote_of(port, window.mr, window.memory));
    HOLDS(fetched, 4, 1);
    close_window(&window);
}

CASE(a_region_that_is_not_for_reading_is_refused_to_its_own_endpoint) {
    struct port *port = OPEN(.caps = FI_RMA | FI_READ);
    struct window window = open_window(port, 4, FI_REMOTE_WRITE);
    void *fetched = blank(4);
    port->peer = port->self;
    POST(read_with(port, fetched, 4, remote_of(port, window.mr, window.memory), 0));
    FAILS(port->tx, fetched, FI_EACCES);
    close_window(&window);
}
