"""Runs an instance's official run script and parser, in the official harness's steps."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ksi.benchmarks.swebench_pro.instance import Instance
from ksi.errors import InputError, KsiError, SandboxFileError
from ksi.files.inputs import read_text
from ksi.sandbox.base import CommandResult, Sandbox

MAX_REPORT_BYTES = 256 * 1024**2
_STEP_TIMEOUT_SEC = 600.0
_LOG_TAIL_BYTES = 4000
# The counters of cgroup versions 2 and 1.
_OOM_FILES = "/sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control"


class NoVerdict(KsiError):
    """The tests gave no result that can be trusted. `status` says why."""

    def __init__(self, status: str, cause: str) -> None:
        super().__init__(cause)
        self.status = status


_USUAL_ROOT = "benchmarks/swebench_pro/evaluator"


@dataclass(frozen=True)
class Scripts:
    """An instance's files in the official checkout. `exports` repeats its Dockerfiles' `ENV`s."""

    run_script: str
    parser: str
    exports: str

    @classmethod
    def read(cls, root: str | None, instance_id: str) -> Self:
        if not root and not Path(_USUAL_ROOT).is_dir():
            raise InputError(
                "grading needs --swebench-pro-repo-root, a checkout of scaleapi/SWE-bench_Pro-os"
            )
        root = root or _USUAL_ROOT
        scripts = Path(root, "run_scripts", instance_id)
        if not scripts.is_dir():
            raise InputError(
                f"{scripts} is missing: --swebench-pro-repo-root must be a checkout of "
                "scaleapi/SWE-bench_Pro-os that has this instance"
            )
        dockerfiles = "\n".join(
            read_text(Path(root, "dockerfiles", folder, instance_id, "Dockerfile"))
            for folder in ("base_dockerfile", "instance_dockerfile")
        )
        lines = [line.strip() for line in dockerfiles.split("\n")]
        exports = "".join(f"export{line[3:]}\n" for line in lines if line.startswith("ENV"))
        return cls(read_text(scripts / "run_script.sh"), read_text(scripts / "parser.py"), exports)


class Harness:
    """Grades one patch in a fresh container."""

    def __init__(self, sandbox: Sandbox, instance: Instance, scripts: Scripts) -> None:
        self.sandbox = sandbox
        self.instance = instance
        self.scripts = scripts
        self.folder = sandbox.workspace

    def apply(self, patch: str) -> bool:
        """Lay the patch, and then the hidden tests, over the base commit. Say if it applied."""
        base = self.instance.base_commit
        self._require("check out the base commit", f"git reset --hard {base}; git checkout {base}")
        path = self._put("patch.diff", patch)
        applied = not patch or self._run(f"git apply -v {path}").exit_code == 0
        self._require("check out the tests", self.instance.test_checkout)
        return applied

    def run_tests(self, timeout_sec: float) -> set[str]:
        """The names of the tests that passed."""
        # Unquoted, as officially: the shell changes some names, and the verdicts rest on that.
        selection = ",".join(self.instance.selected_test_files_to_run)
        stdout, stderr = f"{self.folder}/stdout.log", f"{self.folder}/stderr.log"
        script = self._put("run_script.sh", self.scripts.run_script)
        if self._run(f"bash {script} {selection} >{stdout} 2>{stderr}", timeout_sec).timed_out:
            raise NoVerdict("harness_timeout", f"the tests took more than {timeout_sec:g} s")
        # The parser arrives only now, and any report is removed: the patch's code has just run.
        parser, report = self._put("parser.py", self.scripts.parser), f"{self.folder}/output.json"
        parsing = self._run(f"rm -rf {report}; python {parser} {stdout} {stderr} {report}")
        try:
            tests = json.loads(self.sandbox.read(report, max_bytes=MAX_REPORT_BYTES))["tests"]
            return {test["name"] for test in tests if test["status"] == "PASSED"}
        except (SandboxFileError, ValueError, KeyError, TypeError) as error:
            cause = f"the parser wrote no valid report ({error}): {parsing.output}"
            raise NoVerdict("missing_report", cause) from error

    def ran_out_of_memory(self) -> bool:
        return self._run(f"grep -qs '^oom_kill [1-9]' {_OOM_FILES}").exit_code == 0

    def log_tail(self, stream: str) -> str:
        return self._run(f"tail -c {_LOG_TAIL_BYTES} {self.folder}/{stream}.log").stdout

    def _put(self, name: str, text: str) -> str:
        path = f"{self.folder}/{name}"
        self.sandbox.write(path, text.encode())
        return path

    def _run(self, command: str, timeout_sec: float = _STEP_TIMEOUT_SEC) -> CommandResult:
        return self.sandbox.run(self.scripts.exports + command, timeout_sec=timeout_sec)

    def _require(self, purpose: str, command: str) -> None:
        result = self._run(command)
        if result.exit_code:
            raise NoVerdict("harness_failed", f"cannot {purpose}: {result.output}")
