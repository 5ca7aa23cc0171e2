"""One use of each of KSI's seams. KSI imports this module through its entry point."""

import ksi
from ksi_example.cli_agent import CliAgent
from ksi_example.numeric import NumericEvaluator
from ksi_example.questions import load_questions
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
    ksi.RuntimeSpec(
        name="cli_agent",
        factory=CliAgent,
        description="any command-line agent, in the sandbox",
        options=(
            ksi.Option("agent_command", help="a shell command that reads its prompt on stdin"),
            ksi.Option("agent_env", (), "the variables that the agent gets, such as its key"),
            ksi.Option("agent_mounts", (), "host folders that the agent needs, read-only"),
        ),
    )
)
ksi.register_strategy(
    ksi.StrategySpec(
        name="worked_examples",
        factory=WorkedExamples,
        description="each solved attempt becomes a lesson",
    )
)
