"""The runtime `container`: the built-in agent, always in Docker or Podman."""

import logging
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from ksi.agent.loop import Agent
from ksi.config.machine import awake_time
from ksi.config.settings import GenerationConfig
from ksi.llm.chat import ChatModel
from ksi.llm.settings import ModelSettings, provider_environment
from ksi.protocols import AttemptControl
from ksi.runtime.agent_runtime import AgentRuntime
from ksi.runtime.sessions import AttemptContext

log = logging.getLogger(__name__)


class KsiContainerExecutor(AgentRuntime):
    """Attempts each task in a container of its own. A run that uses it grades in containers too.

    `env` is a provider profile, by default the environment's. `timeout_sec` caps an attempt.
    `command`, `working_dir` and `knowledge_db_path` have no effect: the agent needs no launcher,
    and its sandbox never sees the store. For other options, use `build_runtime("container", ...)`.
    """

    needs_container = True

    def __init__(
        self,
        command: object = None,
        working_dir: str | Path = ".",
        timeout_sec: float = 1800,
        env: Mapping[str, str] | None = None,
        knowledge_db_path: str | Path | None = None,
        *,
        args: Namespace | None = None,
        model: ChatModel | None = None,
    ) -> None:
        if command:
            log.warning("the `command` of KsiContainerExecutor has no effect")
        self._cap_sec = 0 if args else timeout_sec
        args = args or GenerationConfig(runtime_timeout_sec=timeout_sec).to_args()
        env = env or provider_environment(ModelSettings.of(GenerationConfig.from_args(args)))
        super().__init__(args, dict(env), model=model)

    @contextmanager
    def open_session(self, context: AttemptContext) -> Iterator[Agent]:
        if self._cap_sec > 0:
            capped = cast(AttemptControl, _CappedControl(context.control, self._cap_sec))
            context = replace(context, control=capped)
        with super().open_session(context) as agent:
            yield agent


def build(
    args: Namespace, provider_env: dict[str, str], *, model: ChatModel | None = None
) -> KsiContainerExecutor:
    """The factory that the registry calls."""
    return KsiContainerExecutor(env=provider_env, args=args, model=model)


class _CappedControl:
    """The run's control, with a deadline that may come sooner."""

    def __init__(self, control: AttemptControl, seconds: float) -> None:
        self._control = control
        self._deadline = awake_time() + seconds

    def __getattr__(self, name: str) -> Any:
        return getattr(self._control, name)

    def seconds_left(self) -> float:
        own, given = self._deadline - awake_time(), self._control.seconds_left()
        return own if given is None else min(own, given)
