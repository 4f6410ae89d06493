"""A site's file of settings reaches jobs, gives way to variables, and shows in `plait info`."""

import json
import re

import pytest

from bed import plait_command, plait_env, rails, read_stats
from bed.programs import notices, start


@pytest.fixture
def node(make_bed):
    return make_bed(rails(2, hosts=["node-a"]))["node-a"]


def info(node, *options, **settings):
    return node.run([plait_command(), "info", *options], plait_env(**settings))


def test_a_job_takes_the_files_values_unless_a_variable_overrides_them(make_bed, tmp_path):
    site = tmp_path / "site.conf"
    site.write_text(
        "# Our cluster\n"
        "FI_PLAIT_RAILS=shm+tcp:r1\n"
        "policy = sticky  # for now\n"
        'export FI_PLAIT_STATS="$WORK/figures"\n'
    )
    bed, env = make_bed(rails(2)), {"WORK": str(tmp_path)}
    job = start(bed, "order", 10, env=env, rails=None, config=site, policy="round_robin")
    assert notices(job.wait().check()) == []
    assert [
        (rank["policy"], [rail["name"] for rail in rank["rails"]])
        for rank in read_stats(tmp_path / "figures")
    ] == [("round-robin", ["shm", "tcp:r1"])] * 2


def test_info_shows_where_each_value_came_from(node, tmp_path):
    etc = tmp_path / "etc"
    etc.mkdir()
    (etc / "plait.conf").write_text("timeout = 5 min\npolicy = no such\n")
    # The node gets an /etc of its own, with what the loader needs.
    node.run(["cp", "-a", "/etc/ld.so.cache", "/etc/alternatives", etc]).check()
    node.run(["mount", "--bind", etc, "/etc"]).check()

    text = info(node, policy="hashed", timeout="").check().stdout
    for line in [
        "FI_PLAIT_TIMEOUT +5 min +/etc/plait.conf:1",
        "FI_PLAIT_POLICY +hashed +environment, over /etc/plait.conf:2",
        "FI_PLAIT_ORDER +strict +default",
    ]:
        assert re.search(f"^{line}$", text, re.MULTILINE), text
    assert {
        "name": "FI_PLAIT_TIMEOUT",
        "value": "5 min",
        "origin": "file",
        "file": {"path": "/etc/plait.conf", "line": 1},
    } in json.loads(info(node, "--json").stdout)["settings"]
    assert "/etc/plait.conf:" not in info(node, config="off").check().stdout


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("policy = fastest", r"no such policy \(set at .*/site.conf:2\)"),
        ("rails = tcp:eth7", r"no tcp interface eth7.* \(set at .*/site.conf:2\)"),
        ("use all rails", '/site.conf": line 2, "use all rails", is not NAME=value'),
    ],
)
def test_a_bad_line_keeps_plait_from_starting_and_is_named(node, tmp_path, line, complaint):
    site = tmp_path / "site.conf"
    site.write_text(f"timeout = 5\n{line}\n")
    for result in (node.run(["fi_info"], plait_env(config=site)), info(node, config=site)):
        assert result.returncode != 0
        [notice] = notices(result)
        assert re.search(complaint, notice)
