/* fi_atomic(3): every type and operation that the provider reports, against the page's own
 * formulas, and the forms of each call. */
#include "../harness.h"

#include <complex.h>

/* A call's kind is the flag that asks fi_query_atomic about it. */
static const uint64_t KINDS[] = {0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC};
enum { ELEMENTS = 64, WIDEST = 32, WINDOW = 64 << 10 };

/* Wide enough for any value of any type. Bit operations use `bits`, which only integers have. */
struct value {
    long double complex number;
    uint64_t bits;
};

static bool is_integer(enum fi_datatype type) {
    return type <= FI_UINT64;
}

// clang-format off
#define EACH_TYPE(ACT) \
    ACT(FI_INT8, int8_t) ACT(FI_UINT8, uint8_t) ACT(FI_INT16, int16_t) ACT(FI_UINT16, uint16_t) \
    ACT(FI_INT32, int32_t) ACT(FI_UINT32, uint32_t) ACT(FI_INT64, int64_t) \
    ACT(FI_UINT64, uint64_t) ACT(FI_FLOAT, float) ACT(FI_DOUBLE, double) \
    ACT(FI_FLOAT_COMPLEX, float complex) ACT(FI_DOUBLE_COMPLEX, double complex) \
    ACT(FI_LONG_DOUBLE, long double) ACT(FI_LONG_DOUBLE_COMPLEX, long double complex)
// clang-format on

static struct value load(enum fi_datatype type, const void *array, size_t i) {
#define LOAD(name, T)                                                                              \
    if (type == (name))                                                                            \
        return (struct value){((const T *)array)[i],                                               \
                              is_integer(name) ? (uint64_t)((const T *)array)[i] : 0};
    EACH_TYPE(LOAD)
    FAIL("no such type: %d", type);
}

static void store(enum fi_datatype type, void *array, size_t i, struct value value) {
#define STORE(name, T)                                                                             \
    if (type == (name))                                                                            \
        ((T *)array)[i] = is_integer(name) ? (T)value.bits : (T)value.number;
    EACH_TYPE(STORE)
}

static struct value truth(bool holds) {
    return (struct value){holds, holds};
}

static struct value outcome(enum fi_op op, struct value old, struct value given,
                            struct value compare) {
    long double old_real = creall(old.number), compare_real = creall(compare.number);
    switch (op) {
    case FI_MIN:
        return creall(given.number) < old_real ? given : old;
    case FI_MAX:
        return creall(given.number) > old_real ? given : old;
    case FI_SUM:
        return (struct value){old.number + given.number, old.bits + given.bits};
    case FI_PROD:
        return (struct value){old.number * given.number, old.bits * given.bits};
    case FI_LOR:
        return truth(old.number != 0 || given.number != 0);
    case FI_LAND:
        return truth(old.number != 0 && given.number != 0);
    case FI_LXOR:
        return truth((old.number != 0) != (given.number != 0));
    case FI_BOR:
        return (struct value){.bits = old.bits | given.bits};
    case FI_BAND:
        return (struct value){.bits = old.bits & given.bits};
    case FI_BXOR:
        return (struct value){.bits = old.bits ^ given.bits};
    case FI_ATOMIC_READ:
        return old;
    case FI_ATOMIC_WRITE:
        return given;
    case FI_CSWAP:
        return compare.number == old.number ? given : old;
    case FI_CSWAP_NE:
        return compare.number != old.number ? given : old;
    case FI_CSWAP_LE:
        return compare_real <= old_real ? given : old;
    case FI_CSWAP_LT:
        return compare_real < old_real ? given : old;
    case FI_CSWAP_GE:
        return compare_real >= old_real ? given : old;
    case FI_CSWAP_GT:
        return compare_real > old_real ? given : old;
    default:
        return (struct value){.bits = (given.bits & compare.bits) | (old.bits & ~compare.bits)};
    }
}

/* Few distinct values, so that zeros and ties occur; all are exact in every type. */
static void *samples(enum fi_datatype type, uint64_t seed) {
    static const struct value choices[] = {{0, 0},
                                           {1, 1},
                                           {-2.5, (uint64_t)-3},
                                           {3 - 2 * I, UINT64_C(0x7123456789abcd6f)},
                                           {0.5 * I, UINT64_C(0x8000000080008080)}};
    void *array = blank((size_t)ELEMENTS * WIDEST);
    for (size_t i = 0; i < ELEMENTS; i++)
        store(type, array, i, choices[scramble(seed * ELEMENTS + i) % COUNT(choices)]);
    return array;
}

struct call {
    uint64_t kind;
    enum fi_datatype type;
    enum fi_op op;
    size_t count, width;
    uint8_t *given, *compare, *fetched;
    struct remote at;
};

