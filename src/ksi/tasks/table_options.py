"""The flags of the `table` source and the `exact` evaluator."""

from pathlib import Path

from ksi.config.options import Option

ANSWER_OPTIONS = (
    Option(
        "answer_match",
        "auto",
        "how a reply is compared with the answer; auto decides by the answer column",
        choices=("auto", "text", "number", "label"),
        on_resume="regrade",
    ),
    Option(
        "answer_pattern",
        help="a regular expression whose last match is the answer",
        on_resume="regrade",
    ),
)
TABLE_OPTIONS = (
    Option("prompt_column", help="the column of questions (default: one with a usual name)"),
    Option(
        "prompt_template", help="the prompt, with {column} for a cell and {labels} for the labels"
    ),
    Option("answer_column", help="the column of answers (default: one with a usual name)"),
    Option("id_column", help="the column of task ids (default: id or task_id, else row numbers)"),
    Option("explanation_column", help="a column that is added to the feedback"),
    Option(
        "holdout_path", help="a second table, whose rows are the hold-outs", type=Path, private=True
    ),
    Option("only_answers", (), "keep the rows with these answers (comma-separated)"),
    Option("sample_rows", 0, "draw this many rows, by --holdout-seed; 0: all", minimum=0),
    Option("sample_holdout_rows", 0, "the same for --holdout-path", minimum=0),
    *ANSWER_OPTIONS,
)
