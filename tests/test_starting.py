"""Which rails a job starts with, over models of cxi, efa and verbs. No real NIC is involved."""

import json
import re
from collections import Counter

import pytest

from bed import (
    MPI_SOURCES,
    MPICH,
    OMPI4,
    OMPI5,
    mpirun,
    over_plait,
    plait_command,
    plait_env,
    rails,
    read_stats,
)
from bed.programs import notices, start
from clients import passed, run_ranks
from strict import nic_name, personality_env, read_counters, slingshot_env

KEY = "job-4711"
CASE = "probe"
ONE_NODE = ["node-a"]


def opened(folder):
    """Each rank's rails, but for shared memory and the tcp rails that stand by for another kind."""
    ranks = [[rail["name"] for rail in entry["rails"][1:]] for entry in read_stats(folder)]
    return [[name for name in names if not name.startswith("tcp:")] or names for names in ranks]


def info(node, env, *words):
    result = node.run([plait_command(), "info", "--json", *words], plait_env() | env)
    report = json.loads(result.stdout)
    assert result.returncode == (1 if report["errors"] else 0), str(result)
    return report


def labels(report):
    return [rail["label"] for rail in report["rails"]]


def said_by_each(results):
    """The lines that each rank has printed, which must be alike but for the host."""
    first, *others = ([re.sub(r"node-\w", "HOST", it) for it in notices(r)] for r in results)
    assert all(lines == first for lines in others)
    return first


@pytest.fixture
def run_client(make_bed, tmp_path):
    """Runs a rank on each of two nodes with two rails."""

    def run(env, *words, case=CASE):
        env = plait_env(stats=tmp_path) | env
        return run_ranks(make_bed(rails(2)).nodes, [*words, case], env, timeout=60)

    return run


@pytest.mark.parametrize("stack", [OMPI4, OMPI5, MPICH], ids=str)
def test_without_a_vni_a_job_runs_over_tcp_and_each_rank_says_why(make_bed, tmp_path, stack):
    env = personality_env("cxi", vni=False)
    job = start(make_bed(rails(2)), "order", 1000, stack=stack, env=env, rails=None, stats=tmp_path)
    lines = sorted(notices(job.wait().check()))
    assert len(lines) == 2
    assert lines[0].startswith("cannot open cxi:cxi0,cxi1 on node-a: ")
    assert re.search("no VNI.*SLINGSHOT_VNIS.*; falling back to tcp$", lines[0])
    assert opened(tmp_path)[0] == ["tcp:r0", "tcp:r1", "tcp:mgmt"]


def test_a_kind_that_will_not_open_gives_way_to_the_next(run_client, tmp_path):
    results = run_client(personality_env("cxi", "efa", vni=False))
    passed(results)
    [line] = said_by_each(results)
    assert line.endswith("falling back to efa")
    assert opened(tmp_path)[0] == ["efa:efa_0-rdm", "efa:efa_1-rdm"]


def test_with_no_other_kind_a_job_runs_on_shared_memory_alone(make_bed, tmp_path):
    node = make_bed(rails(0, hosts=ONE_NODE))["node-a"]
    node.link_down("lo", "mgmt")
    env = plait_env(stats=tmp_path) | personality_env("cxi", vni=False)
    results = run_ranks([node, node], [CASE], env, timeout=60)
    passed(results)
    [line] = said_by_each(results)
    assert line.endswith("falling back to shared memory alone")
    assert opened(tmp_path)[0] == []


def test_a_rank_whose_share_will_not_open_takes_other_nics_of_that_kind(make_bed, tmp_path):
    env = personality_env("cxi", nics=4) | slingshot_env(nics=2)
    bed = make_bed(rails(1, hosts=ONE_NODE))
    job = start(bed, "order", 1000, ranks=2, env=env, rails=None, stats=tmp_path)
    [line] = notices(job.wait().check())
    assert re.fullmatch("cannot open cxi:cxi2,cxi3 .*; going on with the other rails", line)
    assert opened(tmp_path) == [["cxi:cxi0", "cxi:cxi1"]] * 2


def test_a_kind_that_the_user_has_named_must_open(run_client):
    env = personality_env("cxi", vni=False) | {"FI_PLAIT_RAILS": "shm+cxi"}
    results = run_client(env)
    assert all(result.returncode != 0 for result in results)
    [line] = said_by_each(results)
    assert re.match("cannot open cxi:cxi0 on HOST: .*no VNI", line)


