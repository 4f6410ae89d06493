"""The benchmark's arithmetic and bookkeeping, on made-up samples. Nothing here measures speed."""

import pytest

from bench import docs, targets
from bench.plan import BEDS
from bench.results import Cell, Results
from bench.selection import select
from bench.timeline import Timeline

MEGABIT = 125_000


def cells_of(plans):
    return [Cell(p.name, w.name, stack) for p in plans for w in p.works for stack in w.stacks]


def verdicts(cells):
    return {verdict.target.name: verdict for verdict in targets.judge(Results({}, cells=cells))}


def equal_rails(plait_mbit):
    cells = cells_of(select(None, None, None, ["equal-4m"]))
    for cell in cells:
        cell.samples = [{"mbit": plait_mbit if cell.stack == "plait" else 1000}]
    return cells


@pytest.mark.parametrize(("mbit", "passes"), [(3840, True), (3760, False)])
def test_a_must_is_judged_against_the_sum_of_the_rails(mbit, passes):
    assert verdicts(equal_rails(mbit))["equal-4m"].value == mbit / 4000
    assert targets.passed(Results({}, cells=equal_rails(mbit))) == passes


def test_speed_does_not_count_when_plait_reorders():
    cells = equal_rails(4000)
    next(cell for cell in cells if cell.stack == "plait").misordered = 1
    assert verdicts(cells)["equal-4m"].value is None


def test_every_target_can_be_measured_alone():
    for name in targets.TARGETS:
        assert name in verdicts(cells_of(select(None, None, None, [name])))


def test_a_step_is_judged_by_each_sizes_quickest_round():
    (cell,) = cells_of(select(None, None, None, ["model-steps-4x25"]))
    cell.samples = [{"sweep": [2, 9, 5, 4, 8]}, {"sweep": [2, 6, 7, 4, 1e3]}]
    assert verdicts([cell])["model-steps-4x25"].value == 6 / 4


def test_a_late_dip_delays_recovery():
    moments = [ms / 1000 for ms in range(1400) if not 300 < ms < 500]
    line = Timeline(MEGABIT, moments, 1.4)
    assert line.longest_pause(0) == pytest.approx(0.2)
    assert line.recovery(900) == pytest.approx(0.5, abs=0.02)
    assert line.recovery(1100) is None


def test_a_refresh_rewrites_only_what_lies_between_the_markers(tmp_path):
    def block(name):
        return f"<!-- bench:{name} -->stale<!-- /bench:{name} -->"

    (tmp_path / "docs").mkdir()
    names = ["about", "targets", "plots", "figures", "problems", "settings"]
    (tmp_path / "docs/performance.md").write_text("".join(map(block, names)))
    (tmp_path / "README.md").write_text(f"before {block('headline')} after")

    with pytest.raises(ValueError, match="need every bed"):
        docs.refresh(Results({}, cells=equal_rails(3900)), tmp_path)
    docs.refresh(Results({}, cells=equal_rails(3900) + cells_of(BEDS[1:])), tmp_path)

    readme = (tmp_path / "README.md").read_text()
    assert readme.startswith("before ") and readme.endswith(" after")
    assert "3,900" in readme and "stale" not in readme
    assert "0.975 × the sum" in (tmp_path / "docs/performance.md").read_text()  # noqa: RUF001
