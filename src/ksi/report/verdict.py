"""The one verdict on a run or a comparison, which the terminal, the report and Python all show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Any

from ksi.knowledge.acceptance import judge
from ksi.knowledge.lesson_set import LessonSet
from ksi.knowledge.versions import (
    WRITTEN,
    current_lessons,
    lessons_after,
    lessons_given_in,
    named_lessons,
)
from ksi.memory.ledger import Spend
from ksi.memory.steps import EVALUATION
from ksi.memory.store import Experiment
from ksi.report.candidates import tried_changes
from ksi.report.compare.arms import Arms, arms_of, is_trial
from ksi.report.compare.comparison import Arm, Comparison, Measure, Pair, compare
from ksi.report.compare.contrast import Contrast, Cost, Slices, contrast
from ksi.report.compare.outcomes import Outcomes, holdout_outcomes, measured_generation, outcomes_of
from ksi.report.compare.slices import slices_in
from ksi.report.compare.wording import (
    Section,
    amount,
    cost_words,
    differences,
    percentages,
    points,
    qualifiers,
    section,
    statements_of,
)
from ksi.report.terminal import command_line, experiment_flags, printable, table_text
from ksi.tasks.registry import TASK_SOURCES
from ksi.text import counted, dollars, share

_TASKS_LISTED, _VERSIONS_LISTED = 10, 3
_NO_LESSONS, _NO_RIVAL = LessonSet().version, "no lessons"
_TITLES = {"holdout": "hold-out", "training": "training", "equal_spend": "at equal spend"}
_EFFECTS = {
    "first": "better with the lessons",
    "second": "worse with the lessons",
    None: "cannot tell whether the lessons help",
}


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Verdict:
    """Whether lessons or an arm helped, by how much, and at what cost.

    `headline` and `lines` are the verdict in plain sentences. `sections`, `tables` and `notes` are
    the details behind it. `contrast` has the figures, or is None if nothing was measured; its first
    side has the lessons, or is the first arm. `version` is that of the lessons that were measured.
    """

    headline: str
    lines: list[str] = field(default_factory=list)
    contrast: Contrast | None = None
    version: str | None = None
    sections: list[Section] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def is_regression(self) -> bool:
        return self.contrast is not None and self.contrast.is_regression

    @property
    def is_gain(self) -> bool:
        """Whether the first side scores higher, or costs less and scores no lower."""
        found = self.contrast
        if found is None or found.worse_slices:
            return False
        return found.better == "first" or (found.better is None and found.cost_verdict == "less")

    def text(self, *, details: bool = True) -> str:
        """The verdict for a terminal."""
        parts = ["\n".join([self.headline, *self.lines])]
        if details:
            parts += [table_text(each.header, each.rows) for each in self.tables]
            parts += [self._section_text(each) for each in self.sections]
            parts.append("\n".join(self.notes))
        return printable("\n\n".join(filter(None, parts)))

    def _section_text(self, part: Section) -> str:
        title = [] if part.headline == self.headline else [part.headline]
        changed = [line for each in part.changed.items() for line in _task_lines(*each)]
        return "\n".join([*title, table_text(part.header, part.rows), *changed, *part.lines])


@dataclass(frozen=True)
class Effect:
    """What one version of the lessons did to the hold-outs, against the `rival` lessons.

    A version `does_harm` if the hold-outs lost more than one standard error, as changes that
    validation takes back do.
    """

    contrast: Contrast
    version: str
    rival: str
    does_harm: bool

    @property
    def summary(self) -> str:
        score = self.contrast.means.score
        holdouts = counted(score.tasks, "hold-out")
        return (
            f"Version {self.version} scored {score.first:.2f} on {holdouts}, "
            f"against {score.second:.2f} with {self.rival}: {_EFFECTS[self.contrast.better]}."
        )

    @property
    def objection(self) -> str:
        """Why the version may be taken only with `force`, or "" if nothing speaks against it."""
        return f"{self.summary} It may do harm." if self.does_harm else ""


def verdict_of(experiment: Experiment, by: Sequence[str] = ()) -> Verdict:
    """The verdict on the comparison that the experiment belongs to, or else on its own lessons.

    `by` names keys to slice by, besides those that the run was given.
    """
    arms = arms_of(experiment)
    if len(arms) > 1:
        return comparison_verdict(compare(arms, by), arms)
    return run_verdict(experiment, by)


def effect_of(
    experiment: Experiment, by: Sequence[str] = (), version: str | None = None
) -> Effect | None:
    """What a version did, or None if no hold-out was given its text.

    Without a `version`, it is what the run's result did, also as memory that was written from it.
    """
    if version is None and experiment.steps.has(EVALUATION):
        return evaluated_effect(experiment, by)
    slices, measured = slices_in(experiment, by), _measured_versions(experiment)
    if version is None:
        version = current_lessons(experiment).version
        version += "" if version in measured else WRITTEN
    if version not in measured:
        return None
    before, after = (holdout_outcomes(experiment, each) for each in (1, measured[version]))
    return effect_between(after, before, slices, version)


def effect_between(
    after: Outcomes, before: Outcomes, slices: Slices, version: str, rival: str | None = None
) -> Effect | None:
    """Set the outcomes with a version against those before it. None if they share no task."""
    paired = {task.id: [(after[task], before[task])] for task in after if task in before}
    if not paired:
        return None
    is_seeded = any(each.memory_tokens for each in before.values())
    rival = rival or ("imported lessons" if is_seeded else _NO_RIVAL)
    scores = [(old.score or 0.0, new.score or 0.0) for ((new, old),) in paired.values()]
    does_harm = not judge(*zip(*scores, strict=True)).accepted
    return Effect(contrast(paired, slices, favoured="first"), version, rival, does_harm)


def evaluated_effect(experiment: Experiment, by: Sequence[str] = ()) -> Effect:
    """What the lessons did in a finished `ksi.evaluate`."""
    stored = experiment.steps.get(EVALUATION)
    scores = {each.key: each for each in experiment.attempts.trials()}

    def outcomes(keys: list[str], memory_tokens: int) -> Outcomes:
        found = outcomes_of(experiment, [scores[each] for each in keys])
        return {task: replace(each, memory_tokens=memory_tokens) for task, each in found.items()}

    after, before = (outcomes(**each) for each in stored["sides"])
    version, other = stored["versions"]
    rival = _NO_RIVAL if other == _NO_LESSONS else f"version {other}"
    effect = effect_between(after, before, slices_in(experiment, by), version, rival)
    assert effect is not None
    return effect


def how_to_try(experiment: Experiment, version: str) -> str:
    """A sentence with the command that measures an untried version."""
    args = experiment.settings["args"]
    where = experiment_flags(experiment.name, experiment.database.path)
    given = {each.lessons_version or "" for each in experiment.attempts.scores()}
    writes_memory = args.get("transfer_memo") or any(each.endswith(WRITTEN) for each in given)
    can_measure = experiment.tasks.holdouts and not writes_memory
    if not can_measure or version != current_lessons(experiment).version:
        export = command_line(
            "export", *where, "--lessons-version", version, "--lessons", "lessons"
        )
        trial = command_line("trial", "lessons", "--tasks-path", "NEW_TASKS")
        return f"To try it, run:\n  {export}\n  {trial}"
    if has_tasks_from_python(args):
        return "To try it, repeat the call with resume=True and measure_final_lessons=True."
    return (
        f"To try it, run:\n  {command_line('run', '--resume', *where, '--measure-final-lessons')}"
    )


def has_tasks_from_python(args: dict[str, Any]) -> bool:
    source = args["task_source"]
    needs_path = source in TASK_SOURCES.names() and TASK_SOURCES.get(source).needs_tasks_path
    return needs_path and not args.get("tasks_path")


def _measured_versions(experiment: Experiment) -> dict[str, int]:
    """Each version that all hold-outs were given after generation 1, and when that last was."""
    tasks, last = experiment.tasks.by_id, measured_generation(experiment)
    given: dict[int, set[str | None]] = defaultdict(set)
    for each in experiment.attempts.scores():
        if tasks[each.task_id].holdout and 1 < each.generation <= last:
            given[each.generation].add(each.lessons_version)
    measured = {}
    for generation, versions in given.items():
        named = {each or lessons_given_in(experiment, generation).version for each in versions}
        if len(named) == 1:
            measured[named.pop()] = generation
    return measured


def _untried_verdict(experiment: Experiment, version: str) -> Verdict:
    if _measured_versions(experiment):
        why = "The hold-outs were given other lessons."
    else:
        why = _why_unknown(experiment, is_measured=False)
    lines = [how_to_try(experiment, version), *_other_versions(experiment, version)]
    return Verdict(
        f"Version {version} is untried. {why}", [*lines, *_learning_lines(experiment, None)]
    )


def _other_versions(experiment: Experiment, version: str) -> Iterator[str]:
    served = (each for each in _measured_versions(experiment) if each not in (version, _NO_LESSONS))
    others = [each for each in served if not each.endswith(WRITTEN)][-_VERSIONS_LISTED:]
    if effects := list(filter(None, (effect_of(experiment, version=each) for each in others))):
        yield "Other versions, which --lessons-version names:"
        yield from (f"  {each.summary}" for each in effects)


def run_verdict(
    experiment: Experiment, by: Sequence[str] = (), version: str | None = None
) -> Verdict:
    """The verdict on a version of a run's lessons, by default its result, or why there is none."""
    if experiment.steps.has(EVALUATION):
        return _evaluation_verdict(experiment, evaluated_effect(experiment, by))
    lessons = named_lessons(experiment, version)
    version = lessons.version
    effect = effect_of(experiment, by, version) or effect_of(experiment, by, version + WRITTEN)
    if lessons.cross_task and not effect:
        return _untried_verdict(experiment, version)
    # If the hold-outs were given nothing, the contrast shows only chance.
    if not (effect and (effect.rival != _NO_RIVAL or effect.contrast.added_tokens > 0)):
        headline = _why_unknown(experiment, is_measured=bool(effect))
        return Verdict(headline, list(_learning_lines(experiment, None)))
    generation = _measured_versions(experiment)[effect.version]
    lines = list(_learning_lines(experiment, effect.contrast))
    subject = f"Version {version}, as learned by generation {generation - 1},"
    if effect.version != version:
        subject = f"Memory that was written for each task from version {version},"
        lines.append(f"That version's own text is untried. {how_to_try(experiment, version)}")
    elif effect.does_harm:
        lines.append("This version scored lower, so saving or exporting it needs force.")
        lines += _other_versions(experiment, version)
    if copies := len(experiment.tasks.holdouts) - len(holdout_outcomes(experiment, generation)):
        lines.append(f"Hold-outs that are copies of another, and are not counted: {copies:,}.")
    return _verdict_on(experiment, effect, subject, lines)


