"""The core of the contract of a sandbox back end."""

import os
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from ksi.errors import KsiError, SandboxError, SandboxFileError
from ksi.sandbox.base import CommandResult, Sandbox, SandboxFactory, SandboxSpec
from ksi.testing.contract import ContractError, require
from ksi.workspace.temporary import temporary_workspace

_PATIENCE_SEC = 60
_HOST_VARIABLE = "KSI_HOST_ONLY"
_COMMANDS = {
    "printf 'é %%s'; echo oops >&2; exit 3": CommandResult(3, "é %s", "oops\n"),
    "echo kept >note; export LEFT=over; cd /": CommandResult(0, "", ""),
    "echo $LEFT; cat note": CommandResult(0, "\nkept\n", ""),
    "cat; read line": CommandResult(1, "", ""),
    r"printf 'a\377b'": CommandResult(0, "a\ufffdb", ""),
    f"echo ${_HOST_VARIABLE}": CommandResult(0, "\n", ""),
    "sleep 300 & echo up": CommandResult(0, "up\n", ""),
}


def check_sandbox(factory: SandboxFactory, spec: SandboxSpec | None = None) -> None:
    """Start a sandbox, and check its commands, its limits, its files and its end.

    This does not show that it isolates, beyond keeping the host's environment out.
    """
    factory.check(spec or SandboxSpec())
    with mock.patch.dict(os.environ, {_HOST_VARIABLE: "leaked"}), temporary_workspace() as folder:
        with factory(folder, spec) as sandbox:
            _check_commands(sandbox)
            _check_files(sandbox)
        sandbox.close()
        _require_raises(SandboxError, "running after close", lambda: _run(sandbox, "true"))


def _check_commands(sandbox: Sandbox) -> None:
    for command, expected in _COMMANDS.items():
        result = _run(sandbox, command)
        require(result == expected, f"{command!r} gave {result}; expected {expected}")
    late = sandbox.run("sleep 300", timeout_sec=0.2)
    require(late.timed_out and late.exit_code == 124, f"a timeout gave {late}")
    flood = "printf head; head -c 1000000 /dev/zero; printf tail"
    text = sandbox.run(flood, timeout_sec=_PATIENCE_SEC, max_output_bytes=100).stdout
    bounded = len(text) < 1000 and text.startswith("head") and text.endswith("tail")
    require(bounded, "long output must be cut to its head and tail")


def _check_files(sandbox: Sandbox) -> None:
    data, name = bytes(range(256)), "it's $(a) file"
    sandbox.write(f"new/{name}", data)
    require(sandbox.read(f"new/{name}", max_bytes=256) == data, "a file came back changed")
    _require_raises(SandboxFileError, "a missing file", lambda: sandbox.read("gone", max_bytes=1))
    _require_raises(SandboxFileError, "too large a file", lambda: sandbox.read("note", max_bytes=1))
    _run(sandbox, "ln -s /etc new/escape")
    with TemporaryDirectory() as temporary:
        copy = Path(temporary, "copy")
        sandbox.copy_out("new", copy)
        require([each.name for each in copy.iterdir()] == [name], "copy_out must take files only")
        sandbox.copy_in(copy, "back")
    require(sandbox.read(f"back/{name}", max_bytes=256) == data, "a copied file came back changed")


def _run(sandbox: Sandbox, command: str) -> CommandResult:
    return sandbox.run(command, timeout_sec=_PATIENCE_SEC)


def _require_raises(kind: type[KsiError], what: str, action: Callable[[], object]) -> None:
    try:
        action()
    except kind:
        return
    raise ContractError(f"{what} must raise {kind.__name__}")
