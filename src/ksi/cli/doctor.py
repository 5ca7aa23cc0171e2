"""`ksi doctor`: whether this machine and the model are ready for a run, and what to mend."""

import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import chain
from textwrap import indent

from ksi import cli
from ksi.agent.conversation import Conversation
from ksi.agent.loop import opening_request
from ksi.agent.tool import Tool, Toolbox, ToolOutput
from ksi.attempts.cancellation import Cancellation
from ksi.cli.parser import Ignored, add_settings, config_from
from ksi.config.settings import MODEL, GenerationConfig
from ksi.errors import KsiError, MissingExtraError, ModelError, RunStopped
from ksi.knowledge.cases import Case
from ksi.knowledge.forums import Author, write_task_post
from ksi.knowledge.limits import PromptLimits
from ksi.knowledge.structured import StructuredCaller, UnusableReply
from ksi.llm.build import build_model
from ksi.llm.chat import ChatModel, ToolResult, Unmetered, UserTurn
from ksi.llm.hosts import HOSTS
from ksi.llm.settings import ModelSettings, provider_environment
from ksi.memory.ledger import Spend
from ksi.memory.records import VisibleAttempt
from ksi.memory.tasks import StoredTask
from ksi.orchestrator.budget import SpendLimit
from ksi.plugins.loading import load_installed
from ksi.report.summary import window_text
from ksi.report.terminal import say
from ksi.runtime.agents.runtime import CommandLineRuntime
from ksi.runtime.registry import RUNTIMES, make_runtime
from ksi.sandbox.backends import backend_problems, sandbox_factory
from ksi.text import counted, dollars
from ksi.tokens import Charge, TokenUsage

# Each extra: what needs it, and the modules that it brings.
EXTRAS = {
    "embedded": ("ksi demo", ("xllamacpp", "gguf", "huggingface_hub", "numpy")),
    "vector": ("--require-vector", ("numpy", "onnxruntime", "tokenizers")),
    "parquet": ("A .parquet file", ("pyarrow",)),
    "math": ("--answer-match math", ("math_verify",)),
    "mcp": ("ksi mcp", ("mcp",)),
    "ray": ("--executor ray", ("ray",)),
}
_AGENT_FLAGS = ("runtime", "sandbox", "container_image")
_TASK = "Run the command `cat code.txt` with the bash tool, and then tell me what it printed."
_PRINTED = "4172"
_BASH = Tool("bash", "Run a command.", {"command": {"type": "string"}}, lambda: ToolOutput(""))
# Some models cache no prompt under 4,096 tokens.
_FILLER_LINES, _TOKENS_IN_A_LINE = 450, 12
_TYPICAL_USAGE = TokenUsage(input_tokens=18_000, output_tokens=1_000)
_LONGEST_WAIT_SEC = 20.0


@dataclass(frozen=True)
class Finding:
    """One line of `ksi doctor`. Only what is `needed` bars a run.

    If something is not `ok`, `detail` holds the remedy.
    """

    subject: str
    ok: bool
    detail: str = ""
    needed: bool = True

    def show(self) -> None:
        mark = "ok" if self.ok else "PROBLEM" if self.needed else "optional"
        first, _, rest = self.detail.partition("\n")
        say(f"{mark:9}{self.subject}" + (f": {first}" if first else ""))
        if rest:
            say(indent(rest, " " * 11))


def main(argv: Sequence[str] | None = None) -> int:
    return cli.main(["doctor", *(sys.argv[1:] if argv is None else argv)])


def add_doctor_flags(parser: ArgumentParser) -> None:
    of_runtimes = [option.name for spec in RUNTIMES.specs() for option in spec.options]
    add_settings(parser, groups=[MODEL], also=[*_AGENT_FLAGS, *of_runtimes])
    parser.add_argument(
        "--call", action="store_true", help="try the model with a few calls, for a few cents"
    )
    parser.add_argument("--price", default=SUPPRESS, help="as for a run, to count their cost")
    parser.add_argument("--knowledge-db", action=Ignored, default=SUPPRESS, help=SUPPRESS)


