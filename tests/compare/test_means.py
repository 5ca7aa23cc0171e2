import runpy
from functools import partial
from pathlib import Path

import pytest

from ksi.report.compare.contrast import TaskOutcome, contrast

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
SIMULATION = runpy.run_path(str(BENCHMARKS / "ship_decision.py"))
COSTS = runpy.run_path(str(BENCHMARKS / "cost_verdicts.py"))


def solved(after, before):
    return [(TaskOutcome(after, after == 1), TaskOutcome(before, before == 1))]


@pytest.mark.parametrize("scores", SIMULATION["SCORES"])
def test_intervals_cover_the_truth_and_harmless_slices_are_seldom_called_worse(scores):
    draw = SIMULATION["SCORES"][scores]

    assert SIMULATION["coverage"](draw, 20, 0.3, trials=300) >= 0.93
    assert SIMULATION["false_alarms"](draw, 15, trials=60) <= 0.05


def test_a_slice_that_falls_from_fifteen_to_nine_is_called_worse_beside_a_gain():
    paired = {f"t{n}": solved(1, 0) if n >= 15 else solved(float(n < 9), 1) for n in range(75)}
    groups = {f"kind {k}": {f"t{n}" for n in range(15 * k, 15 * k + 15)} for k in range(5)}
    groups |= {f"alone {task_id}": {task_id} for task_id in paired}
    found = contrast(paired, groups)

    assert (found.better, found.worse_slices) == ("first", ["kind 0"])
    assert (len(found.fixed), found.broken) == (60, [f"t{n}" for n in range(9, 15)])


def test_a_saving_is_found_among_skewed_costs_and_giving_up_is_none():
    verdicts = partial(COSTS["verdicts"], partial(COSTS["assumed_task"], 0.4), trials=200)

    assert verdicts(0.25)["less"] >= 0.8
    assert verdicts(0)["less"] <= 0.05
    assert verdicts(0, gives_up=0.3)["less"] <= 0.05


def test_two_erratic_tasks_do_not_hide_what_eighteen_save():
    def pair(ratio):
        return [tuple(TaskOutcome(1, True, costs={"tokens": each}) for each in (ratio, 1.0))]

    ratios = [0.7, 0.75, 0.8] * 6 + [0.02, 5]
    assert contrast({str(n): pair(it) for n, it in enumerate(ratios)}, {}).cost_verdict == "less"
