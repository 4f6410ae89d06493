"""The modelled NIC is never quicker than its wire, and plait works over it. No test bounds a time
from above."""

import json
import subprocess

import pytest

from bench.job import CORES
from model import Model, bare_env, client, plait_over_model_env

MIB = 1 << 20


def run(env, *commands):
    command = [client(), str(CORES[0]), str(CORES[-1])]
    lines = "".join(f"{line}\n" for line in commands)
    return subprocess.run(command, env=env, input=lines, capture_output=True, text=True, timeout=60)


def figures(env, *commands):
    if len(CORES) < 2:
        pytest.skip("the model needs two cores")
    done = run(env, *commands)
    assert done.returncode == 0, done.stderr
    replies = [json.loads(line) for line in done.stdout.splitlines()]
    assert [reply["misordered"] for reply in replies] == [0] * len(commands)
    return [figure for reply in replies for figure in reply["figures"]]


def test_a_bare_nic_takes_its_trips_and_its_wire_time():
    env = bare_env() | Model(nics=1, gbs=1, latency_us=100).env
    commands = "latency 0.01 8 16384 100000", "read 0.01 8", "stream 0.01 65536"
    small, eager, large, read, stream = figures(env, *commands)
    assert small["us"] >= 100
    assert eager["us"] >= 100 + 16
    assert large["us"] >= 3 * 100 + 100
    assert read["us"] >= 2 * 100
    assert stream["gbs"] <= 1


def test_the_cache_misses_once_for_each_new_buffer():
    assert figures(bare_env(), f"misses 0 {MIB} {MIB}") == [{"misses": 1}] * 2


@pytest.mark.parametrize("model", [Model(4, 25, 2), Model(16, 12, 10)], ids=lambda it: it.name)
def test_plait_keeps_order_over_modelled_nics(model):
    sizes = f"8 1000 8192 16384 16392 100000 {MIB}"
    commands = f"latency 0.005 {sizes}", f"stream 0.005 {sizes}", "read-busy 0.005 8", "third 0 8"
    assert len(figures(plait_over_model_env() | model.env, *commands)) == 16


def test_a_bad_setting_is_named():
    done = run(bare_env() | {"MODEL_GBS": "fast"})
    assert done.returncode == 1
    assert "MODEL_GBS=fast is not a number" in done.stderr
