"""The agent's loop: ask the model, run what it calls, until it finishes or meets a limit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ksi.agent.conversation import Conversation, Journal
from ksi.agent.standard_tools import SEARCH_MEMORY
from ksi.agent.tool import SendBack, ToolOutput
from ksi.config.settings import GenerationConfig
from ksi.errors import AttemptCapReached, ContextOverflow, InputError, SandboxFileError
from ksi.llm.chat import ChatModel, ChatRequest, Reply, ToolCall, ToolResult, UserTurn
from ksi.models import RuntimeResult
from ksi.protocols import AttemptControl
from ksi.text import CHARS_PER_TOKEN, clip, well_formed
from ksi.tokens import TokenUsage
from ksi.transcripts.transcript import Transcript

MAX_UNUSABLE_REPLIES = 4
USUAL_REPLY_TOKENS = 8192
MAX_TOOL_OUTPUT_CHARS = 24_000
CUT_OFF = "Your reply was cut off at the length limit, and had no effect. Go on in shorter steps."
EMPTY = "Your reply was empty. Call a tool, or give your final message."
LAST_TURN = "This is your last turn. Give your final message."


def opening_request(
    config: GenerationConfig, system: str, turns: Sequence[str], seed: int | None
) -> ChatRequest:
    """Build an attempt's first request. Its `turns` alternate between the user and the model."""
    return ChatRequest(
        system,
        [Reply(text) if at % 2 else UserTurn(text) for at, text in enumerate(turns)],
        max_output_tokens=config.max_output_tokens or USUAL_REPLY_TOKENS,
        temperature=config.agent_temperature,
        seed=seed,
        room_to_think=config.max_output_tokens is None,
    )


def output_limit(model: ChatModel) -> int:
    """How many characters of a tool's output the model is shown."""
    return min(MAX_TOOL_OUTPUT_CHARS, model.context_tokens * CHARS_PER_TOKEN // 8)


@dataclass
class Agent:
    """One attempt. Without tools, its first reply is the answer, even an empty or cut-off one."""

    conversation: Conversation
    control: AttemptControl
    journal: Journal
    config: GenerationConfig

    steps: int = 0
    _transcript: Transcript = field(default_factory=Transcript)
    _usage: TokenUsage = field(default_factory=TokenUsage)
    _submitted: str = ""
    _last_words: str = ""
    _unusable: int = 0

    def start(self) -> RuntimeResult:
        """Work until the final message or a limit. `stop_reason` says which it was."""
        self._transcript, self._usage = Transcript(), TokenUsage()
        stop_reason = self._work()
        model = self.conversation.model.name
        meta = {"stop_reason": stop_reason, "steps": self.steps, "model": model}
        output = self._submitted or self._last_words
        return RuntimeResult(output, self._transcript.steps, meta, self._usage)

    def resume(self, send_back: SendBack, answer: str) -> RuntimeResult:
        """Go on in the same conversation, within what is left of the limits."""
        self._tell(UserTurn(self._bounded(send_back.message)))
        return self.start()

    def _work(self) -> str:
        while self.steps < self.config.max_steps:
            if self._out_of_time():
                return "timeout"
            try:
                if stop_reason := self._step():
                    return stop_reason
            except ContextOverflow:
                if not self.steps:
                    raise  # The model never saw the task, so this is no failure of its own.
                return "context_overflow"
            except AttemptCapReached:
                if not self.steps:
                    raise
                return "max_attempt_cost"
        return "max_steps"

    def _step(self) -> str | None:
        reply = self._next_reply()
        if reply.stop == "refusal":
            return "refusal"
        if not self.conversation.toolbox.tools:
            return "max_output_tokens" if reply.stop == "length" else "finished"
        response = self._respond_to(reply)
        if response is None:
            return "finished"
        self._tell(response)
        return "unusable_replies" if self._unusable >= MAX_UNUSABLE_REPLIES else None

    def _tell(self, turn: UserTurn) -> None:
        if self.steps == self.config.max_steps - 1:
            turn = replace(turn, text=f"{turn.text}\n\n{LAST_TURN}".lstrip())
        self.conversation.add(turn)

    def _next_reply(self) -> Reply:
        reply = self.journal.reply(self.steps, self.conversation)
        self.steps += 1
        self._usage += reply.usage
        self.conversation.add(reply)
        if reply.text.strip():
            self._last_words = reply.text
            self._transcript.add_message(reply.text)
        return reply

    def _respond_to(self, reply: Reply) -> UserTurn | None:
        """What the model is told next, or None after its final message."""
        self._unusable += 1  # Until a valid call or a final message shows otherwise.
        if reply.tool_calls:
            return UserTurn(results=tuple(self._answer(call, reply) for call in reply.tool_calls))
        if reply.stop == "length":
            return UserTurn(CUT_OFF)
        if not reply.text.strip():
            return UserTurn(EMPTY)
        self._unusable = 0
        self._submitted = reply.text
        self._end_if_stopped()
        return None

    def _answer(self, call: ToolCall, reply: Reply) -> ToolResult:
        arguments = {"unparsed": well_formed(call.arguments)}
        try:
            if reply.stop == "length":
                raise InputError(CUT_OFF)
            tool, arguments = self.conversation.toolbox.resolve(call)
        except InputError as error:
            output = ToolOutput(f"Not run: {error}", is_error=True)
        else:
            self._unusable = 0
            output = self._run(lambda: tool.run(**arguments))
        output = replace(output, text=self._bounded(output.text))
        self._transcript.add_tool_call(
            well_formed(call.name),
            arguments,
            output.text,
            is_error=output.is_error,
            recalled=call.name == SEARCH_MEMORY,
        )
        return ToolResult(call.id, output.text, output.is_error)

    def _run(self, action: Callable[[], ToolOutput]) -> ToolOutput:
        self._end_if_stopped()
        if self._out_of_time():
            return ToolOutput("Not run: the attempt's time is up.", is_error=True)
        try:
            return action()
        except SandboxFileError as error:
            return ToolOutput(str(error), is_error=True)

    def _bounded(self, text: str) -> str:
        limit = output_limit(self.conversation.model)
        return well_formed(clip(text, limit)) if text.strip() else "(no output)"

    def _end_if_stopped(self) -> None:
        """Unlike `check`, this lets work that costs nothing go on at the budget's cap."""
        self.control.wait(0)

    def _out_of_time(self) -> bool:
        left = self.control.seconds_left()
        return left is not None and left <= 0
