"""`plait info` tells what a job would get on a node, and what to do if it would get nothing."""

import json
import os
import re
import shlex
import shutil
from collections import Counter

import pytest

from bed import BUILD, OMPI4, OMPI5, Nic, plait_command, plait_env, rails, read_stats
from bed.programs import notices, start
from strict import personality_env

CPU = min(os.sched_getaffinity(0))


@pytest.fixture
def node(make_bed):
    return make_bed(rails(4, hosts=["node-a"]))["node-a"]


def info(node, env=None, **settings):
    command = ["taskset", "--cpu-list", CPU, plait_command(), "info", "--json"]
    result = node.run(command, plait_env(**settings) | (env or {}))
    report = json.loads(result.stdout)
    assert result.returncode == (1 if report["errors"] else 0), str(result)
    return report


def labels(report):
    return [rail["label"] for rail in report["rails"]]


def passed_over(report):
    return {rail["label"]: rail["reason"] for rail in report["passed_over"]}


def make_up(node, folder, files):
    """Replaces a folder of the node's /sys with these files."""
    node.run(["mount", "-t", "tmpfs", "tmpfs", folder]).check()
    for name, text in files.items():
        path = node.path(f"{folder}/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")


def make_up_two_sockets(node, home):
    """r0 and r1 are on NUMA node 0, r2 and r3 on node 1, and `info` runs on node `home`."""
    nics = {}
    for number, nic in enumerate(node.nics):
        nics[f"{nic}/ifindex"] = node.path(f"/sys/class/net/{nic}/ifindex").read_text()
        nics[f"{nic}/device/numa_node"] = number // 2
    make_up(node, "/sys/class/net", nics)
    sockets = {"node0/distance": "10 21", "node1/distance": "21 10"}
    cpus = {f"node{home}/cpu{CPU}": "", f"node{1 - home}/cpu{CPU + 1}": ""}
    make_up(node, "/sys/devices/system/node", sockets | cpus)


@pytest.mark.parametrize(("stack", "major"), [(OMPI4, "1."), (OMPI5, "2.")], ids=str)
def test_it_shows_the_rails_in_use_and_why_the_others_are_not(make_bed, stack, major):
    wiring = rails(2, hosts=["node-a"])
    wiring["node-a"].append(Nic("bare", "bare", None))
    node = make_bed(wiring)["node-a"]
    node.link_down("r1")
    report = info(node, stack.libfabric_env)

    assert labels(report) == ["shm", "tcp:r0", "tcp:mgmt"]
    rail = report["rails"][1]
    assert (rail["interface"], rail["address"]) == ("r0", "10.1.0.1/24")
    assert rail["provider"] in ("net", "tcp")
    assert rail["speed_mbit"] == int(node.path("/sys/class/net/r0/speed").read_text())
    assert "fastest kind" in rail["reason"]
    others = passed_over(report)
    assert "down" in others["tcp:r1"]
    assert "no IP address" in others["tcp:bare"]
    assert "loopback" in others["tcp:lo"]
    assert report["libfabric"]["version"].startswith(major)
    assert report["libfabric"]["path"].startswith(f"{stack.prefix}/lib")
    assert (BUILD / "libplait-fi.so").samefile(report["library"])


def test_a_job_uses_the_rails_that_it_shows(make_bed, tmp_path):
    bed = make_bed(rails(2))
    start(bed, "order", 10, rails=None, stats=tmp_path).wait().check()
    used = [rail["name"] for rail in read_stats(tmp_path)[0]["rails"]]
    assert used == labels(info(bed["node-a"]))


def test_the_text_has_rails_reasons_and_each_setting_with_its_origin(node):
    result = node.run([plait_command(), "info"], plait_env(rails="tcp:r2", polcy="x")).check()
    for line in [
        r"libfabric \d+\.\d+ +/.*libfabric\.so.*",
        r"tcp:r2 +\w+ +r2 +10\.1\.2\.1/24 +\d+ +- +named in FI_PLAIT_RAILS",
        r"tcp:r3 +not named in FI_PLAIT_RAILS",
        r"shm +not named in FI_PLAIT_RAILS",
        r"FI_PLAIT_RAILS +tcp:r2 +environment",
        r"FI_PLAIT_POLICY +adaptive +default",
    ]:
        assert re.search(f"^{line}$", result.stdout, re.MULTILINE), f"{line}\n{result}"
    assert "did you mean FI_PLAIT_POLICY" in result.stderr


def test_every_bad_setting_is_reported_at_once(node):
    report = info(node, policy="fastest", timeout="soon")
    named = [error.partition(":")[0] for error in report["errors"]]
    assert named == ['FI_PLAIT_POLICY="fastest"', 'FI_PLAIT_TIMEOUT="soon"']
    assert "no tcp interface eth7" in info(node, rails="tcp:eth7")["errors"][0]