def _evaluation_verdict(experiment: Experiment, effect: Effect) -> Verdict:
    lines = ["This version scored lower, so it may do harm."] if effect.does_harm else []
    if left_out := len(experiment.tasks.by_id) - effect.contrast.means.score.tasks:
        lines.append(f"Left out, as copies or as used in learning: {counted(left_out, 'example')}.")
    return _verdict_on(experiment, effect, f"Version {effect.version}", lines)


def _verdict_on(experiment: Experiment, effect: Effect, subject: str, more: list[str]) -> Verdict:
    found = effect.contrast
    tasks = counted(found.means.score.tasks, "hold-out")
    headline = f"On {tasks}: {_EFFECTS[found.better]}{qualifiers(found)}."
    if cost := cost_words(found):
        headline += f" With them, a task {cost}."
    lines = [f"{subject} against {effect.rival}.", *_figures(found, "hold-outs"), *more]
    details = section(headline, found, ("with lessons", effect.rival), statements_of(experiment))
    return Verdict(headline, lines, found, effect.version, [details])


def comparison_verdict(comparison: Comparison, arms: Arms) -> Verdict:
    """The first arm against the second: on the hold-outs, or else on the other tasks.

    Its sections set the first arm against each other one.
    """
    tables, notes = _tables(comparison), _notes(comparison)
    measured = [(pair, pair.contrast) for pair in comparison.pairs if pair.contrast]
    if not measured:
        return Verdict("The arms cannot be compared yet.", tables=tables, notes=notes)
    lead, found = measured[0]
    statements = statements_of(arms[lead.first][0])
    others = "tasks" if is_trial(arms) else "training tasks"
    where = "hold-outs" if lead.measure == "holdout" else others
    sections = [
        section(
            f"{pair.first} against {pair.second}, on the {where}: {_in_words(pair)}.",
            each,
            (pair.first, pair.second),
            statements,
        )
        for pair, each in measured
        if (pair.measure, pair.first) == (lead.measure, lead.first)
    ]
    size = f"{counted(lead.tasks, 'task')}, with {counted(lead.seeds, 'seed')}."
    lines = [size, *_figures(found, where)]
    on_trial = lessons_after(arms[lead.first][0], 0) if is_trial(arms) else None
    version = on_trial.version if on_trial and on_trial.lessons else None
    if version:
        lines.insert(0, f"Version {version} of the lessons.")
    return Verdict(sections[0].headline, lines, found, version, sections, tables, notes)


