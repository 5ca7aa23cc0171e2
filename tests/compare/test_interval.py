import random
import runpy
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import t, ttest_1samp

from ksi.report.compare.interval import paired_interval, student_quantile, tasks_to_settle

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/comparison_power.py"))
World, share_called_different = SIMULATION["World"], SIMULATION["share_called_different"]

tables = st.integers(1, 4).flatmap(
    lambda seeds: st.lists(st.tuples(*[st.integers(-1, 1)] * seeds), min_size=1, max_size=20)
)


@pytest.mark.parametrize(("tasks", "seeds"), [(12, 3), (100, 2), (100, 3)])
@pytest.mark.parametrize("effects", [(0, 0, 0), (0.5, 0.05, 5), (0.4, 0.3, 2), (0.4, 0.3, 20)])
def test_equal_arms_are_seldom_called_different(effects, tasks, seeds):
    assert share_called_different(World(*effects), tasks, seeds, trials=800) <= 0.07


def test_a_true_difference_is_usually_found():
    assert share_called_different(World(0.5, 0.05, 2), 100, 5, points=20, trials=200) >= 0.8


@pytest.mark.parametrize(
    "seen",
    [
        [[1]] * 3 + [[0]] * 9,
        [[-1]] * 5 + [[1]] * 2 + [[0]] * 5,
        [[0.1], [0.2], [0.0], [0.15]],
        [[1, 0, 1], [0, 1, 0], [0, 0, -1], [1, 1, 0], [0, -1, 1], [0, 0, 0]],
    ],
)
def test_the_announced_number_of_tasks_settles_a_change_and_half_of_it_often_does_not(seen):
    draw = random.Random(0)

    def share_settled(tasks):
        def table():
            return [draw.sample(row, len(row)) for row in draw.choices(seen, k=tasks)]

        return sum(paired_interval(table()).excludes_zero for _ in range(100)) / 100

    assert not paired_interval(seen).excludes_zero
    assert share_settled(tasks_to_settle(seen)) >= 0.7 > share_settled(tasks_to_settle(seen) // 2)


def test_no_number_of_tasks_is_announced_where_more_would_not_help():
    assert tasks_to_settle([[1], [-1], [0]]) is None
    assert tasks_to_settle([[1, 0, 0]] * 500) is None


def test_two_arms_that_solve_nothing_are_not_known_to_be_equal():
    interval = paired_interval([[0, 0, 0]] * 12)

    assert (interval.low, interval.high) == pytest.approx((-0.265, 0.265), abs=0.001)


@pytest.mark.parametrize(("tasks", "told"), [(2, False), (5, False), (6, True)])
def test_a_clean_sweep_needs_as_many_tasks_as_the_sign_test(tasks, told):
    assert paired_interval([[1, 1, 1]] * tasks).excludes_zero is told


def test_one_lucky_run_is_not_a_difference_however_many_tasks_it_wins():
    assert not paired_interval([[1, 0, 0]] * 500).excludes_zero


def test_where_seeds_agree_it_is_the_paired_t_interval_over_tasks():
    differences = [1] * 30 + [0] * 15 + [-1] * 15
    interval = paired_interval([[each] * 3 for each in differences])

    expected = ttest_1samp(differences, 0).confidence_interval()
    assert (interval.low, interval.high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("degrees", [1, 2, 3, 14, 59, 1000])
@pytest.mark.parametrize("tail", [0.025, 0.00025])
def test_the_quantile_is_that_of_scipy(degrees, tail):
    assert student_quantile(degrees, tail) == pytest.approx(t.isf(tail, degrees))


@given(tables)
def test_an_interval_has_width_holds_its_mean_and_mirrors_when_the_arms_swap(table):
    interval = paired_interval(table)
    swapped = paired_interval([[-each for each in row] for row in table])

    assert -1 <= interval.low <= interval.mean <= interval.high <= 1
    assert interval.low < interval.high
    assert (swapped.low, swapped.high) == pytest.approx((-interval.high, -interval.low))
