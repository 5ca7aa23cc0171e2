"""The recipe for mini-swe-agent."""

from shlex import join

from ksi.llm.json_values import json_object
from ksi.runtime.agents.packages import PipPackage
from ksi.runtime.agents.recipe import Ending, Launch, Recipe
from ksi.sandbox.base import CommandResult

# Its own command takes the task only as an argument, which a long task would not fit.
_MAIN = """
import json
from minisweagent.run.mini import DEFAULT_CONFIG_FILE, app
words = [f"--config={DEFAULT_CONFIG_FILE}", *sys.argv[1:], "--task", sys.stdin.read()]
agent = app(words, standalone_mode=False)
print(json.dumps(agent.messages[-1]["extra"]))
"""


class MiniSweAgent(Recipe):
    protocols = ("chat", "messages", "responses")
    package = PipPackage("mini-swe-agent", "2.4.6", "minisweagent")

    def command(self, launch: Launch) -> str:
        provider = "anthropic" if launch.protocol == "messages" else "openai"
        words = [f"--model={provider}/{launch.model}", "--agent-class=default", "--cost-limit=0"]
        effort = "reasoning_effort"
        if launch.protocol == "responses":
            words += ["--model-class=litellm_response"]
            effort = "reasoning.effort"
        if launch.reasoning_effort:
            words += [f"--config=model.model_kwargs.{effort}={launch.reasoning_effort}"]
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

    def failed(self, output: str) -> bool:
        return bool(json_object(output).get("returncode"))

    def ending(self, result: CommandResult, last_reply: str) -> Ending:
        ended = json_object(result.stdout.strip().rpartition("\n")[2])
        answer = str(ended.get("submission") or "").strip() or last_reply
        submitted = ended.get("exit_status") == "Submitted"
        return Ending(answer, "finished" if submitted else "unusable_replies")


def _python(launch: Launch, code: str) -> str:
    """PYTHONPATH would also reach the commands that the agent runs."""
    program = f"import sys; sys.path.append(sys.argv.pop(1))\n{code}"
    return f"{launch.python} -X utf8 -c {join([program])} {launch.program}"
