"""A learner turns graded attempts into proposed changes to the lessons.

It only proposes. `Revision` turns proposals into new versions of lessons, the caller commits
those, and `acceptance` says whether they stay.
"""

from collections.abc import Sequence
from typing import Protocol

from ksi.knowledge.cases import Batch, Case, PresentLessons
from ksi.knowledge.large_model import LargeModelLearner
from ksi.knowledge.limits import PromptLimits, is_small_model
from ksi.knowledge.operations import Operation
from ksi.knowledge.small_model import SmallModelLearner
from ksi.knowledge.structured import StructuredCaller
from ksi.memory.records import Evidence, Lesson
from ksi.memory.search import IndexBuilder, TextIndex


class Learner(Protocol):
    @property
    def limits(self) -> PromptLimits:
        """The sizes of its prompts, and of the forums'."""

    def excerpts(self, case: Case, limit: int) -> list[Evidence]:
        """What its model should read of an attempt, in at most `limit` characters."""

    def batches(self, cases: Sequence[Case], task_id: str | None = None) -> list[list[int]]:
        """The positions of the cases to read together, for one task's lessons or for all."""

    def propose(
        self, batch: Batch, present: PresentLessons, caller: StructuredCaller
    ) -> list[Operation]:
        """The changes that one batch suggests. Batches may be proposed side by side."""

    def duplicates(self, lessons: Sequence[Lesson], caller: StructuredCaller) -> list[Operation]:
        """Merges for those of a few new lessons that make the same claim."""


def learner_for(
    context_tokens: int, share: float = 0.2, build_index: IndexBuilder = TextIndex
) -> Learner:
    """The learner that suits a model. In one call it reads `share` of the window of attempts."""
    if is_small_model(context_tokens):
        return SmallModelLearner(context_tokens, share)
    return LargeModelLearner(context_tokens, share, build_index)