static ssize_t call_plain(struct port *port, const struct call *c) {
    if (c->kind == FI_COMPARE_ATOMIC)
        return fi_compare_atomic(port->ep, c->given, c->count, NULL, c->compare, NULL, c->fetched,
                                 NULL, port->peer, c->at.address, c->at.key, c->type, c->op,
                                 c->fetched);
    if (c->kind == FI_FETCH_ATOMIC)
        return fi_fetch_atomic(port->ep, c->op == FI_ATOMIC_READ ? NULL : c->given, c->count, NULL,
                               c->fetched, NULL, port->peer, c->at.address, c->at.key, c->type,
                               c->op, c->fetched);
    return fi_atomic(port->ep, c->given, c->count, NULL, port->peer, c->at.address, c->at.key,
                     c->type, c->op, c->fetched);
}

/* The three arrays of a call, each cut in two at a different place. */
struct vectors {
    struct fi_ioc given[2], compare[2], fetched[2];
};

static struct vectors vectors_of(const struct call *c) {
    return (struct vectors){{{c->given, 1}, {c->given + c->width, c->count - 1}},
                            {{c->compare, 2}, {c->compare + 2 * c->width, c->count - 2}},
                            {{c->fetched, 3}, {c->fetched + 3 * c->width, c->count - 3}}};
}

static ssize_t call_vectored(struct port *port, const struct call *c) {
    struct vectors v = vectors_of(c);
    if (c->kind == FI_COMPARE_ATOMIC)
        return fi_compare_atomicv(port->ep, v.given, NULL, 2, v.compare, NULL, 2, v.fetched, NULL,
                                  2, port->peer, c->at.address, c->at.key, c->type, c->op,
                                  c->fetched);
    if (c->kind == FI_FETCH_ATOMIC)
        return fi_fetch_atomicv(port->ep, v.given, NULL, 2, v.fetched, NULL, 2, port->peer,
                                c->at.address, c->at.key, c->type, c->op, c->fetched);
    return fi_atomicv(port->ep, v.given, NULL, 2, port->peer, c->at.address, c->at.key, c->type,
                      c->op, c->fetched);
}

static ssize_t call_with_message(struct port *port, const struct call *c) {
    struct vectors v = vectors_of(c);
    struct fi_rma_ioc remote = {c->at.address, c->count, c->at.key};
    struct fi_msg_atomic message = {v.given, NULL,    2,     port->peer, &remote,
                                    1,       c->type, c->op, c->fetched, 0};
    if (c->kind == FI_COMPARE_ATOMIC)
        return fi_compare_atomicmsg(port->ep, &message, v.compare, NULL, 2, v.fetched, NULL, 2, 0);
    if (c->kind == FI_FETCH_ATOMIC)
        return fi_fetch_atomicmsg(port->ep, &message, v.fetched, NULL, 2, 0);
    return fi_atomicmsg(port->ep, &message, 0);
}

typedef ssize_t form(struct port *, const struct call *);

static void check_call(struct port *port, struct call call, form *make) {
    size_t size = ELEMENTS * call.width;
    void *before = samples(call.type, 1), *after = blank(size + MARGIN), *wanted = blank(WIDEST);
    call.count = ELEMENTS;
    call.given = samples(call.type, 2);
    call.compare = samples(call.type, 3);
    call.fetched = blank(size + MARGIN);
    memset((uint8_t *)before + size, BLANK, (size_t)ELEMENTS * WIDEST - size);
    write_now(port, before, (size_t)ELEMENTS * WIDEST, call.at);
    POST(make(port, &call));
    EQUAL(COMPLETES(port->tx, call.fetched).flags & ~FI_COMPLETION,
          FI_ATOMIC | (call.kind ? FI_READ : FI_WRITE));
    read_now(port, after, size + MARGIN, call.at);
    for (size_t i = 0; i < ELEMENTS; i++) {
        struct value old = load(call.type, before, i);
        store(call.type, wanted, 0,
              outcome(call.op, old, load(call.type, call.given, i),
                      load(call.type, call.compare, i)));
        if (load(call.type, after, i).number != load(call.type, wanted, 0).number)
            FAIL("element %zu is wrong at the target", i);
        if (call.kind && load(call.type, call.fetched, i).number != old.number)
            FAIL("element %zu was fetched wrong", i);
    }
    UNTOUCHED((uint8_t *)after + size, MARGIN);
    UNTOUCHED(call.fetched + size, MARGIN);
}

