"""What runs where: the beds, and on each the works and the stacks that do them.

A stack is left out of a work where it would only repeat a figure, to keep the run short.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bed import Trunk, Wiring, rails
from bed.programs import HOSTS
from model import Model

from . import clients, faults, jobs, works
from .stacks import BARE, LNX, MODELLED, POLICIES, STAND_INS
from .trial import KIB, MIB, Measure


@dataclass(frozen=True)
class Work:
    name: str
    measure: Measure
    stacks: Sequence[str]
    once: bool = False
    repeats: int = 1  # in each round, for a figure that the machine's moods would drown


@dataclass(frozen=True)
class BedPlan:
    name: str
    summary: str
    wiring: Wiring
    works: Sequence[Work]
    ranks: Sequence[int] = (1, 1)
    trunks: Sequence[Trunk] = ()
    needs_cuda_support: bool = False  # in the MPI


def size_name(size: int) -> str:
    """8k, 4m; 64k+1 for a byte more."""
    for unit, letter in ((MIB, "m"), (KIB, "k")):
        if size >= unit and size % unit <= 1:
            return f"{size // unit}{letter}{'+1' if size % unit else ''}"
    return str(size)


MAIN_SIZES = (8 * KIB, 64 * KIB, 4 * MIB)
SIZES = tuple(
    sorted((1, 8, 64, 512, 2 * KIB, 64 * KIB + 1, 256 * KIB, MIB, 16 * MIB, 64 * MIB, *MAIN_SIZES))
)
STRIPING_SIZES = (16 * KIB + 1, 64 * KIB + 1, 128 * KIB + 1)
CUTS = {
    f"cut-{how}-{size_name(size)}": faults.cut(how, size)
    for how in ("down", "drop")
    for size in (32 * KIB, MIB)
}
ALTERNATING_SIZES = (32 * KIB, MIB)
JOB_SIZES = (32, 64)
LOSSES = (1, 5, 20)
ALLREDUCE_SIZES = (32 * KIB, 256 * KIB, MIB, 4 * MIB)
SHARED_CORES = {"one-node": (4, 0), "two-nodes": (2, 2)}
PING_PONG_SIZES = (16 * KIB, 32 * KIB, 64 * KIB)
NODE_SIZES = (32 * KIB, 256 * KIB, MIB, 4 * MIB)
COLLECTIVE_SIZES = (8, 64 * KIB, 4 * MIB)
# The targets are those of the first.
MODELS = (Model(4, 25, 2), Model(2, 50, 1), Model(16, 12, 10))
# Limits between protocols lie at or just under powers of two.
SWEEP_SIZES = (
    *(8, 64, 128, 192, 256, 512),
    *(n for k in range(10, 22) for n in (1 << k, (1 << k) + 8, 3 << (k - 1))),
    4 * MIB,
)


def _one_sided(*peers: str) -> list[Work]:
    return [
        Work(f"{verb}-4m", works.one_sided(verb), ("plait-direct", *peers))
        for verb in ("write", "read")
    ]


def _repeated(repeats: int, each: Sequence[Work]) -> list[Work]:
    return [replace(work, repeats=repeats) for work in each]


def _latency(stacks: Sequence[str]) -> Work:
    return Work("latency-8", works.latency, stacks, repeats=6)


def _streams(sizes: Sequence[int], stacks: Sequence[str], seconds: float = 0.1) -> list[Work]:
    return [Work(f"stream-{size_name(n)}", works.stream(n, seconds), stacks) for n in sizes]


def _main_streams(
    stacks: Sequence[str], large: Sequence[str] = (), small: Sequence[str] = ()
) -> list[Work]:
    """The stacks in `large` and `small` are tuned for such messages, and send no others."""
    return [
        *_streams([4 * MIB], (*stacks, *large), 0.15),
        *_streams([64 * KIB, 8 * KIB], (*stacks, *small)),
    ]


def _sweep(small: Sequence[str], large: Sequence[str], *, without: int = 0) -> list[Work]:
    """The other sizes, with the peers' settings for up to 64 KiB, and for up to 4 MiB."""
    rest = [size for size in SIZES if size not in (*MAIN_SIZES, without)]
    always = ("plait", "tcp-r0")
    return [
        *_streams([n for n in rest if n < 64 * KIB], (*always, *small), 0.04),
        *_streams([n for n in rest if 64 * KIB < n < 4 * MIB], (*always, *large), 0.05),
        *_streams([n for n in rest if n > 4 * MIB], always),
    ]