def doctor_command(args: Namespace) -> int:
    flags = {name: value for name, value in vars(args).items() if name != "call"}
    config = config_from(flags)
    model = _model_calls(config) if args.call else [_model(config)]
    agent = _agent(config) if "runtime" in flags else []
    problems = []
    for each in chain(_sandboxes(), _extras(), _plugins(config), model, agent):
        each.show()
        if each.needed and not each.ok:
            problems.append(each.subject)
    say(f"\nNot ready: {', '.join(problems)}." if problems else "\nReady.")
    return 1 if problems else 0


def _sandboxes() -> Iterator[Finding]:
    problems = backend_problems()
    working = [name for name, problem in problems.items() if not problem]
    yield Finding("isolation", bool(working), ", ".join(working) or "set up one of these")
    for name, problem in problems.items():
        yield Finding(name, not problem, problem or "", needed=False)


def _agent(config: GenerationConfig) -> Iterator[Finding]:
    """Installs a command-line agent, and starts it in a sandbox. No call is made."""
    try:
        environment = provider_environment(ModelSettings.of(config))
        runtime = make_runtime(config.runtime, config, environment)
        if isinstance(runtime, CommandLineRuntime):
            yield Finding("agent", True, runtime.check_agent(sandbox_factory(config)))
    except KsiError as error:
        yield Finding("agent", False, str(error))


def _model(config: GenerationConfig) -> Finding:
    """No call is made, so a key is only known to be there."""
    try:
        settings = provider_environment(ModelSettings.of(config))
        if settings.get("MODEL"):
            name = build_model(ModelSettings.of(config), settings).name
            return Finding("model", True, f"{name} (not called)\nTo try it, add --call.")
    except KsiError as error:
        return Finding("model", False, str(error))
    if keys := [host.key_variable for host in HOSTS.values() if settings.get(host.key_variable)]:
        return Finding("model", True, f"found {', '.join(keys)} (not tried)")
    remedy = (
        "no key. Run: export ANTHROPIC_API_KEY=... (or another host's key)\n"
        "To check a profile or a local model, pass --provider-profile or --model."
    )
    return Finding("model", False, remedy)


def _model_calls(config: GenerationConfig) -> Iterator[Finding]:
    try:
        check = _ModelCheck(build_model(ModelSettings.of(config)), config)
    except KsiError as error:
        yield Finding("model", False, str(error))
    else:
        yield from check.findings()


def _extras() -> Iterator[Finding]:
    for extra, (feature, modules) in EXTRAS.items():
        present = all(map(find_spec, modules))
        remedy = "" if present else str(MissingExtraError.needed_by(feature, extra))
        yield Finding(f"extra {extra}", present, remedy, needed=False)


def _plugins(config: GenerationConfig) -> Iterator[Finding]:
    for package, fault in load_installed().items():
        remedy = fault and f"{fault}\nMend it, or run: pip uninstall {package}"
        yield Finding(f"plugin {package}", not fault, remedy)
    for plugin in config.plugin:
        yield Finding(f"plugin {plugin}", True)


class _Meter(Unmetered):
    """Adds up the cost, and ends a wait that a run would sit out."""

    def __init__(self, model: ChatModel, config: GenerationConfig) -> None:
        self.spend = Spend()
        self.prices = SpendLimit(config, Cancellation())
        self.prices.add_model(model.name, ModelSettings.of(config))
        self._waited = 0.0

    def charge(self, charge: Charge) -> None:
        self.spend += Spend.of(self.prices.priced(charge))

    def wait(self, seconds: float) -> None:
        self._waited += seconds
        if self._waited > _LONGEST_WAIT_SEC:
            raise RunStopped("the host is busy or failing, as the lines above say; try again later")
        super().wait(seconds)


