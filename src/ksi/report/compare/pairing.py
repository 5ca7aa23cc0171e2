"""Decides which runs of the arms are set against each other."""

from collections.abc import Iterator

from ksi.memory.store import Experiment
from ksi.memory.summary import model_labelled
from ksi.report.compare.arms import Arms, seed_of
from ksi.report.compare.outcomes import RunOutcome, measured_generation

# One run of each arm.
Round = dict[str, RunOutcome]

_SETTINGS = ("model", "evaluator", "solved_threshold", "generations")


def rounds_of(arms: Arms) -> list[Round]:
    """The rounds that all arms have finished; failing that, the first, as far as all have got."""
    matched = _matched(arms)
    if finished := [runs for runs in matched if all(map(_is_finished, runs.values()))]:
        every = [each for runs in finished for each in runs.values()]
        final = all(measured_generation(each) > each.finished_generations for each in every)
        return [
            {
                arm: RunOutcome.read(each, each.finished_generations, final=final)
                for arm, each in runs.items()
            }
            for runs in finished
        ]
    reached = min(each.finished_generations for each in matched[0].values()) if matched else 0
    if not reached:
        return []
    return [{arm: RunOutcome.read(each, reached) for arm, each in matched[0].items()}]


def caveats(arms: Arms, rounds: list[Round]) -> Iterator[str]:
    """What a reader must know about the runs, besides the figures."""
    used = [run for each in rounds for run in each.values()]
    experiments = [run.experiment for run in used]
    if left := [each.name for runs in arms.values() for each in runs if each not in experiments]:
        yield f"Left out, as unfinished or with no finished run to pair with: {', '.join(left)}."
    if not all(map(_is_finished, experiments)):
        yield f"A run is unfinished, so all are compared after generation {used[0].generations}."
    for name in _SETTINGS:
        # The top-level settings say what the flags resolved to.
        settings = (each.settings["args"] | each.settings for each in experiments)
        if len(values := dict.fromkeys(str(each[name]) for each in settings)) > 1:
            yield f"The runs differ in {name.replace('_', ' ')}: {', '.join(values)}."
    judges = dict.fromkeys(each.settings.get("judged_by") for each in experiments)
    yield from map(model_labelled, filter(None, judges))
    if unscored := sum(run.unscored for run in used):
        yield f"Unscored attempts, which count as not solved: {unscored}."


def _matched(arms: Arms) -> list[dict[str, Experiment]]:
    """Runs are matched by seed. Arms that share no seed are matched in the order given."""
    by_seed = [{seed_of(each): each for each in runs} for runs in arms.values()]
    shared = [seed for seed in by_seed[0] if all(seed in each for each in by_seed)]
    repeats = any(len(a) < len(b) for a, b in zip(by_seed, arms.values(), strict=True))
    columns = [[each[seed] for seed in shared] for each in by_seed]
    rows = zip(*(columns if shared and not repeats else arms.values()), strict=False)
    return [dict(zip(arms, row, strict=True)) for row in rows]


def _is_finished(experiment: Experiment) -> bool:
    return experiment.state == "finished"