/* Asks the domain and the endpoint, which must agree. Fills in the call's count and width. */
static bool is_offered(struct port *port, struct call *call) {
    struct fi_atomic_attr attr = {0};
    bool offered = fi_query_atomic(port->domain, call->type, call->op, &attr, call->kind) == 0;
    size_t count = 0;
    int valid = call->kind == FI_COMPARE_ATOMIC
                    ? fi_compare_atomicvalid(port->ep, call->type, call->op, &count)
                : call->kind ? fi_fetch_atomicvalid(port->ep, call->type, call->op, &count)
                             : fi_atomicvalid(port->ep, call->type, call->op, &count);
    EQUAL(valid == 0, offered);
    CHECK(!offered || (count == attr.count && count >= ELEMENTS));
    call->count = attr.count;
    call->width = attr.size;
    return offered;
}

/* What MPI's accumulate, fetch-and-op and compare-and-swap map to. */
static bool mpi_needs(const struct call *call) {
    if (call->kind == FI_COMPARE_ATOMIC)
        return call->op == FI_CSWAP && is_integer(call->type);
    if (call->type > FI_DOUBLE_COMPLEX || call->op >= FI_CSWAP)
        return false;
    if (call->op == FI_ATOMIC_READ)
        return call->kind == FI_FETCH_ATOMIC;
    if (call->op == FI_MIN || call->op == FI_MAX)
        return call->type <= FI_DOUBLE;
    return is_integer(call->type) || call->op <= FI_PROD || call->op == FI_ATOMIC_WRITE;
}

static struct port *open_port(void) {
    return OPEN(.caps = FI_RMA | FI_ATOMIC, .op_flags = FI_DELIVERY_COMPLETE, .counters = true);
}

CASE(every_reported_operation_follows_its_formula) {
    struct port *port = open_port();
    struct window window = open_window(port, WINDOW, REMOTE_ACCESS);
    form *const forms[] = {call_plain, call_vectored, call_with_message};
    size_t tried = 0;
    for (size_t kind = 0; rank == 0 && kind < COUNT(KINDS); kind++) {
        for (enum fi_datatype type = FI_INT8; type <= FI_LONG_DOUBLE_COMPLEX; type++) {
            for (enum fi_op op = FI_MIN; op <= FI_MSWAP; op++) {
                doing("kind %zu, type %d, operation %d", kind, type, op);
                struct call call = {KINDS[kind], type, op, .at = window.theirs};
                if (is_offered(port, &call))
                    check_call(port, call, forms[scramble(tried++) % COUNT(forms)]);
                else
                    CHECK(!mpi_needs(&call));
            }
        }
    }
    if (rank == 0)
        printf("%zu atomic operations checked\n", tried);
    close_window(&window);
}

CASE(the_largest_count_works_and_one_more_is_refused) {
    struct port *port = open_port();
    struct window window = open_window(port, WINDOW, REMOTE_ACCESS);
    struct call call = {FI_COMPARE_ATOMIC, FI_UINT32, FI_CSWAP, .at = window.theirs};
    CHECK(is_offered(port, &call));
    size_t size = call.count * call.width;
    CHECK(size < WINDOW);
    call.given = patterned(WINDOW, 1);
    call.compare = blank(WINDOW);
    call.fetched = patterned(WINDOW, 2);
    POST(call_plain(port, &call));
    COMPLETES(port->tx, call.fetched);
    UNTOUCHED(call.fetched, size);
    call.count++;
    ssize_t too_many = call_plain(port, &call);
    CHECK(too_many == -FI_EMSGSIZE || too_many == -FI_EINVAL);
    call = (struct call){0, FI_DOUBLE, FI_BXOR, 1, 8, .given = call.given, .at = window.theirs};
    ssize_t meaningless = call_plain(port, &call);
    CHECK(meaningless == -FI_EOPNOTSUPP || meaningless == -FI_EINVAL);
    barrier();
    HOLDS(window.memory, size, 1);
    UNTOUCHED(window.memory + size, MARGIN);
    close_window(&window);
}

CASE(injected_atomics_are_counted_and_leave_no_entry) {
    struct port *port = open_port();
    struct window window = open_window(port, 8, REMOTE_ACCESS);
    memset(window.memory, 0, 8);
    barrier();
    uint64_t count = rounds(1000), total = 0;
    for (uint64_t i = 1; i <= count; i++)
        POST(fi_inject_atomic(port->ep, &i, 1, port->peer, window.theirs.address, window.theirs.key,
                              FI_UINT64, FI_SUM));
    OK(fi_cntr_wait(port->counters[WRITTEN], count, -1));
    POST(fi_fetch_atomic(port->ep, NULL, 1, NULL, &total, NULL, port->peer, window.theirs.address,
                         window.theirs.key, FI_UINT64, FI_ATOMIC_READ, &total));
    COMPLETES(port->tx, &total);
    EQUAL(total, count * (count + 1) / 2);
    EQUAL(fi_cntr_read(port->counters[READ]), 1);
    close_window(&window);
}
