"""One use of each of KSI's seams. KSI imports this module through its entry point."""

import ksi
from ksi_example.numeric import NumericEvaluator
from ksi_example.questions import load_questions
from ksi_example.recipe import ShellAgent
from ksi_example.score_log import ScoreLog
from ksi_example.worked_examples import WorkedExamples

__all__ = ["ScoreLog"]

ksi.register_task_source(
    ksi.TaskSourceSpec(
        name="questions",
        description="questions with numeric answers, from a CSV file",
        default_evaluator="numeric",
        loader=load_questions,
    )
)
ksi.register_evaluator(
    ksi.EvaluatorSpec(
        name="numeric",
        factory=lambda args: NumericEvaluator(args.tolerance),
        description="compares the last number of the reply with the answer",
        options=(ksi.Option("tolerance", 0.0, "the relative error that still passes", minimum=0),),
        visible_keys=("direction",),
    )
)
ksi.register_runtime(
    ksi.RuntimeSpec.for_agent("shell_agent", ShellAgent, "a small agent with one shell tool")
)
ksi.register_strategy(
    ksi.StrategySpec(
        name="worked_examples",
        factory=WorkedExamples,
        description="each solved attempt becomes a lesson",
    )
)