class _ModelCheck:
    """`--call`: one call of each kind that a run would make."""

    def __init__(self, model: ChatModel, config: GenerationConfig) -> None:
        self._model, self._config = model, config
        self._meter = _Meter(model, config)
        model.look_up()
        self._window = model.context_tokens
        self._typical_cost = self._meter.prices.priced(Charge(_TYPICAL_USAGE, model.name)).cost_usd

    def findings(self) -> Iterator[Finding]:
        price = (
            "a few cents" if self._typical_cost is None else f"about {dollars(self._typical_cost)}"
        )
        say(f"\nCalling {self._model.name} four times, which should cost {price}.")
        yield Finding("window", True, window_text(self._model))
        checks: dict[str, Callable[[str], Finding]] = {
            "tool call": self._tool_call,
            "knowledge call": self._knowledge_call,
            "prompt cache": self._cache,
        }
        for subject, check in checks.items():
            try:
                yield check(subject)
            except KsiError as error:
                yield Finding(subject, False, str(error))
                if not isinstance(error, ModelError):
                    break
        yield self._cost()

    def _conversation(self) -> Conversation:
        # Nothing is saved by caching for a free model, and a long prompt is slow on a CPU.
        fitting = self._window // (4 * _TOKENS_IN_A_LINE)
        lines = 0 if self._typical_cost == 0 else min(_FILLER_LINES, fitting)
        filler = (f"\nLine {number} is here to make this prompt long." for number in range(lines))
        system = f"You are an agent with a shell.{''.join(filler)}"
        config = self._config
        opening = opening_request(config, system, [_TASK], config.seed)
        return Conversation(self._model, opening, Toolbox([_BASH]), config.tool_protocol)

    def _tool_call(self, subject: str) -> Finding:
        conversation = self._conversation()
        reply = conversation.ask(self._meter)
        if not reply.tool_calls:
            other = "a larger model" if conversation.plain_text else "--tool-protocol text"
            remedy = "a higher --max-output-tokens" if reply.stop == "length" else other
            return Finding(
                subject, False, f"it called no tool: {reply.text[:200]!r}\nTry {remedy}."
            )
        conversation.add(reply)
        results = tuple(ToolResult(call.id, _PRINTED) for call in reply.tool_calls)
        conversation.add(UserTurn(results=results))
        conversation.ask(self._meter)
        form = "plain text" if conversation.plain_text else "the API's own"
        thinks = "; the model thinks" if reply.thought else ""
        return Finding(subject, True, f"made in {form} form, and its result accepted{thinks}")

    def _knowledge_call(self, subject: str) -> Finding:
        limits = PromptLimits(self._window)
        attempt = VisibleAttempt(
            generation=1,
            task_id="code",
            score=0.0,
            solved=False,
            answer="1234",
            feedback=f"The code is in code.txt, and it is {_PRINTED}.",
        )
        task = StoredTask("code", 0, False, "", "What is the code?", "", "", "")
        config = self._config
        caller = StructuredCaller(
            self._model, self._meter, limits, config.llm_temperature, config.seed
        )
        try:
            write_task_post(caller, Author(task, 1, Case(attempt, task.statement)), 1, [])
        except UnusableReply as error:
            remedy = "A run would learn little, unless --knowledge-model names a better model."
            return Finding(subject, False, f"its reply was unusable: {error}\n{remedy}")
        return Finding(subject, True, "it wrote a usable post")

    def _cache(self, subject: str) -> Finding:
        cached = self._conversation().ask(self._meter).usage.cache_read_input_tokens
        if cached:
            return Finding(subject, True, f"a repeat read {cached:,} tokens from it")
        advice = (
            "a repeat read nothing from it, or the host did not say so\n"
            "Without one, long attempts cost several times as much. Lower --max-steps, "
            "or choose a host that caches this model."
        )
        return Finding(subject, False, advice, needed=False)

    def _cost(self) -> Finding:
        spend = self._meter.spend
        used = f"{counted(spend.calls, 'call')}, {spend.usage.total:,} tokens"
        used += " (partly estimated)" if spend.estimated_calls else ""
        if spend.cost_usd is not None:
            return Finding("cost", True, f"{dollars(spend.cost_usd)} for {used}")
        remedy = "For a cap in dollars, pass --price INPUT,OUTPUT,CACHE_READ."
        return Finding("cost", False, f"unknown, for {used}\n{remedy}", needed=False)