def _modelled(model: Model) -> BedPlan:
    def work(name: str, size: int, *metrics: str) -> Work:
        return Work(
            f"{name}-{size_name(size)}", works.modelled(model, name, size, *metrics), MODELLED
        )

    latencies = (8, 4 * KIB, 16 * KIB, 32 * KIB, 256 * KIB, MIB)
    return BedPlan(
        model.name,
        f"modelled, not measured on hardware: {model}",
        rails(1),
        [
            *(work("latency", size, "us") for size in latencies),
            *(work(name, 8, "us") for name in ("read", "read-busy", "third")),
            work("stream", 8, "per_second"),
            *(work("stream", size, "gbs", "gbs_at_most") for size in (8 * KIB, 64 * KIB, MIB)),
            work("misses", 4 * MIB, "misses"),
            Work("sweep", works.modelled_sweep(model, SWEEP_SIZES), MODELLED),
        ],
        ranks=(1, 0),
    )


def _bottlenecked() -> Wiring:
    """Each node's two rails meet in a switch of its own; a trunk joins the switches."""
    return {
        host: [replace(nic, network=host) for nic in nics]
        for host, nics in rails([1000, 1000]).items()
    }


_EQUAL = (*POLICIES, *LNX, "ob1", "ucx")
_UNEQUAL = (*_EQUAL, "ob1-told", "ucx-default")
_FEW_RAILS = ("lnx-per-peer", "ucx-default")
_ONE_RAIL = ("plait", "plait-r0", "tcp-r0")
_FAST_RAIL = ("plait", "plait-r1", "tcp-r1")
_NODE = ("plait", "lnx-per-peer", "ob1", "ucx")
_TOGETHER = ("plait", "ob1", "ucx")
_SPREADING = ("plait", "lnx-per-msg", "ob1", "ucx")