def run_with_a_vni_on_one_node(bed, story, rails):
    env = personality_env("cxi", vni=False)
    script = 'if [ "$(hostname)" = node-a ]; then export $0; fi; exec "$@"'
    vni = " ".join(f"{name}={value}" for name, value in slingshot_env().items())
    steps = OMPI4.compile(MPI_SOURCES / "steps.c")
    command = ["sh", "-c", script, f"{vni} FI_PLAIT_RAILS={rails}", steps, *story, "0-1 barrier"]
    result = mpirun(bed, OMPI4, command, over_plait(rails=None), env=env, timeout=60).wait()
    lines = "\n".join(notices(result))
    assert re.search("on node-b: .*no VNI.*falling back to tcp", lines), str(result)
    return result, lines


def test_a_node_that_falls_back_is_reached_by_the_others_standby(make_bed):
    story = "0 send to=1", "1 recv from=0"
    result, lines = run_with_a_vni_on_one_node(make_bed(rails(2)), story, "auto")
    result.check()
    assert "rank 0 (node-a) reaches rank 1 (node-b) only by standby" in lines


@pytest.mark.parametrize("story", ["0 send to=1", "0 recv from=1"])
def test_without_a_standby_a_job_in_which_one_node_falls_back_fails_with_the_cause(make_bed, story):
    result, lines = run_with_a_vni_on_one_node(make_bed(rails(2)), [story], "shm+cxi")
    assert result.returncode != 0
    assert "no rail in common" in lines, str(result)


def test_info_shows_what_will_not_open_and_what_stands_in(make_bed):
    node = make_bed(rails(2, hosts=ONE_NODE))["node-a"]
    env = personality_env("cxi", vni=False)
    report = info(node, env)
    assert labels(report) == ["shm", "tcp:r0", "tcp:r1", "tcp:mgmt"]
    assert "fastest kind that opens" in report["rails"][1]["reason"]
    refused = [rail["label"] for rail in report["passed_over"] if "no VNI" in rail["reason"]]
    assert refused == ["cxi:cxi0", "cxi:cxi1"]
    [warning] = report["warnings"]
    assert warning.endswith("falling back to tcp")

    [error] = info(node, env | {"FI_PLAIT_RAILS": "cxi"})["errors"]
    assert "no VNI" in error
    assert labels(info(node, env | slingshot_env())) == ["shm", "cxi:cxi0", "cxi:cxi1"]


def test_a_key_opens_rails_that_have_no_vni_of_their_own(run_client, tmp_path):
    results = run_client(personality_env("cxi", vni=False, auth_key=KEY), "--auth-key", KEY)
    passed(results)
    assert said_by_each(results) == []
    assert opened(tmp_path)[0] == ["cxi:cxi0", "cxi:cxi1"]


@pytest.mark.parametrize("named", ["auto", "shm+cxi"])
def test_a_nic_that_refuses_the_key_is_named_and_left_out(run_client, tmp_path, named):
    env = personality_env("cxi", key_nics="cxi1") | {"FI_PLAIT_RAILS": named}
    results = run_client(env, "--auth-key", KEY)
    passed(results)
    [line] = said_by_each(results)
    assert re.fullmatch("cannot open cxi:cxi0 on HOST: .*auth_key.*the other rails", line)
    assert opened(tmp_path)[0] == ["cxi:cxi1"]


@pytest.mark.parametrize("key", ["job-0815", "short"])
def test_nics_that_all_refuse_the_key_are_not_used_without_it(run_client, tmp_path, key):
    results = run_client(personality_env("cxi", auth_key=KEY), "--auth-key", key)
    passed(results)
    refused, unprotected = said_by_each(results)
    assert re.fullmatch("cannot open cxi:cxi0,cxi1 .*auth_key.*falling back to tcp", refused)
    assert "auth_key does not protect traffic over tcp" in unprotected
    assert opened(tmp_path)[0] == ["tcp:r0", "tcp:r1", "tcp:mgmt"]


@pytest.mark.parametrize(("named", "valid_on"), [("cxi", "none"), ("cxi:cxi0,cxi1", "cxi1")])
def test_a_named_rail_that_refuses_the_key_is_an_error(run_client, named, valid_on):
    env = personality_env("cxi", key_nics=valid_on) | {"FI_PLAIT_RAILS": named}
    results = run_client(env, "--auth-key", KEY)
    assert all(result.returncode != 0 for result in results)
    [line] = said_by_each(results)
    assert re.search("cxi0.*auth_key is not valid there", line)


@pytest.mark.parametrize("kind", ["efa", "verbs"])
def test_a_kind_that_has_no_keys_says_so_once(run_client, kind):
    results = run_client(personality_env(kind), "--auth-key", KEY)
    passed(results)
    [line] = said_by_each(results)
    assert f"auth_key does not protect traffic over {kind}" in line


