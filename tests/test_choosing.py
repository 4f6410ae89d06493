"""FI_PLAIT_RAILS as people type it, having learnt it from LNX, Open MPI, UCX or NCCL."""

import json
from dataclasses import replace

import pytest

from bed import OMPI4, OMPI5, Bed, Nic, plait_command, plait_env, rails, read_stats
from bed.programs import notices, start
from strict import personality_env

R0_AND_R1 = ["shm", "tcp:r0", "tcp:r1"]


@pytest.fixture(scope="module")
def node():
    """r0 and r1, the latter with a second address, and two links for management."""
    r0, r1 = rails(2)["node-a"]
    r1 = replace(r1, address="10.2.0.1/24", more_addresses=["fd00::1/64", "fe80::1/64"])
    with Bed({"node-a": [Nic("ctl", "ctl", "10.9.0.1/24"), r0, r1]}) as bed:
        bed["node-a"].namespace.ip(
            "link property add dev r1 altname enp59s0f1np1",
            "address add 10.3.0.1/24 dev r0 label r0:1",
        )
        yield bed["node-a"]


def info(node, value, env=None):
    result = node.run([plait_command(), "info", "--json"], plait_env(rails=value) | (env or {}))
    return json.loads(result.stdout)


def chosen(node, value, env=None):
    """The rails, of a value that gives neither an error nor a warning. `~` marks a standby."""
    report = info(node, value, env)
    assert report["errors"] + report["warnings"] == []
    return [rail["label"] for rail in report["rails"]] + [
        f"~{rail['label']}" for rail in report["standby"]
    ]


@pytest.mark.parametrize(
    "value",
    [
        "shm+tcp:^ctl,mgmt",
        "^ctl,^mgmt,docker0",
        "shm+tcp:^10.9.0.0/16,10.0.0.0/24",
        "shm+tcp:10.1.0.0/24,10.2.0.0/24",
        "10.1.0.1, fd00::/64",
        "shm+tcp:r*",
        "shm+tcp:*,^ctl,mgmt",
        "r[01]",
        "r0,r1",
        "r0+r1",
        "shm+tcp:r0,r1,",
        "=r0,r1",
        "shm+tcp:r0,enp59s0f1np1",
    ],
)
def test_each_way_of_saying_r0_and_r1_gives_them(node, value):
    assert chosen(node, value) == R0_AND_R1


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("shm+tcp:^ctl", [*R0_AND_R1, "tcp:mgmt"]),
        ("R1", ["shm", "tcp:r1"]),
        ("enp59s0f1np1", ["shm", "tcp:r1"]),
        ("tcp:^10.2.0.0/24,fd00::/8,ctl,mgmt", ["tcp:r0"]),
        ("r0,r1+standby:ctl", [*R0_AND_R1, "~tcp:ctl"]),
        ("standby:ctl,mgmt", [*R0_AND_R1, "~tcp:ctl", "~tcp:mgmt"]),
        ("shm+tcp:r*+standby:tcp", [*R0_AND_R1, "~tcp:ctl", "~tcp:mgmt"]),
    ],
    ids=str,
)
def test_other_values_mean_what_they_say(node, value, expected):
    assert chosen(node, value) == expected


@pytest.mark.parametrize(
    ("value", "address"),
    [("r0:1", "10.3.0.1/24"), ("tcp:10.3.0.0/16", "10.3.0.1/24"), ("fd00::/8", "fd00::1/64")],
)
def test_a_subnet_or_a_label_chooses_among_an_interfaces_addresses(node, value, address):
    assert info(node, value)["rails"][-1]["address"] == address


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("verbs:mlx5_1:1", ["verbs:mlx5_1"]),
        ("mlx5_0:1,mlx5_2:1", ["shm", "verbs:mlx5_0", "verbs:mlx5_2"]),
        ("mlx5_1", ["shm", "verbs:mlx5_1"]),
        ("verbs:r1", ["verbs:mlx5_1"]),
        ("verbs:10.1.2.0/24", ["verbs:mlx5_2"]),
        ("verbs:mlx5_*,^mlx5_0:1", ["verbs:mlx5_1", "verbs:mlx5_2"]),
        ("mlx5_2,r0", ["shm", "verbs:mlx5_2", "tcp:r0"]),
        ("^mlx5_0,r1", ["shm", "verbs:mlx5_2", "~tcp:mgmt"]),
    ],
    ids=str,
)
def test_rdma_devices_are_chosen_likewise(make_bed, value, expected):
    node = make_bed(rails(3, ["node-a"]))["node-a"]
    assert chosen(node, value, personality_env("verbs")) == expected


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("verbs:mlx5_0:2", "has no verbs interface mlx5_0:2"),
        ("r0,eth7", "has no interface or device eth7"),
        ("tcp:192.168.0.0/16", "fits 192.168.0.0/16; valid choices: lo (127.0.0.0/8), ctl (10.9."),
        ("tcp:eth*", "fits eth*"),
        ("tcp:^*", "has no tcp interface that is left"),
        ("tcp:r0|tcp:eth7", "has no tcp interface eth7"),
    ],
)
def test_a_value_that_selects_nothing_is_refused_with_the_cause(node, value, cause):
    [error] = info(node, value, personality_env("verbs"))["errors"]
    assert cause in error


@pytest.mark.parametrize(
    ("value", "env", "warning"),
    [
        ("^r", {}, "did you mean ^r*?"),
        ("tcp:r*,ib*", {}, "no tcp interface on node-a fits ib*"),
        ("auto", {"FI_TCP_PORT_LOW_RANGE": "42100"}, "needs a low and a high number"),
    ],
    ids=str,
)
def test_a_part_that_has_no_effect_is_pointed_out(node, value, env, warning):
    [line] = info(node, value, env)["warnings"]
    assert warning in line


@pytest.mark.parametrize("stack", [OMPI4, OMPI5], ids=str)
@pytest.mark.parametrize("variable", ["FI_TCP_IFACE", "FI_NET_IFACE"])
def test_the_tcp_providers_variable_holds_unless_interfaces_are_named(node, stack, variable):
    def env(value):
        return stack.libfabric_env | {variable: value}

    assert chosen(node, "auto", env("r1")) == ["shm", "tcp:r1"]
    assert chosen(node, "shm+tcp", env("r0,r1")) == R0_AND_R1
    assert chosen(node, "r0,r1", env("ctl")) == R0_AND_R1
    [error] = info(node, "auto", env("eth7"))["errors"]
    assert f'{variable}="eth7" chooses the tcp interfaces, but node-a has no eth7' in error


def test_a_link_stands_by_at_an_eighth_of_the_best_speed(make_bed):
    node = make_bed(rails(2, ["node-a"]))["node-a"]
    node.claim_speeds(r0=200_000, r1=50_000, mgmt=25_000)
    assert chosen(node, "auto") == [*R0_AND_R1, "~tcp:mgmt"]
    assert chosen(node, "shm+tcp") == [*R0_AND_R1, "tcp:mgmt"]


def test_each_rank_takes_one_of_lnxs_links(make_bed, tmp_path):
    bed = make_bed(rails(2))
    job = start(bed, "mixed", 70_000, ranks=2, rails="shm+tcp:r0|shm+tcp:r1", stats=tmp_path)
    assert notices(job.wait().check()) == []
    names = [[rail["name"] for rail in entry["rails"]] for entry in read_stats(tmp_path)]
    assert names == [["shm", "tcp:r0"], ["shm", "tcp:r1"]] * 2
