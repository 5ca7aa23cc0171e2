"""Where a custom task is attempted and graded."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ksi.errors import InputError
from ksi.sandbox.backends import PRIVATE_PATHS
from ksi.sandbox.base import Mount, SandboxFactory, SandboxSpec
from ksi.sandbox.images import reads_its_folder
from ksi.tasks import mined
from ksi.tasks.environment import Reference, TaskEnvironment
from ksi.tasks.inline_folders import is_inline_folder
from ksi.tasks.origins import origin_of

_INSTALLER = r"(?:python3? -m )?pip3? install|apt-get|apk"
_PACKAGE_WORD = r"""-y|-q+|-U|--user|--quiet|--no-[\w-]+|['"]?\w[\w-]*(?:[=<>~]=[\d.]+)?['"]?"""
_INSTALLS_BY_NAME = re.compile(rf"(?:{_INSTALLER})(?: +(?:{_PACKAGE_WORD}))+")


class CustomEnvironment(TaskEnvironment):
    def starting_folder(self) -> Path | None:
        folder = super().starting_folder()
        return None if folder and is_inline_folder(folder) else folder

    def starting_files(self) -> Mapping[str, str | bytes]:
        return dict(self.task.metadata.get("files") or {})

    def sandbox_spec(self) -> SandboxSpec:
        metadata = self.task.metadata
        spec = SandboxSpec(
            image=metadata.get("image"),
            dockerfile=metadata.get("dockerfile"),
            network=bool(metadata.get("network")),
            mounts=tuple(Mount(**each) for each in metadata.get("mounts", ())),
            setup=metadata.get("setup"),
        )
        if not spec.setup or _reads_no_file(spec.setup):
            return spec
        origin = origin_of(self)
        if origin and (commit := metadata.get("setup_commit")):
            origin = replace(origin, commit=commit)
        files = metadata.get("setup_files") or self.starting_files()
        return replace(spec, setup_files=files, setup_folder=origin)

    def host_paths(self) -> Sequence[Path]:
        return [*super().host_paths(), *self._mounted_or_built()]

    def shown_whole(self) -> list[Path]:
        """The host's folders of which the agent gets everything. Of a checkout it gets a part."""
        is_checkout = "repo_left_out" in self.task.metadata
        return self._mounted_or_built() if is_checkout else [*self.host_paths()]

    def _mounted_or_built(self) -> list[Path]:
        spec = self.sandbox_spec()
        paths = [Path(mount.source) for mount in spec.mounts]
        if spec.dockerfile:
            dockerfile = Path(spec.dockerfile)
            paths.append(dockerfile.parent if reads_its_folder(dockerfile) else dockerfile)
        return paths

    def check(self, sandbox_factory: SandboxFactory) -> None:
        private = {
            f"--{name.replace('_', '-')}": getattr(self.args, name, None) for name in PRIVATE_PATHS
        }
        private["the other attempts' workspaces"] = tempfile.gettempdir()
        for shown in self.shown_whole():
            for what, path in private.items():
                if path and Path(path).resolve().is_relative_to(shown.resolve()):
                    raise InputError(
                        f"task {self.task.id!r}: its agent could read {shown}, which holds {what} "
                        f"({path}). Choose a place outside that folder for it"
                    )

    def reference(self) -> Reference | None:
        files = self.task.metadata.get("reference_files") or {}
        answer = self.task.metadata.get("reference_answer") or ""
        return Reference(files=files, output=answer) if files or answer else None

    def reference_text(self, *, with_solution: bool) -> str:
        metadata = self.task.metadata
        if "mined" not in metadata:
            return super().reference_text(with_solution=with_solution)
        solved, commit = metadata.get("reference_files", {}), metadata.get("repo_commit", "HEAD")
        start = mined.texts_at(Path(metadata["repo_path"]), commit, solved)
        start |= metadata.get("files", {})
        message = metadata["mined"]["message"]
        return mined.real_change(message, start, solved, with_code=with_solution)

    def background(self) -> str:
        metadata = self.task.metadata
        return mined.background(Path(metadata["repo_path"])) if "mined" in metadata else ""

    def commands(self) -> Mapping[str, str]:
        return dict(self.task.metadata.get("mined", {}).get("commands", {}))


def _reads_no_file(setup: str) -> bool:
    """Such a setup runs without the starting files, so all tasks that have it share one run."""
    return all(_INSTALLS_BY_NAME.fullmatch(part.strip()) for part in setup.split("&&"))
