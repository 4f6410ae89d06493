"""`plait check` over real sshd and under mpirun: what it finds, and how it starts and stops."""

import json
import os
import re
import shlex
import signal
from dataclasses import replace

import pytest

from bed import (
    STACKS,
    Nic,
    mpirun,
    over_plait,
    plait_command,
    plait_env,
    rails,
    read_stats,
    wait_until,
)
from bed.sshd import USER, Sshd, pids
from strict import personality_env

THREE = ("node-a", "node-b", "node-c")
# Unshaped rails are as fast as the machine is idle, so none may be called slow.
QUICK = ["--seconds", 0.005, "--slow-below", 0]
SHAPED = ["--seconds", 0.03, "--slow-below", 10]
IMPATIENT = ["--rail-timeout", 1.5]


class Cluster(Sshd):
    def __init__(self, bed, folder):
        super().__init__(bed, folder)
        self.bed = bed

    def start(self, *options, hosts=None, effort=QUICK, env=None, **settings):
        """Types `plait check` on the first node; by default for every node's alias."""
        first = self.bed.nodes[0]
        aliases = ",".join(node.name.removeprefix("node-") for node in self.bed.nodes)
        command = [plait_command(), "check", "-F", self.config, *(hosts or ["--hosts", aliases])]
        env = plait_env(**{"rails": first.rails, **settings}) | (env or {})
        return first.spawn([*command, *effort, *options], env)

    def check(self, *options, **more):
        return self.start(*options, **more).wait()

    def is_left_clean(self):
        wait_until(lambda: not self.running("plait", "ssh"), "every process to end", timeout=10)
        return True


@pytest.fixture
def make_cluster(make_bed, tmp_path):
    return lambda wiring, **options: Cluster(make_bed(wiring, **options), tmp_path)


def faults(result):
    """The faults that a check printed. Its exit status has to agree."""
    found = re.findall(r"^FAULT: (.*)$", result.stdout, re.MULTILINE)
    assert result.returncode == (1 if found else 0), str(result)
    return found


def only_fault(result):
    assert len(faults(result)) == 1, str(result)
    return faults(result)[0]


def test_a_sound_cluster_passes_with_a_matrix_for_each_rail(make_cluster):
    result = make_cluster(rails([200, 200], THREE)).check(effort=SHAPED).check()
    for title in ("tcp:r0", "tcp:r1", "plait"):
        matrix = rf"^{title} +a +b +c\na +- +\d+ +\d+\nb +\d+ +- +\d+\nc +\d+ +\d+ +-$"
        assert re.search(matrix, result.stdout, re.MULTILINE), str(result)
    assert "3000 messages: 0 out of order, 0 lost, 0 duplicated, 0 corrupt" in result.stdout
    assert result.stdout.endswith("3 hosts, 3 pairs: no faults\n")
    assert "round 3 of 3" in result.stderr


def test_a_rail_that_drops_everything_is_dead(make_cluster):
    cluster = make_cluster(rails(2, THREE))
    cluster.bed["node-c"].drop_incoming("r1")
    result = cluster.check(*IMPATIENT)
    assert only_fault(result).startswith("dead rail: tcp:r1 on c: no progress")


def test_a_rail_whose_link_is_down_is_dead(make_cluster):
    cluster = make_cluster(rails(2, THREE))
    cluster.bed["node-b"].link_down("r0")
    assert only_fault(cluster.check()) == "dead rail: tcp:r0 on b: its link is down"


def test_a_slow_rail_is_named_with_its_host(make_cluster):
    cluster = make_cluster(rails([400, 400], THREE))
    cluster.bed["node-b"].shape("r1", 10)
    result = cluster.check(effort=SHAPED)
    assert re.match(r"slow rail: tcp:r1 on b: (\d|1\d) Mbit/s", only_fault(result))


