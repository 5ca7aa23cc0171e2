"""The choice of a sandbox back end."""

from collections.abc import Sequence
from pathlib import Path

from ksi.config.settings import GenerationConfig, declared_options
from ksi.errors import InputError, SandboxUnavailable
from ksi.sandbox.base import Sandbox, SandboxFactory, SandboxSpec
from ksi.sandbox.bubblewrap import BubblewrapFactory
from ksi.sandbox.containers import ContainerFactory
from ksi.sandbox.local import LocalFactory
from ksi.sandbox.shell import check_spec

ENGINES = ("docker", "podman")
PRIVATE_PATHS = tuple(option.name for _, _, option in declared_options() if option.private)
"""The options that name what no sandbox may see."""
_OTHER_RUNTIME = (
    "Tasks that name no image also run in bubblewrap, with --runtime sandbox "
    'or ksi.build_runtime("sandbox"), and without --container-image.'
)
_Isolating = BubblewrapFactory | ContainerFactory


def sandbox_factory(
    config: GenerationConfig | None = None, *, containers_only: bool = False
) -> SandboxFactory:
    """The factory for `config.sandbox`. It touches nothing until it is checked or called.

    `auto` always means isolation, and never falls back to `local`.
    """
    config = config or GenerationConfig()
    isolating = _isolating_backends(config)
    containers = [isolating[name] for name in ENGINES]
    choices: dict[str, SandboxFactory] = {name: isolating[name] for name in ENGINES}
    if not containers_only:
        choices |= {"bubblewrap": isolating["bubblewrap"], "local": LocalFactory()}
    anything = containers if containers_only or config.container_image else [*isolating.values()]
    choices["auto"] = _FirstThatWorks(anything, containers)
    if config.sandbox not in choices:
        needed = "container engine" if containers_only else "sandbox"
        names = ", ".join(sorted(choices))
        remedy = f"Choose from: {names}. {_OTHER_RUNTIME if containers_only else ''}".strip()
        raise InputError(f"--sandbox {config.sandbox} names no {needed}. {remedy}")
    return choices[config.sandbox]


def backend_problems() -> dict[str, str | None]:
    """For each back end that isolates: why it does not work here and the remedy, or None."""
    backends = _isolating_backends(GenerationConfig())
    return {name: _problem_of(backend) for name, backend in backends.items()}


class _FirstThatWorks:
    def __init__(self, anything: Sequence[_Isolating], containers: Sequence[_Isolating]) -> None:
        self._anything = anything
        self._containers = containers

    def check(self, spec: SandboxSpec) -> None:
        self._choose(spec).check(spec)

    def __call__(self, workspace: Path, spec: SandboxSpec | None = None) -> Sandbox:
        return self._choose(spec or SandboxSpec())(workspace, spec)

    def _choose(self, spec: SandboxSpec) -> SandboxFactory:
        check_spec(spec)
        candidates = self._containers if spec.needs_container else self._anything
        problems = []
        for backend in candidates:
            if not (problem := _problem_of(backend)):
                return backend
            problems.append(f"- {problem}")
        if candidates == self._containers:
            way_out = [] if spec.needs_container else [_OTHER_RUNTIME]
            lines = ["This run needs Docker or Podman.", *problems, *way_out]
            raise SandboxUnavailable("\n".join(lines))
        last_resort = "To run with no isolation at all, pass --sandbox local."
        raise SandboxUnavailable("\n".join(["No sandbox works here.", *problems, last_resort]))


def _isolating_backends(config: GenerationConfig) -> dict[str, _Isolating]:
    private = [path for name in PRIVATE_PATHS if (path := getattr(config, name))]
    bubblewrap = BubblewrapFactory(private, config.container_memory_mb, config.container_pids)
    return {"bubblewrap": bubblewrap} | {name: ContainerFactory(name, config) for name in ENGINES}


def _problem_of(backend: _Isolating) -> str | None:
    try:
        backend.probe()
    except SandboxUnavailable as error:
        return str(error)
    return None