def test_a_filter_that_hides_plait_is_pointed_out(node):
    assert info(node)["warnings"] == []
    assert "hides plait" in info(node, {"FI_PROVIDER": "tcp"})["warnings"][0]


def test_an_rdma_device_that_cannot_be_used_is_named(node):
    make_up(node, "/sys/class", {"infiniband/mlx5_0/ports/1/state": "1: DOWN"})
    report = info(node)
    assert "down" in passed_over(report)["verbs:mlx5_0"]
    assert re.search("mlx5_0.*falling back to tcp", report["warnings"][0])


@pytest.mark.parametrize(("home", "own"), [(0, ["tcp:r0", "tcp:r1"]), (1, ["tcp:r2", "tcp:r3"])])
def test_capped_ranks_share_out_the_rails_of_their_numa_node(node, home, own):
    make_up_two_sockets(node, home)
    uncapped = info(node, rails=node.rails)["rails"][1:]
    assert [rail["numa_node"] for rail in uncapped] == [0, 0, 1, 1]
    assert [rail["label"] for rail in uncapped if rail["near"]] == own

    taken = Counter()
    for rank in range(4):
        report = info(node, {"SLURM_LOCALID": str(rank)}, rails=node.rails, max_rails=1)
        taken.update(labels(report)[1:])
    assert taken == dict.fromkeys(own, 2)


def test_where_the_common_subnet_is_down_a_rank_takes_all_other_nics(make_bed):
    node = make_bed(rails(5, hosts=["node-a"]))["node-a"]
    env = personality_env("verbs") | {"MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "8"}
    assert len(labels(info(node, env))) == 1 + 2

    node.link_down("r0")
    device = {"ports/1/state": "1: DOWN", "device/net/r0/mtu": 1500}
    make_up(node, "/sys/class", {f"infiniband/down0/{name}": it for name, it in device.items()})
    assert [rail["interface"] for rail in info(node, env)["rails"][1:]] == ["r1", "r2", "r3", "r4"]


def test_shares_are_shown_for_ranks_bound_in_blocks(node):
    make_up_two_sockets(node, home=1)
    env = plait_env(rails="verbs") | personality_env("verbs")
    text = node.run([plait_command(), "info", "--ranks", 6], env).check().stdout
    # Each NIC has a subnet of its own, and the first is the one that all ranks have in common.
    rows = re.findall(r"^verbs:mlx5_0 verbs:mlx5_(\d) +(\S+)$", text, re.MULTILINE)
    assert rows == [("1", "0-2"), ("2", "3-4"), ("3", "5")]
    assert "\n6 ranks: 12 endpoints on 4 rails, 1 to 6 on each\n" in text
    assert node.run([plait_command(), "info", "--ranks", 0]).returncode == 2


@pytest.fixture
def prefix(tmp_path):
    """The command, installed alone under a name that needs quoting."""
    prefix = tmp_path / "my $tools"
    (prefix / "lib/libfabric").mkdir(parents=True)
    (prefix / "bin").mkdir()
    shutil.copy(plait_command(), prefix / "bin")
    return prefix


def complaint(node, prefix, provider_path):
    result = node.run([prefix / "bin/plait", "info"], {"FI_PROVIDER_PATH": provider_path})
    assert result.returncode == 1
    assert "not loaded" in result.stdout
    assert "tcp:r0" in result.stdout
    [line] = notices(result)
    return line


def test_without_the_library_it_says_where_it_looked_and_what_to_do(node, prefix):
    line = complaint(node, prefix, "/nowhere")
    assert "(/nowhere)" in line
    # This machine may have plait installed.
    assert re.search("make install|export FI_PROVIDER_PATH=/usr/", line)


def test_for_a_library_out_of_sight_it_gives_a_command_that_works(node, prefix):
    shutil.copy(BUILD / "libplait-fi.so", prefix / "lib/libfabric")
    cure = complaint(node, prefix, "/nowhere").partition("run: ")[2]
    script = f"{cure}; {shlex.quote(str(prefix / 'bin/plait'))} info"
    assert f"{prefix}/lib/libfabric/libplait-fi.so" in node.run(["sh", "-c", script]).check().stdout


def test_for_a_library_that_does_not_load_it_gives_the_loaders_reason(node, prefix):
    library = prefix / "lib/libfabric/libplait-fi.so"
    content = (BUILD / "libplait-fi.so").read_bytes()
    library.write_bytes(content.replace(b"libfabric.so.1\0", b"libfabric.so.9\0"))
    line = complaint(node, prefix, library.parent)
    assert f"{library}: libfabric.so.9: cannot open" in line
    assert "build plait on this system" in line