@pytest.mark.parametrize(
    ("swapped", "arp_ignore"),
    [("network", 1), ("network", 0), ("name", 1)],
    ids=["cables", "cables-that-carry-traffic-anyway", "names"],
)
def test_swapped_rails_are_blamed_on_their_host(make_cluster, swapped, arp_ignore):
    wiring = rails(3, THREE)
    r0, r1, r2 = wiring["node-c"]
    exchange = [(r0, getattr(r1, swapped)), (r1, getattr(r0, swapped))]
    wiring["node-c"] = [*(replace(nic, **{swapped: value}) for nic, value in exchange), r2]
    cluster = make_cluster(wiring)
    for node in cluster.bed.nodes:
        node.run(["sh", "-c", f"echo {arp_ignore} >/proc/sys/net/ipv4/conf/all/arp_ignore"]).check()
    result = cluster.check(*IMPATIENT)
    assert only_fault(result).startswith("swapped rails: tcp:r0 and tcp:r1 on c: ")


def test_routed_rails_pair_by_address_as_in_a_job_whatever_their_names(make_cluster):
    subnets = {"node-a": ("10.1.0", "10.1.1"), "node-b": ("10.2.1", "10.2.0")}
    networks = {"node-a": ("low", "high"), "node-b": ("high", "low")}
    cluster = make_cluster(
        {
            host: [Nic(f"r{n}", networks[host][n], f"{subnets[host][n]}.1/24") for n in (0, 1)]
            for host in subnets
        }
    )
    for host, other in [("node-a", "node-b"), ("node-b", "node-a")]:
        for n in (0, 1):
            route = ["ip", "route", "add", f"{subnets[other][1 - n]}.0/24", "dev", f"r{n}"]
            cluster.bed[host].run(route).check()
    report = json.loads(cluster.check("--json", *IMPATIENT).check().stdout)
    tests = report["pairs"][0]["rails"]
    assert [test["ends"] for test in tests] == [["tcp:r0", "tcp:r1"], ["tcp:r1", "tcp:r0"]]


def test_islands_are_named_after_parallel_rounds(make_cluster):
    wiring = rails(1, (*THREE, "node-d"))
    for host in ("node-c", "node-d"):
        wiring[host] = [replace(nic, network="elsewhere") for nic in wiring[host]]
    result = make_cluster(wiring).check("--json", *IMPATIENT)
    report = json.loads(result.stdout)
    assert (result.returncode, report["ok"]) == (1, False)
    assert [(fault["kind"], fault["message"]) for fault in report["faults"]] == [
        ("islands", "islands: [a, b], [c, d] cannot reach each other on any rail")
    ]
    assert (len(report["pairs"]), report["rounds"]) == (6, 3)


def test_disorder_on_the_linked_endpoint_is_a_fault(make_cluster):
    result = make_cluster(rails([1000, 50])).check(policy="round-robin", order="relaxed")
    assert re.match(r"linked endpoint: between a and b: 1000 messages: [1-9]", only_fault(result))


def test_a_host_without_the_named_rails_says_which_it_has(make_cluster):
    wiring = rails(2, THREE)
    wiring["node-b"].pop()
    fault = only_fault(make_cluster(wiring).check())
    assert fault.startswith("no rails: on b, ")
    assert "node-b has no tcp interface r1" in fault


def test_hosts_without_the_provider_are_named_once_and_their_rails_tested(make_cluster, tmp_path):
    result = make_cluster(rails(1)).check(env={"FI_PROVIDER_PATH": str(tmp_path)})
    assert only_fault(result).startswith("no provider: on a, b, libfabric has not loaded plait")
    assert re.search(r"^a +- +\d+$", result.stdout, re.MULTILINE)


def test_the_first_hosts_alias_is_resolved_by_ssh_to_an_ipv4_address(make_cluster, tmp_path):
    cluster = make_cluster(rails(1))
    add_names(cluster.bed["node-a"], tmp_path, "fd00::1 head\n10.0.0.1 head\n")
    cluster.alias("a", "head")
    assert "a leads, at 10.0.0.1 port" in cluster.check().check().stderr


def add_names(node, folder, lines):
    """Gives one node an /etc/hosts of its own, in which `lines` replace those for its name."""
    known = node.path("/etc/hosts").read_text().splitlines(keepends=True)
    hosts = folder / f"hosts-{node.name}"
    hosts.write_text(lines + "".join(line for line in known if node.name not in line))
    node.run(["mount", "--bind", hosts, "/etc/hosts"]).check()


