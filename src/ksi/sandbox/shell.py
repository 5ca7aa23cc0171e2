"""The `Sandbox` that every back end shares. A back end only says how to start its shell."""

import io
import os
import posixpath
import re
import secrets
import tarfile
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from shlex import quote
from typing import IO

from ksi.errors import InputError, SandboxFileError, SandboxUnavailable, WorkspaceError
from ksi.sandbox.base import MAX_OUTPUT_BYTES, CommandResult, Sandbox, SandboxSpec
from ksi.sandbox.channel import Channel, HeadAndTail, Sink
from ksi.text import well_formed
from ksi.workspace import folders, trees, writing
from ksi.workspace.scanning import MAX_FILE_BYTES, MAX_FILES, MAX_TOTAL_BYTES

_TIMED_OUT = 124
_FILE_TIMEOUT_SEC = 300
_CHUNK_BYTES = 2**20
# Even when quoted twice, this stays below Linux's 128 KiB for one argument.
_INLINE_COMMAND_BYTES = 16_000


class ShellSandbox(Sandbox):
    """A sandbox behind a `Channel`, which it owns. `cleanup` runs once its processes ended."""

    def __init__(
        self,
        channel: Channel,
        workspace: str,
        spec: SandboxSpec,
        cleanup: Callable[[], object] | None = None,
    ) -> None:
        self.workspace = workspace
        self.workdir = workdir_of(workspace, spec)
        self._channel = channel
        self._cleanup = cleanup
        self._closing = threading.Lock()
        self._prelude = _prelude(self.workspace, self.workdir, spec)

    def run(
        self,
        command: str,
        *,
        timeout_sec: float,
        max_output_bytes: int = MAX_OUTPUT_BYTES,
        until: Callable[[], bool] | None = None,
    ) -> CommandResult:
        if "\0" in command:
            return CommandResult(2, "", "A command cannot hold a NUL byte. Use printf '\\0'.\n")
        command, stdin = well_formed(command), b""
        if len(command.encode()) > _INLINE_COMMAND_BYTES:
            command, stdin = 'eval "$(cat)" </dev/null', command.encode()
        script = f"{self._prelude}ksi_command {quote(command)}"
        out, err = HeadAndTail(max_output_bytes), HeadAndTail(max_output_bytes)
        code = self._channel.run(
            script, out.write, err.write, timeout_sec=timeout_sec, stdin=stdin, until=until
        )
        if code is None:
            return CommandResult(_TIMED_OUT, out.text(), err.text(), timed_out=True)
        return CommandResult(code, out.text(), err.text())

    def read(self, path: str, *, max_bytes: int) -> bytes:
        file = self._quoted(path)
        script = (
            _require(f"[ -e {file} ]", "no such file")
            + _require(f"[ -f {file} ]", "not a regular file")
            + f"exec head -c {max_bytes + 1} {file}"
        )
        content = io.BytesIO()
        self._job(f"read {path}", script, _limited(content, max_bytes))
        if content.tell() > max_bytes:
            raise SandboxFileError(f"Cannot read {path}: it is larger than {max_bytes:,} bytes")
        return content.getvalue()

    def write(self, path: str, data: bytes) -> None:
        self._upload(f"write {path}", path, io.BytesIO(data))

    def copy_in(self, source: Path, destination: str) -> None:
        action = f"copy {source} to {destination}"
        name = f".ksi-{secrets.token_hex(8)}.tar"
        with tempfile.TemporaryFile() as archive:
            try:
                _pack(source, archive)
            except OSError as error:
                raise SandboxFileError(f"Cannot {action}: {error}") from error
            archive.seek(0)
            self._upload(action, posixpath.join(destination, name), archive)
        script = f"cd {self._quoted(destination)} && trap 'rm -f {name}' EXIT && tar -xof {name}"
        self._job(action, script)

    def copy_out(self, source: str, destination: Path) -> None:
        action = f"copy {source} to {destination}"
        script = (
            f"cd {self._quoted(source)} || exit\n"
            + _require(
                f'[ -z "$(find . -type f -size +{MAX_FILE_BYTES}c)" ]', "a file is too large"
            )
            + "COPYFILE_DISABLE=1 tar -cf - ."
        )
        with tempfile.TemporaryFile() as archive:
            self._job(action, script, _limited(archive, MAX_TOTAL_BYTES))
            if archive.tell() > MAX_TOTAL_BYTES:
                raise SandboxFileError(f"Cannot {action}: the files are too large")
            archive.seek(0)
            try:
                _unpack(archive, destination)
            except (OSError, KeyError, InputError, tarfile.TarError, WorkspaceError) as error:
                raise SandboxFileError(f"Cannot {action}: {error}") from error

    def as_user(self, user: str | None) -> Sandbox:
        raise SandboxUnavailable("Only a container has other users. Use Docker or Podman.")

    def close(self) -> None:
        self._channel.close()
        with self._closing:
            if self._cleanup:
                self._cleanup()

    def _upload(self, action: str, path: str, content: IO[bytes]) -> None:
        file, folder = self._quoted(path), self._quoted(posixpath.dirname(path))
        script = (
            _require(f"[ ! -e {file} ] || [ -f {file} ]", "not a regular file")
            + f"[ -d {folder} ] || mkdir -p {folder} && exec cat >{file}"
        )
        self._job(action, script, stdin=content.read(_CHUNK_BYTES))
        while chunk := content.read(_CHUNK_BYTES):
            self._job(action, f"exec cat >>{file}", stdin=chunk)

    def _job(self, action: str, script: str, sink: Sink | None = None, stdin: bytes = b"") -> None:
        complaint = HeadAndTail(2000)
        code = self._channel.run(
            script,
            sink or complaint.write,
            complaint.write,
            timeout_sec=_FILE_TIMEOUT_SEC,
            stdin=stdin,
        )
        if code != 0:
            reason = "it took too long" if code is None else complaint.text().strip()
            raise SandboxFileError(f"Cannot {action}: {reason or f'exit code {code}'}")

    def _quoted(self, path: str) -> str:
        if len(path) > 4096 or re.search("[\0\ud800-\udc7f\udd00-\udfff]", path):
            raise SandboxFileError(f"No file can have the path {path[:200]!r}")
        return quote(posixpath.join(self.workdir, path))


