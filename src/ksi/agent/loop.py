"""The agent's loop: ask the model, run what it calls, until it finishes or meets a limit."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace

from ksi.agent.conversation import Conversation
from ksi.agent.journal import Journal
from ksi.agent.tool import SendBack, ToolOutput
from ksi.agent.transcript import Transcript
from ksi.errors import (
    AttemptCapReached,
    ContextOverflow,
    InputError,
    SandboxFileError,
)
from ksi.llm.chat import ChatModel, ChatRequest, Reply, ToolCall, ToolResult, UserTurn
from ksi.protocols import AttemptControl
from ksi.text import CHARS_PER_TOKEN, clip, well_formed
from ksi.tokens import TokenUsage

MAX_UNUSABLE_REPLIES = 4
USUAL_REPLY_TOKENS = 8192
MAX_TOOL_OUTPUT_CHARS = 24_000
CUT_OFF = "Your reply was cut off at the length limit, and had no effect. Go on in shorter steps."
EMPTY = "Your reply was empty. Call a tool, or give your final message."
LAST_TURN = "This is your last turn. Give your final message."


@dataclass(frozen=True)
class AgentConfig:
    """The flags that steer the agent. Each field is filled from the flag of the same name."""

    max_steps: int
    max_output_tokens: int | None
    agent_temperature: float
    tool_protocol: str

    @classmethod
    def from_args(cls, args: Namespace) -> "AgentConfig":
        return cls(**{each.name: getattr(args, each.name) for each in fields(cls)})

    def opening(self, system: str, task: str, seed: int | None) -> ChatRequest:
        return ChatRequest(
            system,
            [UserTurn(task)],
            max_output_tokens=self.max_output_tokens or USUAL_REPLY_TOKENS,
            temperature=self.agent_temperature,
            seed=seed,
            room_to_think=self.max_output_tokens is None,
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
    config: AgentConfig
    on_submit: Callable[[str], SendBack | None]

    transcript: Transcript = field(default_factory=Transcript)
    usage: TokenUsage = field(default_factory=TokenUsage)
    steps: int = 0
    _submitted: str = ""
    _last_words: str = ""
    _unusable: int = 0

    @property
    def output(self) -> str:
        """The last final message, or failing that the last thing that the agent said."""
        return self._submitted or self._last_words

    def run(self) -> str:
        """Work until the end, and return the reason for stopping."""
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
        if self.steps == self.config.max_steps - 1:
            response = replace(response, text=f"{response.text}\n\n{LAST_TURN}".lstrip())
        self.conversation.add(response)
        return "unusable_replies" if self._unusable >= MAX_UNUSABLE_REPLIES else None

    def _next_reply(self) -> Reply:
        reply = self.journal.reply(self.steps, self.conversation)
        self.steps += 1
        self.usage += reply.usage
        self.conversation.add(reply)
        if reply.text.strip():
            self._last_words = reply.text
            self.transcript.message(reply.text)
        return reply

    def _respond_to(self, reply: Reply) -> UserTurn | None:
        """What the model is told next, or None if its final message stands."""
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
        send_back = self.on_submit(reply.text)
        if send_back is None:
            return None
        send_back = replace(send_back, message=self._bounded(send_back.message))
        self.transcript.send_back(send_back)
        return UserTurn(send_back.message)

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
        self.transcript.tool_call(call.name, arguments, output)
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