BEDS = (
    BedPlan(
        "equal",
        "four rails of 1000 Mbit/s",
        rails([1000] * 4),
        [
            *_main_streams((*_EQUAL, "mrail", *BARE), ["ob1-told-send"]),
            _latency((*_EQUAL, "tcp-r0")),
            *_streams([8], (*_EQUAL, "tcp-r0"), 0.06),
            Work("burst-8", works.burst, (*_EQUAL, "tcp-r0")),
            *_sweep(_SPREADING[1:], _SPREADING[1:], without=8),
            *(
                Work(f"alternate-{size_name(n)}", works.alternate(n), POLICIES[:2])
                for n in ALTERNATING_SIZES
            ),
            *_one_sided("ucx"),
            Work("pingpong-4m", clients.pingpong(4 * MIB), ("plait-direct", "mrail"), once=True),
        ],
    ),
    BedPlan(
        "unequal",
        "rails of 2000, 1000, 500 and 100 Mbit/s",
        rails([2000, 1000, 500, 100]),
        [
            *_main_streams((*_UNEQUAL, "mrail", *BARE), ["ob1-told-send"], ["ob1-told-eager"]),
            Work("single-4m", works.single(4 * MIB, 0.08), (*_UNEQUAL, "ob1-told-send")),
            *_sweep(("ob1-told-eager", *_FEW_RAILS), ("ob1-told", *_FEW_RAILS)),
            *_one_sided("ucx", "ucx-default"),
        ],
    ),
    BedPlan(
        "together",
        "two ranks that both send, over four rails of 1000 Mbit/s",
        rails([1000] * 4),
        [
            *(
                Work(f"latency-{size_name(n)}", works.ping_pong(n), _TOGETHER, repeats=2)
                for n in PING_PONG_SIZES
            ),
            *(
                Work(f"{name}-{size_name(n)}", works.collective(name, n), _TOGETHER)
                for name in ("allreduce", "alltoall")
                for n in COLLECTIVE_SIZES
            ),
            Work("overlap-4m", works.overlap, _TOGETHER),
        ],
    ),
    BedPlan(
        "faults",
        "four rails of 1000 Mbit/s, of which one slows down tenfold or is cut",
        rails([1000] * 4),
        [
            *_streams([MIB], ("tcp-r0",)),
            Work("slowed-1m", faults.slowed, ("tcp-r0",)),
            Work("slowdown", faults.slowdown, _SPREADING),
            *(Work(name, measure, ("plait",)) for name, measure in CUTS.items()),
            Work("outage", faults.outage, _SPREADING, once=True),
        ],
    ),
    BedPlan(
        "unshaped",
        "four unshaped rails: the CPU's ceiling",
        rails(4),
        [
            *_repeated(4, _streams([4 * MIB], (*_EQUAL, "tcp-r0"))),
            *_streams([64 * KIB, 8 * KIB], (*_EQUAL, "tcp-r0")),
        ],
    ),
    BedPlan(
        "node",
        "two ranks on one node, with four idle rails",
        rails([1000] * 4),
        [
            _latency(_NODE),
            *_repeated(2, _streams(NODE_SIZES[:-1], _NODE, 0.04)),
            *_repeated(4, _streams([4 * MIB], _NODE)),
            Work("pingpong-8", clients.pingpong(8), ("plait-direct", "shm"), repeats=3),
            Work("pingpong-4m", clients.pingpong(4 * MIB), ("plait-direct", "shm"), repeats=3),
            Work("match-posted", works.match("posted"), ("plait-direct", *_NODE)),
            Work("match-unexpected", works.match("unexpected"), ("plait-direct", *_NODE)),
        ],
        ranks=(2, 0),
    ),
    BedPlan(
        "addresses",
        "100,000 addresses, of which 8 are in use",
        rails(4),
        [Work("addresses", clients.addresses, ("plait-direct",))],
    ),
    BedPlan(
        "threads",
        "two threads in one domain, with four idle rails",
        rails(4),
        [Work("threads", clients.threads, ("plait-direct",), repeats=3)],
        ranks=(1, 0),
    ),
    BedPlan(
        "crowd",
        "eight ranks on a node send over four rails of 1000 Mbit/s",
        rails([1000] * 4),
        [Work("gather", works.gather, POLICIES)],
        ranks=(8, 1),
    ),
    BedPlan(
        "pair",
        "two rails of 1000 Mbit/s, with messages that are only just striped",
        rails([1000] * 2),
        [
            *_streams(STRIPING_SIZES, _ONE_RAIL, 0.04),
            *(
                Work(f"single-{size_name(n)}", works.single(n, 0.04), _ONE_RAIL)
                for n in STRIPING_SIZES
            ),
        ],
    ),
    BedPlan(
        "bottleneck",
        "two rails of 1000 Mbit/s that share one link of 1000 Mbit/s",
        _bottlenecked(),
        _streams(MAIN_SIZES, _ONE_RAIL, 0.08),
        trunks=[Trunk("node-a", "node-b", 1000)],
    ),
    BedPlan(
        "slow-fast",
        "a rail of 25 Mbit/s, listed first, and one of 2000",
        rails([25, 2000]),
        [*_repeated(2, _streams(MAIN_SIZES, _FAST_RAIL, 0.08)), _latency(_FAST_RAIL)],
    ),
    *(
        BedPlan(
            f"ranks-{count}",
            f"{count} ranks on four nodes with four unshaped rails",
            rails(4, HOSTS),
            [
                Work("alltoall", jobs.all_to_all, ("plait", "ob1")),
                Work("probes", jobs.probes, ("plait",)),
            ],
            ranks=[count // len(HOSTS)] * len(HOSTS),
        )
        for count in JOB_SIZES
    ),
    BedPlan(
        "lossy",
        "three nodes with three rails of 1000 Mbit/s, of which one loses packets",
        rails([1000] * 3, HOSTS[:3]),
        [
            Work("loss-0", jobs.lossy(0), ("plait-clean",)),
            *(Work(f"loss-{percent}", jobs.lossy(percent), ("plait",)) for percent in LOSSES),
        ],
        ranks=(1, 1, 1),
    ),
    *(
        BedPlan(
            name,
            f"four ranks on two cores and {name.replace('-', ' ')}, with four unshaped rails",
            rails(4),
            [
                Work(f"allreduce-{size_name(n)}", jobs.allreduce(n), ("plait", "ob1"), repeats=2)
                for n in ALLREDUCE_SIZES
            ],
            ranks=ranks,
        )
        for name, ranks in SHARED_CORES.items()
    ),
    BedPlan(
        "idle",
        "nine idle rails, beside one",
        rails(9),
        [Work("rail-memory", jobs.rail_memory, ("plait",), once=True)],
    ),
    BedPlan(
        "device",
        "a stand-in driver, not a GPU, that copies as fast as four rails of 1000 Mbit/s",
        rails([1000] * 4),
        [
            Work("host-16m", works.one_message("latency", 16 * MIB), STAND_INS),
            Work("device-16m", works.one_message("device", 16 * MIB), STAND_INS),
            _latency(STAND_INS),
        ],
        needs_cuda_support=True,
    ),
    BedPlan(
        "device-node",
        "host memory between two ranks on one node, beside the stand-in driver",
        rails([1000] * 4),
        [_latency(STAND_INS)],
        ranks=(2, 0),
        needs_cuda_support=True,
    ),
    *map(_modelled, MODELS),
)
