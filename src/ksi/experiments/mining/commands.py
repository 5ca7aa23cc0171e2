"""Finds the commands that work in a repository, by trying the likely ones in its sandbox."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from ksi.eval.reports import Report, failed_tests, read_report
from ksi.experiments.mining.functions import functions_in
from ksi.experiments.mining.history import is_test
from ksi.knowledge.personal_data import contacts_and_numbers
from ksi.sandbox.base import CommandResult, Sandbox

# A file, words that it holds if the project uses the linter, and the linter's command.
_LINTERS = (
    ("Makefile", "\nlint:", "make lint"),
    ("package.json", '"lint":', "npm run lint"),
    (".pre-commit-config.yaml", "ruff-format", "ruff check . && ruff format --check ."),
    ("pyproject.toml", "[tool.ruff", "ruff check ."),
    ("ruff.toml", "", "ruff check ."),
    (".flake8", "", "flake8"),
    ("setup.cfg", "[flake8]", "flake8"),
    ("tox.ini", "[flake8]", "flake8"),
    ("Cargo.toml", "", "cargo clippy --offline"),
    ("go.mod", "", "go vet ./..."),
)
# A word of a test command, and flags that may shorten its output.
_QUIET_FLAGS = (
    ("pytest", ("-q", "--tb=line")),
    ("cargo test", ("-q",)),
    ("mocha", ("--reporter=dot",)),
    ("vitest", ("--reporter=dot",)),
)
_MOST_TRIES, _MOST_NAMED = 3, 3
_WORTH_A_FLAG = 0.75
_MAX_OUTPUT_BYTES = 2 * 1024**2


def working_commands(
    sandbox: Sandbox,
    texts: Mapping[str, str],
    *,
    setup: str,
    tests: str,
    lint: str | None,
    timeout_sec: float,
) -> dict[str, str]:
    """The commands that were seen to work, by their purpose.

    Args:
        sandbox: Holds today's code, after the setup.
        texts: Today's text files.
        setup: The command that has installed the dependencies, or "".
        tests: The command that runs all tests.
        lint: The user's command. Without one, those of the project's linters are tried.
        timeout_sec: For each command.
    """

    def run(command: str) -> CommandResult:
        return sandbox.run(command, timeout_sec=timeout_sec, max_output_bytes=_MAX_OUTPUT_BYTES)

    def passes(command: str) -> bool:
        return run(command).exit_code == 0

    def runs_fewer_tests(command: str) -> bool:
        result = run(command)
        report = read_report(result.output) or Report()
        return result.exit_code == 0 and 0 < report.passed < whole.passed

    def says_the_same_in_less(command: str) -> bool:
        result = run(command)
        is_same = _summary(result) == _summary(of_all)
        return is_same and len(result.output) < _WORTH_A_FLAG * len(of_all.output)

    of_all = run(tests)
    whole = read_report(of_all.output) or Report()
    if not (of_all.exit_code == 0 or whole.passed):
        return {}
    narrower = [*_narrower(tests, texts)][:_MOST_TRIES] if whole.passed else []
    linters = [it for path, sign, it in _LINTERS if path in texts and sign in f"\n{texts[path]}"]
    quiet = next(filter(says_the_same_in_less, _quieter(tests) if whole.passed else ()), tests)
    found = {
        "Set up, in a new checkout only": setup,
        "All tests" + ("" if of_all.exit_code == 0 else _failures(of_all.output, whole)): quiet,
        "One test": next(filter(runs_fewer_tests, narrower), ""),
        "Lint": next(filter(passes, [lint] if lint else linters), ""),
    }
    return {purpose: command for purpose, command in found.items() if command}


def _summary(result: CommandResult) -> tuple[object, ...]:
    report = read_report(result.output) or Report()
    return result.exit_code, report.passed, report.failed, set(failed_tests(result.output))


def _quieter(command: str) -> Iterator[str]:
    for runner, flags in _QUIET_FLAGS:
        if runner in command and (added := [it for it in flags if it not in command.split()]):
            yield " ".join([command, *added])


def _failures(output: str, report: Report) -> str:
    """Say which tests fail with no change made: a few by name, and more by their count."""
    names = sorted(set(failed_tests(output)))
    count = max(len(names), report.failed)
    # A name with an address in it would have the whole lesson refused as private.
    is_private = any(contacts_and_numbers(" ".join(names)))
    can_name = 0 < len(names) == count <= _MOST_NAMED and not is_private
    named = ": " + ", ".join(f"`{it}`" for it in names) if can_name else ""
    return f" ({count or 'the command'} failed already when this was written{named})"


def _narrower(command: str, texts: Mapping[str, str]) -> Iterator[str]:
    """Ways to run a single test, or else a single file of tests, in the usual runners."""
    paths = sorted(it for it in texts if it.endswith(".rs") or is_test(it))
    for path in paths:
        file = PurePosixPath(path)
        tests = (it for it in functions_in(path, texts[path]) if it.is_test)
        if test := next(tests, None):
            owner, _, name = test.name.rpartition(".")
            module = ".".join(file.with_suffix("").parts)
            selectors = {
                ".py": [f"{path}::{test.name.replace('.', '::')}", f"{module}.{test.name}"],
                ".go": [f"-run=^{name}$"],
                ".rs": [name],
                ".java": [f"-Dtest={owner.replace('.', '$')}#{name}", f"--tests=*{name}"],
            }
            yield from (f"{command} {shlex.quote(it)}" for it in selectors.get(file.suffix, ()))
        elif file.suffix.endswith(("js", "ts", "jsx", "tsx")):
            runner = " ".join(word for word in command.split(" ") if not is_test(word))
            yield f"{runner}{' --' * runner.startswith('npm ')} {shlex.quote(path)}"
