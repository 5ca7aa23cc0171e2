"""From an attempt to the patch that is graded and submitted."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ksi.benchmarks.swebench_pro.dataset import instance_of
from ksi.benchmarks.swebench_pro.instance import Instance
from ksi.models import TaskSpec, TaskTrace
from ksi.text import well_formed

_GIT_HEADER, _PLAIN_HEADER = r"diff --git ", r"--- .*\n\+\+\+ "
_DIFF_IN_PROSE = re.compile(rf"(?m)^(?:{_GIT_HEADER}|{_PLAIN_HEADER})(?s:.*?)(?=^```|^</patch>|\Z)")
_BINARY = re.compile(r"(?m)^(?:Binary files .* differ|GIT binary patch)$")
_PATH = re.compile(
    r'(?m)^(?:diff --git "?a/(.*)"? "?b/\1|(?:rename to |\+\+\+ "?b/)(.*?))"?(?:\t.*)?$'
)


@dataclass(frozen=True)
class Patch:
    """`text` leaves out binary files, and the `protected_files` that the attempt changed."""

    text: str
    protected_files: list[str]


def patch_of(instance: Instance, output: str | None, meta: Mapping[str, Any]) -> Patch | None:
    """What was captured in the container, or else the diffs in the final message."""
    text = meta.get("model_patch") or "".join(_DIFF_IN_PROSE.findall(output or ""))
    if not text.strip():
        return None
    kept, protected = [], []
    for section in _sections(without_binaries(well_formed(text))):
        named = _PATH.search(section)
        if named and instance.is_protected(path := named[1] or named[2]):
            protected.append(path)
        else:
            kept.append(section)
    return Patch("".join(kept), protected)


def without_binaries(patch: str) -> str:
    """The official harness drops binary files too. Git needs the last line to be ended."""
    kept = "".join(section for section in _sections(patch) if not _BINARY.search(section))
    return kept.removesuffix("\n") + "\n" if kept else ""


def submission(attempts: list[tuple[TaskSpec, TaskTrace | None]]) -> list[dict[str, str]]:
    """The official predictions. Its harness divides by their number, so every task has one."""
    predictions = []
    for task, trace in attempts:
        patch = trace and patch_of(instance_of(task), trace.model_output, trace.runtime_meta)
        text = patch.text if patch else ""
        predictions.append({"instance_id": task.id, "patch": text, "prefix": "ksi"})
    return predictions


def _sections(patch: str) -> list[str]:
    header = _GIT_HEADER if re.search(f"(?m)^{_GIT_HEADER}", patch) else _PLAIN_HEADER
    return re.split(f"(?m)^(?={header})", patch)
