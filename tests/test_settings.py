"""What the real library does with its settings, as libfabric's own fi_info sees it."""

import json
import re
import subprocess

import pytest

from bed import BUILD, OMPI4, OMPI5, plait_command, plait_env, rails
from bed.programs import notices

BAD_VALUES = [
    ("RAILS", "shm,tcp", "shm+tcp:eth0,eth1"),
    ("RAILS", "shm+tcp:r0,eth7", "r0, r1"),
    ("RAILS", "shm+tpc", "shm, tcp"),
    ("POLICY", "fastest", "adaptive, round-robin, sticky, hashed"),
    ("ORDER", "loose", "strict, relaxed"),
    ("TIMEOUT", "3 fortnights", "seconds"),
    ("STALL_WARN", "soon", "seconds"),
    ("MAX_RAILS", "0", "from 1 up"),
    ("PIPELINED_COPY", "maybe", "on, off"),
    ("SINGLE_COPY", "maybe", "on, off"),
    ("RDMA", "maybe", "auto, on, off"),
    ("DEVICE_MEMORY", "maybe", "auto, staged"),
    ("ON_FAILURE", "retry", "auto, error, abort"),
    ("STATS_INTERVAL", "often", "seconds"),
    ("CONFIG", "/nowhere/plait.conf", "NAME=value"),
]


@pytest.fixture
def node(make_bed):
    return make_bed(rails(2, hosts=["node-a"]))["node-a"]


@pytest.fixture(params=[OMPI4, OMPI5], ids=["libfabric-1", "libfabric-2"])
def fi_info(request, node):
    """Runs fi_info with exactly these variables."""
    library = request.param.libfabric_env
    return lambda env, *options: node.run(["fi_info", *options], library | env)


def only_loaded(**settings):
    """The variables that let libfabric load plait, but do not ask for it."""
    return {name: value for name, value in plait_env(**settings).items() if name != "FI_PROVIDER"}


def providers(result):
    return re.findall(r"^provider: (.*)$", result.stdout, re.MULTILINE)


def test_the_library_exports_its_entry_points_and_nothing_else():
    command = ["nm", "--dynamic", "--defined-only", "-j", BUILD / "libplait-fi.so"]
    exported = subprocess.check_output(command, text=True).split()
    assert exported == ["fi_prov_ini", "plait_has_opened_endpoint"]


def test_fi_info_lists_every_setting_with_its_default(node, fi_info):
    report = json.loads(node.run([plait_command(), "info", "--json"], plait_env()).check().stdout)
    defaults = {setting["name"]: setting["value"] for setting in report["settings"]}
    listing = fi_info(only_loaded(), "-e").check().stdout
    listed = re.findall(r"^# (FI_PLAIT_\w+): .*\n.*\(default: (.*)\)$", listing, re.MULTILINE)
    assert dict(listed) == defaults
    # Any text is a directory's name, so only FI_PLAIT_STATS has no bad value to test.
    assert {f"FI_PLAIT_{name}" for name, _, _ in BAD_VALUES} == set(defaults) - {"FI_PLAIT_STATS"}


@pytest.mark.parametrize(("name", "value", "choices"), BAD_VALUES)
def test_a_bad_value_is_one_line_and_plait_does_not_start(fi_info, name, value, choices):
    result = fi_info(plait_env(**{name: value}))
    assert result.returncode != 0
    assert providers(result) == []
    [line] = notices(result)
    assert line.startswith(f'FI_PLAIT_{name}="{value}": ')
    assert choices in line.partition("; valid choices: ")[2]


def test_case_and_stray_spaces_do_not_matter(fi_info):
    env = plait_env(rails=" SHM + Tcp : R0 , r1 ", policy="Round-Robin\r", single_copy=" OFF")
    result = fi_info(env).check()
    assert (providers(result), result.stderr) == (["plait"], "")


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"polcy": "sticky"}, "FI_PLAIT_POLCY is not a setting.*FI_PLAIT_POLICY"),
        ({"order": "relaxed"}, "FI_PLAIT_ORDER=relaxed.*out of order"),
        ({"stats": "ture"}, 'FI_PLAIT_STATS="ture" looks like a switch'),
    ],
    ids=["misspelt", "relaxed", "switch"],
)
def test_a_warning_is_one_line_and_plait_starts(fi_info, settings, warning):
    result = fi_info(plait_env(**settings)).check()
    assert providers(result) == ["plait"]
    [line] = notices(result)
    assert re.match(warning, line)


def test_a_named_rail_whose_link_is_down_is_a_warning(node, fi_info):
    node.link_down("r1")
    result = fi_info(plait_env(rails=node.rails)).check()
    [line] = notices(result)
    assert re.match("tcp:r1 on node-a .*link is down", line)


def test_the_limit_is_thirty_two_rails_after_the_cap(fi_info):
    def start(count, **settings):
        return fi_info(plait_env(rails="shm+tcp:" + ",".join(["r0"] * count), **settings))

    assert providers(start(32)) == providers(start(33, max_rails=32)) == ["plait"]
    refused = start(33)
    assert providers(refused) == []
    assert "33 rails, and the limit is 32" in notices(refused)[0]


def test_the_log_follows_fi_log_level(fi_info):
    def log(**level):
        result = fi_info(plait_env() | level, "-t", "FI_EP_DGRAM")
        return re.findall(r":plait:.*cannot meet the hint (.*)", result.stderr)

    assert log() == log(FI_LOG_LEVEL="warn") == []
    assert "FI_EP_RDM" in log(FI_LOG_LEVEL="info")[0]


@pytest.mark.parametrize("chosen", [{}, {"FI_PROVIDER": "tcp"}, {"FI_PROVIDER": "^shm"}], ids=str)
def test_a_job_that_does_not_ask_for_plait_is_unchanged(fi_info, tmp_path, chosen):
    without = fi_info(chosen | {"FI_PROVIDER_PATH": str(tmp_path)}).check()
    beside = fi_info(chosen | only_loaded(policy="fastest", polcy="sticky")).check()
    assert providers(without)
    assert (beside.stdout, beside.stderr) == (without.stdout, without.stderr)


def test_a_name_in_the_hints_is_enough_and_nothing_layers_over_plait(fi_info):
    assert providers(fi_info(only_loaded(), "-p", "plait").check()) == ["plait"]
    assert providers(fi_info(only_loaded(), "-p", "plait;ofi_rxm")) == []