def learning_spend(experiment: Experiment) -> Spend:
    """What the lessons cost: all of the run but its hold-outs, which only measure them."""
    holdouts = {task.agent_id for task in experiment.tasks.holdouts}
    spends = experiment.ledger.with_shared.by("agent_id")
    return sum((each for agent, each in spends.items() if agent not in holdouts), Spend())


def spend_text(spend: Spend) -> str:
    """Tokens and dollars, as far as they are known."""
    tokens, cost = f"{spend.usage.total:,} tokens", dollars(spend.priced_usd)
    if spend.unreported:
        tokens = f"at least {tokens}"
    if spend.cost_usd is None:
        cost = f"at least {cost}"
    return f"{tokens} and {cost}" if spend.priced_usd else tokens


def _task_lines(name: str, titles: dict[str, str]) -> Iterator[str]:
    yield f"{name}: {counted(len(titles), 'task')}"
    for task_id, title in list(titles.items())[:_TASKS_LISTED]:
        yield f"  {task_id}  {title}"
    if len(titles) > _TASKS_LISTED:
        yield f"  and {len(titles) - _TASKS_LISTED:,} more, which `ksi report` lists"


def _figures(found: Contrast, tasks_name: str) -> Iterator[str]:
    score = found.means.score
    change, interval = differences(score.interval)
    means = f"{score.first:.2f} against {score.second:.2f}"
    yield f"Mean score {means}: a change of {change} (95% interval {interval})."
    if found.tasks_needed:
        yield f"About {found.tasks_needed:,} {tasks_name} would settle a change of this size."
    units = [found.billed[0]] if found.billed else []
    units += [each for each in ("turns", "seconds") if _has_changed(found.costs.get(each))]
    for unit in units:
        cost = found.costs[unit]
        first, second = (amount(each, unit) for each in (cost.first, cost.second))
        change, interval = percentages(cost)
        typical = f": {change} on a typical task (95% interval {interval})" if cost.ratio else ""
        named = "" if unit == "dollars" else f" {unit}"
        yield f"A task takes {first}{named} against {second}{typical}."


