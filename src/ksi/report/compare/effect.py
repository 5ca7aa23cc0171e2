"""What an experiment's lessons did to its hold-outs: the last generation against the first."""

from collections.abc import Sequence
from dataclasses import dataclass

from ksi.memory.store import Experiment
from ksi.report.compare.contrast import Contrast, contrast
from ksi.report.compare.outcomes import holdout_outcomes, measured_generation
from ksi.report.compare.slices import groups_in


@dataclass(frozen=True)
class Effect:
    """The contrast's first side is `generation`, and its second is generation 1.

    `seeded` means that generation 1 had imported lessons already.
    """

    generation: int
    seeded: bool
    contrast: Contrast

    @property
    def had_memory(self) -> bool:
        """If the hold-outs were given nothing, the contrast shows only chance."""
        return self.seeded or self.contrast.added_tokens > 0


def effect_of(experiment: Experiment, by: Sequence[str] = ()) -> Effect | None:
    """None until the hold-outs have been tried in two generations."""
    groups, generation = groups_in(experiment, by), measured_generation(experiment)
    if generation < 2:
        return None
    before, after = (holdout_outcomes(experiment, each) for each in (1, generation))
    paired = {task.id: [(after[task], before[task])] for task in after if task in before}
    if not paired:
        return None
    seeded = any(each.memory_tokens for each in before.values())
    return Effect(generation, seeded, contrast(paired, groups, favoured="first"))
