"""The choice of a sandbox back end."""

from argparse import Namespace
from collections.abc import Callable

from ksi.errors import InputError
from ksi.sandbox.base import SandboxFactory
from ksi.sandbox.bubblewrap import BubblewrapFactory
from ksi.sandbox.local import LocalFactory

_BACKENDS: dict[str, Callable[[], SandboxFactory]] = {
    "auto": BubblewrapFactory,
    "bubblewrap": BubblewrapFactory,
    "local": LocalFactory,
}


def sandbox_factory(args: Namespace) -> SandboxFactory:
    """The factory for `args.sandbox`. It touches nothing until it is checked or called.

    `auto` always means isolation, and never falls back to `local`.
    """
    if args.sandbox not in _BACKENDS:
        raise InputError(f"Unknown sandbox {args.sandbox!r}. Choose from: {', '.join(_BACKENDS)}")
    return _BACKENDS[args.sandbox]()
