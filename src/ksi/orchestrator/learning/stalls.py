"""Stops a run whose knowledge calls keep failing, before it pays for more attempts."""

from itertools import takewhile

from ksi.errors import DistillationStalledError
from ksi.memory.steps import stalled_key
from ksi.orchestrator.run import Run
from ksi.text.redaction import scrub

_FAILED_CALLS = 10


def stop_if_nothing_can_be_learned(run: Run, generation: int) -> None:
    """Call it before the generation is marked as finished, so that resuming learns from it anew."""
    steps, posts = run.experiment.steps, run.experiment.posts
    if run.config.abort_on_distill_stall or not steps.has(stalled_key(generation)):
        return
    last_with_posts = max((post.generation for post in posts.all()), default=0)
    without_posts = range(generation, last_with_posts, -1)
    in_vain = set(takewhile(lambda each: steps.has(stalled_key(each)), without_posts))
    dropped = steps.dropped_counts().items()
    failed = sum(count for (each, phase), count in dropped if each in in_vain and phase != "seed")
    if failed < _FAILED_CALLS:
        return
    reason = steps.commonest_drop_reasons()[generation]
    with run.experiment.database.transaction():
        steps.forget_failed_learning(generation)
        run.replies.clear()
    raise DistillationStalledError(
        f"{failed} knowledge calls in a row failed, so the run cannot learn: {scrub(reason)}\n"
        "Mend that, or choose another --knowledge-model. A resumed run keeps the attempts, and "
        f"makes the knowledge calls of generation {generation} again."
    )


def check_stall(run: Run, generation: int) -> None:
    limit = run.config.abort_on_distill_stall
    recent = range(generation - limit + 1, generation + 1)
    if limit and all(run.experiment.steps.has(stalled_key(each)) for each in recent):
        raise DistillationStalledError(
            f"every distillation failed in the last {limit} generation(s); see the warnings"
        )