@pytest.mark.parametrize("target", ["node-a", pytest.param("0.0.0.0", marks=pytest.mark.long)])
def test_a_loopback_address_gives_way_to_the_host_name(make_cluster, tmp_path, target):
    cluster = make_cluster(rails(1))
    add_names(cluster.bed["node-a"], tmp_path, "127.0.1.1 node-a\n")
    cluster.alias("a", target)
    progress = cluster.check().check().stderr
    assert re.search(r"warning: .* would lead each host to itself.* the name node-a", progress)
    assert "a leads, at node-a port" in progress


def test_the_first_host_need_not_own_the_address_that_is_dialled(make_cluster):
    cluster = make_cluster(rails(1))
    public = "10.0.0.99"
    for node in cluster.bed.nodes:
        node.namespace.configure(
            "nft -f -",
            [
                "add table ip nat",
                "add chain ip nat out { type nat hook output priority -100; }",
                f"add rule ip nat out ip daddr {public} dnat to 10.0.0.1",
            ],
        )
    cluster.alias("a", public)
    assert f"a leads, at {public} port" in cluster.check().check().stderr


def test_values_and_paths_reach_the_hosts_unchanged(make_cluster, tmp_path):
    awkward = "a b 'c' \"d\" $HOME `id` \\ ; * =é"
    folder = tmp_path / awkward
    folder.mkdir()
    wrapper = folder / "plait"
    wrapper.write_text(
        '#!/bin/sh\nprintf "%s|" "$FI_NOTE" "$GIVEN" "$INHERITED" >"$0.$(hostname)"\n'
        f'exec {shlex.quote(str(plait_command()))} "$@"\n'
    )
    wrapper.chmod(0o755)
    options = ["--remote-plait", wrapper, "-x", f"GIVEN={awkward}", "-x", "INHERITED"]
    env = {"FI_NOTE": awkward, "INHERITED": f"{awkward}\nmore"}
    make_cluster(rails(1)).check(*options, env=env).check()
    for host in ("node-a", "node-b"):
        assert (folder / f"plait.{host}").read_text() == f"{awkward}|{awkward}|{awkward}\nmore|"


@pytest.mark.parametrize("hosts", ["-v,b", "a,-V", f"a,{USER}@-V", "a,-V@b"])
def test_a_host_that_begins_with_a_dash_never_reaches_ssh(make_bed, tmp_path, hosts):
    ssh = shlex.join(["sh", "-c", 'touch "$0"', str(tmp_path / "ran")])
    command = [plait_command(), "check", "--ssh", ssh, "--hosts", hosts]
    result = make_bed(rails(0)).nodes[0].run(command)
    assert result.returncode == 1
    assert "it begins with '-'" in result.stderr
    assert not (tmp_path / "ran").exists()


def test_hosts_that_do_not_start_are_named_in_sshs_words(make_cluster):
    cluster = make_cluster(rails(1, (*THREE, "node-d")))
    cluster.servers["node-a"].kill()
    result = cluster.check(hosts=["--hosts", "a,b,c,stranger@d"])
    refused, denied = faults(result)
    assert re.match(r"unreachable host: a did not start: ssh: .*Connection refused", refused)
    assert re.match(r"unreachable host: d did not start: .*Permission denied", denied)
    assert "2 hosts, 1 pair: 2 faults" in result.stdout
    assert cluster.is_left_clean()


def test_a_silent_host_holds_nobody_up(make_cluster):
    cluster = make_cluster(rails(1, THREE))
    cluster.bed["node-c"].link_down("mgmt")
    fault = only_fault(cluster.check("--timeout", 5))
    assert re.match(r"unreachable host: c did not start: ssh: .*(timed out|No route)", fault)
    assert cluster.is_left_clean()


def test_a_host_without_plait_is_named_in_its_shells_words(make_cluster):
    result = make_cluster(rails(1)).check("--remote-plait", "/nowhere/plait")
    assert [fault.count("/nowhere/plait") > 0 for fault in faults(result)] == [True, True]


def test_a_host_that_cannot_join_is_named_with_the_reason(make_cluster):
    cluster = make_cluster(rails(1, THREE))
    cluster.bed["node-c"].namespace.configure(
        "nft -f -",
        [
            "add table inet wall",
            "add chain inet wall out { type filter hook output priority 0; }",
            "add rule inet wall out tcp dport 7100 reject with tcp reset",
        ],
    )
    fault = only_fault(cluster.check("--port", 7100, "--timeout", 5))
    assert re.match(r"unreachable host: c did not join .*10.0.0.1 port 7100: .*refused", fault)
    assert cluster.is_left_clean()


