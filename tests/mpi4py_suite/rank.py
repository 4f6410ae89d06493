"""One rank's part: runs those of mpi4py's tests that a JSON file names, and logs each outcome.

usage: rank.py TESTS_FOLDER LOG_FOLDER PLAN

A failure ends the job, since the ranks would be out of step after it.
"""

import faulthandler
import fnmatch
import importlib
import json
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for member in suite:
        yield from flatten(member) if isinstance(member, unittest.TestSuite) else [member]


def fits(name: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def select(folder: Path, patterns: list[str]) -> Iterator[unittest.TestCase]:
    modules = sorted(
        {path.stem for name in patterns for path in folder.glob(f"{name.partition('.')[0]}.py")}
    )
    for module in modules:
        suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(module))
        for test in flatten(suite):
            if fits(test.id(), patterns) and not fits(f"^{test.id()}", patterns):
                yield test


def main() -> None:
    folder, logs = Path(sys.argv[1]), Path(sys.argv[2])
    plan = json.loads(Path(sys.argv[3]).read_text())
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(folder))
    sys.modules.update(dict.fromkeys(plan["hidden_modules"]))
    importlib.import_module("mpi4py").rc(**plan["options"])
    mpi = importlib.import_module("mpi4py.MPI")
    world, window_hints = mpi.COMM_WORLD, mpi.Info.Create()
    window_hints.update(plan["window_hints"])
    with (logs / f"{world.rank}.log").open("w", buffering=1) as log:
        for test in select(folder, plan["patterns"]):
            if test.id() in plan["done"]:
                continue
            if plan["window_hints"]:
                vars(test)["INFO"] = window_hints
            print("started", test.id(), file=log)
            faulthandler.dump_traceback_later(plan["seconds"], exit=True)
            result = unittest.TestResult()
            unittest.TestSuite([test]).run(result)
            if not result.wasSuccessful():
                for _, traceback in result.errors + result.failures:
                    print(traceback, file=sys.stderr, flush=True)
                world.Abort(1)
            world.Barrier()
            print("skipped" if result.skipped else "passed", test.id(), file=log)
    window_hints.Free()


if __name__ == "__main__":
    main()
