"""`ksi doctor --call`: one call of each kind that a run would make."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from textwrap import indent

from ksi.agent.conversation import Conversation
from ksi.agent.loop import opening_request
from ksi.agent.tool import Tool, Toolbox, ToolOutput
from ksi.config.settings import GenerationConfig
from ksi.errors import KsiError, ModelError, RunStopped
from ksi.knowledge.cases import Case
from ksi.knowledge.forums import Author, write_task_post
from ksi.knowledge.limits import PromptLimits
from ksi.knowledge.structured import StructuredCaller, UnusableReply
from ksi.llm.chat import ChatModel, ToolResult, Unmetered, UserTurn
from ksi.llm.pricing import Price, cost_usd
from ksi.memory.ledger import Spend
from ksi.memory.records import VisibleAttempt
from ksi.memory.tasks import StoredTask
from ksi.report.summary import window_text
from ksi.report.terminal import say
from ksi.text import counted, dollars
from ksi.tokens import Charge, TokenUsage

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


class _Meter(Unmetered):
    """Adds up the cost, and ends a wait that a run would sit out."""

    def __init__(self, price: Price | None) -> None:
        self.spend = Spend()
        self._price = price
        self._waited = 0.0

    def cost_of(self, charge: Charge) -> float | None:
        if self._price and charge.cost_usd is None:
            return self._price.of(charge.usage)
        return cost_usd(charge)

    def charge(self, charge: Charge) -> None:
        self.spend += Spend.of(replace(charge, cost_usd=self.cost_of(charge)))

    def wait(self, seconds: float) -> None:
        self._waited += seconds
        if self._waited > _LONGEST_WAIT_SEC:
            raise RunStopped("the host is busy or failing, as the lines above say; try again later")
        super().wait(seconds)


class ModelCheck:
    def __init__(self, model: ChatModel, options: Namespace) -> None:
        self._model, self._options = model, options
        self._meter = _Meter(Price.parse(options.price) if options.price else None)
        model.look_up()
        self._window = model.context_tokens
        self._typical_cost = self._meter.cost_of(Charge(_TYPICAL_USAGE, model.name))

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
        config = GenerationConfig.from_args(self._options)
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
        options = self._options
        caller = StructuredCaller(
            self._model, self._meter, limits, options.llm_temperature, options.seed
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