def start_a_long_check(cluster):
    job = cluster.start(*IMPATIENT, effort=["--seconds", 30])
    job.until(lambda: cluster.bed["node-b"].traffic()["r0"].sent > 100_000, "the first test")
    assert set(cluster.running("plait")) == {node.name for node in cluster.bed.nodes}
    return job


@pytest.mark.parametrize(
    "number",
    [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.long)],
    ids=["ctrl-c", "kill"],
)
def test_no_process_outlives_the_command(make_cluster, number):
    cluster = make_cluster(rails([100], THREE))
    job = start_a_long_check(cluster)
    job.signal(number)
    assert job.wait().returncode != 0
    assert cluster.is_left_clean()


def test_a_host_that_dies_in_mid_check_is_named(make_cluster):
    cluster = make_cluster(rails([100]))
    job = start_a_long_check(cluster)
    os.kill(*pids(cluster.bed["node-b"], "plait"), signal.SIGKILL)
    assert only_fault(job.wait()).startswith("unreachable host: b was lost during the check")
    assert cluster.is_left_clean()


def test_a_host_file_as_people_keep_it_works(make_cluster, tmp_path):
    cluster = make_cluster(rails(1, THREE))
    cluster.alias("n01", "node-a")
    cluster.alias("n02", "node-b")
    lines = ["\ufeff# rack 1", "", "n[01-02] slots=4  # new", f"  {USER}@c:4", "n01", "N02:2", ""]
    (tmp_path / "hosts").write_bytes("\r\n".join(lines).encode())
    result = cluster.check("--json", hosts=["--hostfile", tmp_path / "hosts"]).check()
    assert [host["name"] for host in json.loads(result.stdout)["hosts"]] == ["n01", "n02", "c"]


@pytest.mark.parametrize("stack", STACKS, ids=str)
def test_it_runs_under_mpirun_with_one_rank_of_each_host(make_bed, stack):
    bed = make_bed(rails(2, THREE))
    command = [plait_command(), "check", "--json", *QUICK]
    job = mpirun(bed, stack, command, ranks=[2, 1, 1], env=stack.libfabric_env)
    report = json.loads(job.wait().check().stdout)
    assert tuple(host["name"] for host in report["hosts"]) == THREE
    assert [pair["linked"]["stream"]["messages"] for pair in report["pairs"]] == [1000] * 3


@pytest.mark.parametrize(("cap", "count"), [({}, 4), ({"FI_PLAIT_MAX_RAILS": "3"}, 3)], ids=str)
def test_plait_takes_all_nics_of_a_crowded_host_unless_capped(make_bed, tmp_path, cap, count):
    env = personality_env("cxi", nics=4) | cap
    transport = over_plait(rails=None, stats=tmp_path)
    command = [plait_command(), "check", *QUICK]
    mpirun(make_bed(rails(1)), STACKS[0], command, transport, ranks=[2, 1], env=env).wait().check()
    names = [[rail["name"] for rail in entry["rails"]] for entry in read_stats(tmp_path)]
    assert [sum(name.startswith("cxi:") for name in own) for own in names] == [count] * 2


def test_a_fault_fails_the_job_under_mpirun(make_bed):
    bed = make_bed(rails(2), switched=True)
    bed["node-b"].link_down("r1")
    result = mpirun(bed, STACKS[0], [plait_command(), "check", *QUICK]).wait()
    assert only_fault(result) == "dead rail: tcp:r1 on node-b: its link is down"


def test_it_finds_its_peers_from_the_variables_that_srun_sets(make_bed):
    bed = make_bed(rails(1, ("n08", "n09")))
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NODELIST": "n[08-09]"}
    tasks = [
        node.spawn(
            [plait_command(), "check", *QUICK],
            plait_env(rails=node.rails) | step | {"SLURM_PROCID": str(rank)},
        )
        for rank, node in enumerate(bed.nodes)
    ]
    first, second = (task.wait().check() for task in tasks)
    assert first.stdout.endswith("2 hosts, 1 pair: no faults\n")
    assert second.stdout == ""
