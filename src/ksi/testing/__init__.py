"""Helps to test plugins without a model or a key.

Call a `check_*` function from a test. It raises `ContractError`, which says what is wrong.
"""

from ksi.testing.contract import ContractError
from ksi.testing.evaluators import Submission, check_evaluator
from ksi.testing.runtimes import check_runtime
from ksi.testing.sandboxes import check_sandbox
from ksi.testing.scripted import Prompt, ScriptedModel, citing_reply
from ksi.testing.sources import check_task_source
from ksi.testing.strategies import check_strategy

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