def _has_changed(cost: Cost | None) -> bool:
    """Whether the interval, as it is printed, lies all on one side of zero."""
    return bool(
        cost and cost.ratio and not round(cost.ratio.low, 2) <= 1 <= round(cost.ratio.high, 2)
    )


def _learning_lines(experiment: Experiment, found: Contrast | None) -> Iterator[str]:
    spend = learning_spend(experiment)
    changes = list(tried_changes(experiment))
    if changes:
        kept = sum(each.trial.kept for each in changes)
        yield f"Candidate lessons: {kept:,} kept, {len(changes) - kept:,} refused."
    if not (spend.usage.total and (changes or experiment.lessons.latest())):
        return
    yield f"Learning took {spend_text(spend)}, with the attempts that it learned from."
    if found and found.billed and found.cost_verdict == "less":
        unit, cost = found.billed
        paid = spend.priced_usd if unit == "dollars" else spend.usage.total
        tasks = ceil(paid / (cost.second - cost.first))
        yield f"The saving pays that back in about {counted(tasks, 'task')}."


def _why_unknown(experiment: Experiment, *, is_measured: bool) -> str:
    if experiment.settings["args"]["no_memory"]:
        return "Memory was off, so this run has no lessons."
    lessons = experiment.lessons.latest().values()
    changes = list(tried_changes(experiment))
    if changes and not any(each.active and not each.task_id for each in lessons):
        tried = counted(len(changes), "candidate")
        return f"No lesson was kept: {tried} went on trial, and none held up."
    if not lessons:
        return "This run has no lessons" + ("." if experiment.state == "finished" else " yet.")
    if experiment.is_from_transcripts:
        return "These lessons come from transcripts. Export them, and ksi trial will test them."
    if not experiment.tasks.holdouts:
        return "No task was held out, so this run does not measure whether the lessons help."
    if is_measured:
        return "No lesson reached a hold-out, so this run does not measure whether they help."
    return "Whether the lessons help is not known until the hold-outs have had them."


