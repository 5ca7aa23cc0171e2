"""The flags of the `judge` evaluator."""

import os

from ksi.config.options import Option
from ksi.files.inputs import read_text


def _text_or_file(value: str) -> str:
    """The text is what a run stores, so that a resumed one notices another rubric."""
    return read_text(value).strip() if os.path.isfile(value) else value  # noqa: PTH113 (Path's raises on long text)


JUDGE_OPTIONS = (
    Option(
        "judge_rubric",
        help="what good work looks like, as text or in a file; a task's own rubric is added to it",
        type=_text_or_file,
        on_resume="regrade",
    ),
    Option("judge_model", help="the model that judges (default: --model)", on_resume="regrade"),
)
