"""The measurements that start programs of their own: `plait pingpong`, addresses and threads."""

import json
import tempfile
from pathlib import Path

from bed import Node, Process, compile_c, plait_command, wait_until

from .job import CORES, SOURCES, Failure, Reply, last_words
from .trial import Measure, Sample, Trial

ADDRESSES = 100_000
INCARNATION_OFFSET = 4  # in plait's address
_PORT = 47600
_SECONDS = 6


def _report(program: Process, partner: Process) -> Reply:
    """The JSON that a program printed."""
    try:
        result = program.wait()
        report: Reply = json.loads(result.stdout)
    except TimeoutError:
        raise Failure(f"hangs: {last_words(program.stderr + partner.stderr)}") from None
    except json.JSONDecodeError:
        reason = last_words(result.stderr + partner.stderr)
        raise Failure(f"ended with status {result.returncode}: {reason}") from None
    return report


def pingpong(size: int) -> Measure:
    def measure(trial: Trial) -> Sample:
        setup = trial.setup
        host = setup.places[1]
        command = [plait_command(), "pingpong", "-p", setup.variables(host)["FI_PROVIDER"]]
        plan = ["-S", size, "--seconds", trial.scaled(0.08), "--messages", 200, "--json"]
        server = setup.spawn(1, [*command, "-B", _PORT], _SECONDS)
        try:
            wait_until(lambda: host.listens_on(_PORT) or not server.running, "the server")
            if not server.running:
                raise Failure(f"does not start: {last_words(server.stderr)}")
            client = setup.spawn(0, [*command, "-P", _PORT, *plan, host.management.ip], _SECONDS)
            report = _report(client, server)
        finally:
            server.kill()
        if report.get("error"):
            raise Failure(report["error"])
        faults, (figures,) = report["stream"], report["sizes"]
        trial.misordered += faults["out_of_order"]
        trial.corrupt += faults["lost"] + faults["duplicated"] + faults["corrupt"]
        return {"us": figures["latency_us"]} if size == 8 else {"mbit": figures["bandwidth_mbit"]}

    return measure


def _connections_accepted(node: Node) -> int:
    lines = Path(f"/proc/{node.namespace.pid}/net/snmp").read_text().splitlines()
    names, values = (line.split() for line in lines if line.startswith("Tcp:"))
    return int(values[names.index("PassiveOpens")])


def addresses(trial: Trial) -> Sample:
    """The idle peer is alone on the second node, so its kernel counts connections to it."""
    sources = [SOURCES / name for name in ("addresses.c", "fabric.c", "payload.c")]
    program = compile_c(*sources, flags=["-lfabric"])
    before = _connections_accepted(trial.setup.places[1])
    with tempfile.TemporaryDirectory(prefix="plait-bench-") as folder:
        idle = trial.setup.spawn(1, [program, folder], 20)
        try:
            user = trial.setup.spawn(0, [program, folder, ADDRESSES, INCARNATION_OFFSET], 20)
            report = _report(user, idle)
        finally:
            idle.kill()
    trial.misordered += report.pop("misordered")
    return report | {
        "cost_ratio": report["many_us"] / report["few_us"],
        "idle_connections": _connections_accepted(trial.setup.places[1]) - before,
    }


def threads(trial: Trial) -> Sample:
    if len(CORES) < 2:
        raise Failure("two threads need two cores")
    sources = [SOURCES / name for name in ("threads.c", "fabric.c", "payload.c")]
    program = compile_c(*sources, flags=["-lfabric"])
    seconds = trial.scaled(0.4)
    process = trial.setup.spawn(0, [program, seconds, *CORES[:2]], seconds + _SECONDS)
    report = _report(process, process)
    trial.misordered += report.pop("misordered")
    trial.corrupt += report.pop("corrupt")
    return report