def _in_words(pair: Pair) -> str:
    cost = f"; in the arm {pair.first!r}, a task {pair.cost_verdict}" if pair.cost_verdict else ""
    return pair.verdict + cost


def _tables(comparison: Comparison) -> list[Table]:
    """The arms' totals, and then the verdicts by each measure."""
    if not comparison.arms:
        return []
    measures = list(dict.fromkeys(pair.measure for pair in comparison.pairs))
    by_measure = ([it for it in comparison.pairs if it.measure == each] for each in measures)
    tables = [_totals(comparison.arms, measures), *map(_pairs, by_measure)]
    return tables + ([_pass_at_k(comparison.arms)] if len(comparison.arms[0].pass_at_k) > 1 else [])


def _pass_at_k(arms: Sequence[Arm]) -> Table:
    header = ["arm", *(f"pass@{k}" for k in arms[0].pass_at_k)]
    return Table(
        header, [[arm.name, *map("{:.0%}".format, arm.pass_at_k.values())] for arm in arms]
    )


def _notes(comparison: Comparison) -> list[str]:
    if not (spend := comparison.equal_spend):
        return comparison.notes
    amount = dollars(spend.amount) if spend.unit == "dollars" else f"{spend.amount:,.0f} tokens"
    meaning = f"Equal spend is what the cheapest arm spent on training: {amount} a run."
    return [meaning, *comparison.notes]


def _totals(arms: Sequence[Arm], measures: Sequence[Measure]) -> Table:
    def row(arm: Arm) -> list[str]:
        rates = (_rate(arm, each) for each in measures)
        tokens = f"{arm.tokens:,}" if arm.tokens or arm.cost_usd is not None else "unknown"
        return [arm.name, str(len(arm.experiments)), *rates, tokens, dollars(arm.cost_usd)]

    header = ["arm", "runs", *(_TITLES[each] for each in measures), "tokens", "cost"]
    return Table(header, list(map(row, arms)))


def _rate(arm: Arm, measure: Measure) -> str:
    """The mean score is added where it is not the solve rate over again."""
    rate, mean = arm.rates[measure], arm.mean_scores.get(measure)
    is_the_rate = mean is None or mean == rate.solved / rate.scored
    return share(rate.solved, rate.scored) + ("" if is_the_rate else f", mean {mean:.2f}")


def _pairs(pairs: Sequence[Pair]) -> Table:
    means = [pair.contrast.means for pair in pairs if pair.contrast]
    with_scores = any(each.score != each.solve_rate for each in means)
    columns = ["points", "95% interval", *(["mean score", "95% interval"] if with_scores else [])]

    def row(pair: Pair) -> list[str]:
        figures = ["-"] * len(columns)
        if found := pair.contrast:
            rate, score = found.means.solve_rate, found.means.score
            figures = points(rate.interval) + differences(score.interval)
        left_out = f" ({pair.tasks_left_out} left out)" if pair.tasks_left_out else ""
        names = f"{pair.first} - {pair.second}"
        return [names, *figures[: len(columns)], f"{pair.tasks}{left_out}", _in_words(pair)]

    return Table([_TITLES[pairs[0].measure], *columns, "tasks", "verdict"], list(map(row, pairs)))