def check_spec(spec: SandboxSpec) -> None:
    """Raise `InputError` for a spec that no back end can follow."""
    for name, value in spec.env.items():
        if not (name.isascii() and name.isidentifier() and isinstance(value, str)) or "\0" in value:
            raise InputError(f"The sandbox cannot set the environment variable {name!r}")
    for mount in spec.all_mounts:
        if not Path(mount.source).exists():
            raise InputError(f"Cannot mount {mount.source}: it does not exist")
        if not mount.target.startswith("/"):
            raise InputError(f"The mount target {mount.target!r} must be an absolute path")
    if not re.fullmatch(r"(/\w[\w.-]*)+", spec.workspace_target):
        raise InputError(f"Cannot put the workspace at {spec.workspace_target!r}")
    if spec.dockerfile and not spec.image and not Path(spec.dockerfile).is_file():
        raise InputError(f"There is no Dockerfile at {spec.dockerfile}")


def refuse_image(spec: SandboxSpec, backend: str) -> None:
    if spec.needs_container:
        raise SandboxUnavailable(
            f"A task needs the container image {spec.image or spec.dockerfile}, which "
            f"--sandbox {backend} cannot run. Use --sandbox auto, docker or podman."
        )


def workdir_of(workspace: str, spec: SandboxSpec) -> str:
    target = spec.workspace_target
    path = posixpath.normpath(posixpath.join(target, spec.workdir or "repo"))
    return workspace + path.removeprefix(target) if Path(path).is_relative_to(target) else path


def _prelude(workspace: str, workdir: str, spec: SandboxSpec) -> str:
    """A command still runs when `workdir` is gone, so that the agent can put it back."""
    notice = f"{workdir} is missing or cannot be entered, so this command starts in {workspace}."
    enter = (
        f"cd {quote(workdir)} 2>/dev/null || "
        f"{{ printf '%s\\n' {quote(notice)} >&2; cd {quote(workspace)} || exit; }}\n"
    )
    exports = [f"export {name}={quote(value)}\n" for name, value in spec.env.items()]
    if spec.path:
        exports.append(f'PATH={quote(":".join(spec.path))}:"$PATH"\n')
    return enter + "".join(exports)


def _require(test: str, complaint: str) -> str:
    return f"{test} || {{ echo {quote(complaint)} >&2; exit 1; }}\n"


def _limited(file: IO[bytes], limit: int) -> Sink:
    """Write to a file until it is past the limit."""
    return lambda data: file.tell() > limit or file.write(data)


def _pack(folder: Path, archive: IO[bytes]) -> None:
    """Archive a folder's content. Links stay links, and special files are left out."""
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for child in sorted(folder.iterdir()):
            tar.add(child, f"./{child.name}", filter=lambda it: None if it.isdev() else it)


def _unpack(archive: IO[bytes], folder: Path) -> None:
    """Write out an untrusted archive, less `.git`, special files and links that escape."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    os.close(folders.make_folder(str(folder)))
    links = {}
    total = 0
    with tarfile.open(fileobj=archive, mode="r:") as tar:
        for count, member in enumerate(tar):
            if count > MAX_FILES:
                raise WorkspaceError(f"There are more than {MAX_FILES:,} files and folders")
            if ".git" in member.name.split("/"):
                continue
            if member.issym():
                links[trees.safe_relative_path(member.name)] = member.linkname
            elif (member.isreg() or member.islnk()) and (content := tar.extractfile(member)):
                data = content.read(MAX_FILE_BYTES + 1)
                total += len(data)
                if len(data) > MAX_FILE_BYTES or total > MAX_TOTAL_BYTES:
                    raise WorkspaceError(f"The files are too large to keep, at {member.name!r}")
                mode = trees.EXECUTABLE if member.mode & 0o100 else trees.REGULAR
                writing.write_file(folder, member.name, data, mode)
    for path, target in links.items():
        if trees.stays_inside(path, links):
            writing.write_file(folder, path, os.fsencode(target), trees.LINK)
