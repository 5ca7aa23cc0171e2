"""The recipe for mini-swe-agent."""

from shlex import join

from ksi.llm.json_values import json_object
from ksi.runtime.agents.packages import PipPackage
from ksi.runtime.agents.recipe import Ending, Launch, Recipe
from ksi.sandbox.base import CommandResult

# Its own command takes the task only as an argument, which a long task would not fit.
_MAIN = """
import json
from minisweagent.run.mini import app
agent = app([*sys.argv[1:], "--task", sys.stdin.read()], standalone_mode=False)
print(json.dumps(agent.messages[-1]["extra"]))
"""


class MiniSweAgent(Recipe):
    protocols = ("chat", "messages")
    package = PipPackage("mini-swe-agent", "2.4.6", "minisweagent")

    def command(self, launch: Launch) -> str:
        provider = "openai" if launch.protocol == "chat" else "anthropic"
        words = [f"--model={provider}/{launch.model}", "--agent-class=default", "--cost-limit=0"]
        if launch.reasoning_effort:
            effort = f"model.model_kwargs.reasoning_effort={launch.reasoning_effort}"
            words += ["--config=mini.yaml", f"--config={effort}"]
        return f"{_python(launch, _MAIN)} {join(words)}"

    def version_command(self, launch: Launch) -> str:
        return _python(launch, "import minisweagent; print(minisweagent.__version__)")

    def variables(self, launch: Launch) -> dict[str, str]:
        return {
            "MSWEA_GLOBAL_CONFIG_DIR": launch.home,
            "MSWEA_CONFIGURED": "1",
            "MSWEA_SILENT_STARTUP": "1",
            "MSWEA_COST_TRACKING": "ignore_errors",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }

    def ending(self, result: CommandResult, last_reply: str) -> Ending:
        ended = json_object(result.stdout.strip().rpartition("\n")[2])
        answer = str(ended.get("submission") or "").strip() or last_reply
        submitted = ended.get("exit_status") == "Submitted"
        return Ending(answer, "finished" if submitted else "unusable_replies")


def _python(launch: Launch, code: str) -> str:
    """PYTHONPATH would also reach the commands that the agent runs."""
    program = f"import sys; sys.path.append(sys.argv.pop(1))\n{code}"
    return f"{launch.python} -X utf8 -c {join([program])} {launch.program}"
