"""Helps to test plugins without a model or a key.

Call a `check_*` function from a test. It raises `ContractError`, which says what is wrong.
"""

from ksi.testing.contract import (
    ContractError,
    Submission,
    check_evaluator,
    check_runtime,
    check_sandbox,
    check_strategy,
    check_task_source,
)
from ksi.testing.scripted import Prompt, ScriptedModel, citing_reply

__all__ = [
    "ContractError",
    "Prompt",
    "ScriptedModel",
    "Submission",
    "check_evaluator",
    "check_runtime",
    "check_sandbox",
    "check_strategy",
    "check_task_source",
    "citing_reply",
]
