"""Where a run stands, as `on_progress` observers receive it."""

from dataclasses import dataclass, field

from ksi.memory.ledger import Spend


@dataclass
class Progress:
    """`done` and `total` count the units of the phase. Hold-outs count for one generation."""

    experiment: str
    generations: int
    tasks: int
    holdouts: int
    generation: int = 0
    phase: str = ""
    done: int = 0
    total: int = 0
    solved: int = 0
    holdouts_solved: int = 0
    lessons: int = 0
    spend: Spend = field(default_factory=Spend)

    def count_solved(self, *, holdout: bool) -> None:
        if holdout:
            self.holdouts_solved += 1
        else:
            self.solved += 1