def test_a_key_of_a_regions_own_is_said_not_to_be_checked(run_client):
    case = "regions.a_region_of_several_pieces_is_one_range_to_its_peer"
    results = run_client(personality_env("cxi"), "--auth-key", KEY, case=case)
    passed(results)
    [line] = said_by_each(results)
    assert "region's own auth_key is not checked" in line


@pytest.mark.parametrize("stack", [OMPI4, OMPI5], ids=str)
def test_efa_runs_with_its_cache_and_without_its_shared_memory(make_bed, tmp_path, stack):
    """Both ranks are on one node, and have no other way to each other."""
    bed, env = make_bed(rails(1, hosts=ONE_NODE)), personality_env("efa", counters=tmp_path)
    story = "0 send to=1 size=2000000 count=4", "1 recv from=0 size=2000000 count=4"
    start(bed, "steps", *story, stack=stack, ranks=2, env=env, rails="efa").wait().check()
    counters = [entry for entry in read_counters(tmp_path) if entry["sends"]]
    assert len(counters) == 2
    for entry in counters:
        assert not entry["shm"]
        assert entry["cache_hits"] + entry["cache_misses"] > 0
        # Only a library from 1.18 on turns it on by itself.
        assert entry["device_rdma"] == (stack == OMPI5)


@pytest.mark.parametrize(
    ("kind", "ranks", "nics", "subnets"),
    [("cxi", 56, 4, 1), ("verbs", 112, 8, 1), ("verbs", 112, 8, 8), ("efa", 192, 32, 1)],
)
def test_info_shows_each_ranks_share_of_a_big_node(make_bed, kind, ranks, nics, subnets):
    node = make_bed(rails(subnets, hosts=ONE_NODE))["node-a"]
    env = personality_env(kind, nics=nics)
    report = info(node, env, "--ranks", ranks)
    every_nic = [f"{kind}:{nic_name(kind, index)}" for index in range(nics)]
    assert labels(report)[1:] == every_nic

    shares = report["shares"]
    assert [len(set(share)) for share in shares["rails_of_rank"]] == [2] * ranks
    load = Counter(label for share in shares["rails_of_rank"] for label in share)
    assert set(load) == set(every_nic)
    assert (shares["ranks_on_rail"], shares["endpoints"]) == (load, 2 * ranks)

    text = node.run([plait_command(), "info", "--ranks", ranks], plait_env() | env).check().stdout
    assert f"\n{ranks} ranks: {2 * ranks} endpoints on {nics} rails, " in text
    assert re.search(rf"^{' '.join(shares['rails_of_rank'][0])} +0\b", text, re.MULTILINE), text


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({"rails": "shm+cxi"}, 2),
        ({"rails": "shm+cxi+tcp:r0"}, 3),
        ({"rails": "shm+cxi:cxi0,cxi1,cxi2"}, 3),
        ({"max_rails": "all"}, 8),
        ({"max_rails": 3}, 3),
        ({"max_rails": 1}, 1),
    ],
    ids=str,
)
def test_named_nics_and_a_cap_override_the_share(make_bed, settings, count):
    node = make_bed(rails(1, hosts=ONE_NODE))["node-a"]
    env = plait_env(**settings) | personality_env("cxi", nics=8)
    seat = {"SLURM_LOCALID": "5", "SLURM_NODEID": "1", "SLURM_STEP_TASKS_PER_NODE": "1,56(x2)"}
    assert len(labels(info(node, env | seat))) == 1 + count


@pytest.mark.parametrize("stack", [OMPI4, OMPI5, MPICH], ids=str)
def test_a_job_opens_the_shares_that_info_shows(make_bed, tmp_path, stack):
    bed, env = make_bed(rails(1)), personality_env("cxi", nics=6)
    job = start(
        bed, "mixed", 70_000, stack=stack, ranks=[3, 1], env=env, rails=None, stats=tmp_path
    )
    assert not notices(job.wait().check())
    *crowded, alone = opened(tmp_path)
    assert crowded == [[f"cxi:cxi{nic}", f"cxi:cxi{nic + 1}"] for nic in (0, 2, 4)]
    assert crowded == info(bed["node-a"], env, "--ranks", 3)["shares"]["rails_of_rank"]
    assert len(alone) == 6


def test_ranks_reach_each_other_where_subnets_are_not_routed(make_bed, tmp_path):
    bed = make_bed(rails(4))
    for node in bed.nodes:
        for rail in range(4):
            node.drop_matching(f"ip saddr != 10.1.{rail}.0/24", f"r{rail}")
    env = personality_env("verbs")
    job = start(bed, "mixed", 70_000, ranks=[4, 2], env=env, rails=None, stats=tmp_path, timeout=20)
    job.wait().check()
    shares = opened(tmp_path)
    assert [len(share) for share in shares[:4]] == [2] * 4
    assert len({label for share in shares[:4] for label in share}) == 4
