"""The tables of results."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from scipy import stats


class Point(NamedTuple):
    """The share of hold-outs that one version solved, with the tokens that it took to learn."""

    tokens: int
    solved: float
    answering_tokens: float
    text: str


Curve = Sequence[Point]
Results = Mapping[str, Mapping[tuple[str, int], Curve]]
"""For each arm, the curve of each family and seed. Every curve starts with no lessons."""

_SHARES_OF_THE_BUDGET = (0.2, 0.33, 0.5, 0.75, 1)


def markdown(results: Results, budgets: Mapping[str, int], control: str) -> str:
    arms = list(results)
    rows = [["Hold-outs solved", *arms]]
    for family in budgets:
        finals = (
            [c[-1].solved for key, c in results[arm].items() if key[0] == family] for arm in arms
        )
        rows.append([family, *(f"{fmean(each):.0%}" for each in finals)])
    rows.append(["**Mean**", *(f"**{_mean(results[arm], 'solved'):.0%}**" for arm in arms)])
    if control in results:
        against = (
            _difference(results[arm], results[control]) if arm != control else "" for arm in arms
        )
        rows.append([f"Against {control} (95%)", *against])
    for share in _SHARES_OF_THE_BUDGET:
        means = (_solved_within(results[arm], budgets, share) for arm in arms)
        rows.append([f"Within {share:.0%} of the budget", *(f"{each:.0%}" for each in means)])
    if control in results:
        goal = _mean(results[control], "solved")
        needed = (_share_to_reach(results[arm], budgets, goal) for arm in arms)
        rows.append([f"Share of the budget to reach {goal:.0%}", *needed])
    for title, field in (("to learn", "tokens"), ("for an answer", "answering_tokens")):
        rows.append([f"Tokens {title}", *(f"{_mean(results[arm], field):,.0f}" for arm in arms)])
    rows.insert(1, ["---"] * len(rows[0]))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _mean(curves: Mapping[tuple[str, int], Curve], field: str) -> float:
    return fmean(getattr(curve[-1], field) for curve in curves.values())


def _difference(
    arm: Mapping[tuple[str, int], Curve], control: Mapping[tuple[str, int], Curve]
) -> str:
    """Student's interval over the draws, since the tasks of one draw share their lessons."""
    points = [100 * (arm[key][-1].solved - control[key][-1].solved) for key in arm]
    if len(set(points)) < 2:
        return f"{fmean(points):+.0f}"
    low, high = stats.ttest_1samp(points, 0).confidence_interval()
    return f"{fmean(points):+.0f} ({low:+.0f} to {high:+.0f})"


def _solved_within(
    curves: Mapping[tuple[str, int], Curve], budgets: Mapping[str, int], share: float
) -> float:
    return fmean(
        _last(each for each in curve if each.tokens <= share * budgets[family]).solved
        for (family, _), curve in curves.items()
    )


def _share_to_reach(
    curves: Mapping[tuple[str, int], Curve], budgets: Mapping[str, int], goal: float
) -> str:
    """Where the mean curve first reaches the goal."""
    shares = {each.tokens / budgets[key[0]] for key, curve in curves.items() for each in curve}
    for share in sorted(shares):
        if _solved_within(curves, budgets, share + 1e-9) >= goal - 1e-9:
            return f"{share:.0%}"
    return "never"


def _last(points: Iterable[Point]) -> Point:
    return list(points)[-1]
