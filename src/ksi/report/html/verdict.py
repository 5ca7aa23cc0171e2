"""What the report says first: whether the lessons helped, or why that is not known."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ksi.memory.store import Experiment
from ksi.report.compare.arms import WITH, Arms, arms_of
from ksi.report.compare.comparison import compare, compare_trial, details
from ksi.report.compare.contrast import Contrast
from ksi.report.compare.effect import effect_of
from ksi.report.compare.tables import notes_of, tables_of
from ksi.report.compare.wording import Section, amounts, effect_section
from ksi.text import counted


def verdict_of(experiment: Experiment, by: Sequence[str]) -> dict[str, Any]:
    """`better` is the side that won, where the first is the one with the lessons."""
    arms = arms_of(experiment)
    if len(arms) > 1:
        return _of_comparison(arms, by)
    effect = effect_of(experiment, by)
    if not effect or not effect.had_memory:
        return _verdict(_why_unknown(experiment, is_measured=bool(effect)))
    section = effect_section(effect, experiment)
    basis = f"Generation {effect.generation} against generation 1."
    return _verdict(section.headline, effect.contrast, basis, [section])


def _of_comparison(arms: Arms, by: Sequence[str]) -> dict[str, Any]:
    is_trial = next(iter(arms)) == WITH
    comparison = compare_trial(arms, by=by) if is_trial else compare(arms, by=by)
    sections = details(comparison, arms)
    if sections:
        lead = next(pair for pair in comparison.pairs if pair.contrast)
        basis = f"{counted(lead.tasks, 'task')}, with {counted(lead.seeds, 'seed')}."
        verdict = _verdict(sections[0].headline, lead.contrast, basis, sections)
    else:
        verdict = _verdict("The arms cannot be compared yet.")
    tables = [asdict(each) for each in tables_of(comparison)]
    return verdict | {
        "comparison": {"is_trial": is_trial, "tables": tables, "notes": notes_of(comparison)}
    }


def _verdict(
    headline: str, found: Contrast | None = None, basis: str = "", sections: Sequence[Section] = ()
) -> dict[str, Any]:
    return {
        "headline": headline,
        "better": found and found.better,
        "figures": found and f"{basis} {_scores(found)}",
        "added_tokens": round(found.added_tokens) if found else 0,
        "sections": [asdict(each) for each in sections],
    }


def _scores(found: Contrast) -> str:
    score = found.means.score
    change, interval = amounts(score.interval)
    means = f"{score.first:.2f} against {score.second:.2f}"
    return f"Mean score {means}: a change of {change} (95% interval {interval})."


def _why_unknown(experiment: Experiment, *, is_measured: bool) -> str:
    if experiment.settings["args"]["no_memory"]:
        return "Memory was off, so this run has no lessons."
    if not experiment.lessons.latest():
        return "This run has no lessons" + ("." if experiment.state == "finished" else " yet.")
    if experiment.settings.get("from_transcripts"):
        return "These lessons come from transcripts. Export them, and ksi trial will test them."
    if not any(task.holdout for task in experiment.tasks.by_id.values()):
        return "No task was held out, so this run does not measure whether the lessons help."
    if is_measured:
        return "No lesson reached a hold-out, so this run does not measure whether they help."
    return "Whether the lessons help is not known until the hold-outs have had two generations."
