"""The measurements that a standing job makes on sound rails."""

from collections.abc import Callable, Sequence

from model import Model

from .trial import KIB, MIB, Measure, Sample, Trial


def stream(size: int, seconds: float) -> Measure:
    def measure(trial: Trial) -> Sample:
        reply = trial.run("stream", size, trial.in_flight(size), seconds)
        return reply if size == 8 else {"mbit": reply["mbit"]}

    return measure


def single(size: int, seconds: float) -> Measure:
    """One message at a time: the next starts when the last has arrived."""
    return lambda trial: {"mbit": trial.run("stream", size, 1, seconds)["mbit"]}


def latency(trial: Trial) -> Sample:
    return trial.run("latency", 8, 16, 0.04)


def ping_pong(size: int) -> Measure:
    return lambda trial: trial.run("latency", size, 4, 0.04)


def one_message(work: str, size: int) -> Measure:
    """Half a round trip, by the work "latency" in host memory or "device" in the stand-in's."""
    return lambda trial: {"ms": trial.run(work, size, 1, 0.2)["us"] / 1e3}


def collective(name: str, size: int) -> Measure:
    return lambda trial: trial.run(name, size, 1 if size >= MIB else 16, 0.04)


def overlap(trial: Trial) -> Sample:
    return {"ms": trial.run("overlap", 4 * MIB, 1, 0.1)["us"] / 1e3}


def modelled(model: Model, work: str, size: int, *metrics: str) -> Measure:
    def measure(trial: Trial) -> Sample:
        (figures,) = trial.run_modelled(model, work, [size], 0.06)
        return {metric: figures[metric] for metric in metrics}

    return measure


def modelled_sweep(model: Model, sizes: Sequence[int]) -> Measure:
    """Half a round trip at each size, in µs."""
    return lambda trial: {
        "sweep": [each["us"] for each in trial.run_modelled(model, "latency", sizes, 0.01)]
    }


def burst(trial: Trial) -> Sample:
    return trial.run("burst", 8, 200, 0.04)


def one_sided(operation: str) -> Measure:
    return lambda trial: trial.run(operation, 4 * MIB, 4, 0.15)


def match(queue: str) -> Measure:
    def measure(trial: Trial) -> Sample:
        few, many = (trial.run(queue, 8, depth, 0.03)["us"] for depth in (10, 10_000))
        return {"few_us": few, "many_us": many, "cost_ratio": many / few}

    return measure


def _evenness(trial: Trial, traffic: Callable[[], object]) -> Sample:
    """The bytes on the least used rail over those on the most used, by the kernel's count."""
    sender = trial.bed.nodes[0]
    before = sender.traffic()
    traffic()
    sent = [rail.sent for rail in sender.traffic(before).values()]
    return {"evenness": min(sent) / max(sent)}


def alternate(size: int) -> Measure:
    """Messages of 8 bytes and of `size` by turns."""

    def measure(trial: Trial) -> Sample:
        count = trial.in_flight(size) * 2
        trial.run("latency", 8, 1, 0)  # a new job's warm-up is not to be counted
        return _evenness(trial, lambda: trial.run("alternate", size, count, 0.1))

    return measure


def gather(trial: Trial) -> Sample:
    """Every rank of the first node sends to the second node, with many tags."""
    return _evenness(trial, lambda: trial.run("gather", 32 * KIB, 256, 0))
