"""Seeded property tests: each parser reads what was written, and refuses the rest by name."""

import csv
import io
import json
from contextlib import suppress
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from ksi.benchmarks.arc.environment import from_message, parse_grid
from ksi.benchmarks.arc.puzzle import Puzzle, draw
from ksi.benchmarks.polyglot.languages import LANGUAGES
from ksi.benchmarks.terminal_bench_2.loader import Settings, read_settings
from ksi.errors import InputError
from ksi.tasks.table_reader import read_table


def jumbles(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=30).map("".join)


@st.composite
def grids(draw):
    width = draw(st.integers(1, 5))
    row = st.lists(st.integers(0, 9), min_size=width, max_size=width)
    return draw(st.lists(row, min_size=1, max_size=5))


GRID_FORMS = st.sampled_from(
    [
        json.dumps,
        lambda grid: json.dumps(grid, indent=2),
        lambda grid: draw(grid).replace(" ", ""),
        lambda grid: draw(grid).replace("\n", "\r\n"),
        lambda grid: "\n".join(map(str, grid)),
    ]
)


@given(st.lists(grids(), min_size=1, max_size=3), GRID_FORMS)
def test_arc_answers_are_read_in_every_form_and_reach_their_test(answers, write):
    assert [parse_grid(write(grid)) for grid in answers] == answers
    parts = [f"Answer for test {n}:\n```\n{write(grid)}\n```" for n, grid in enumerate(answers, 1)]
    puzzle = Puzzle([], [[[0]]] * len(answers), max_trials=2)
    assert from_message("\n".join(reversed(parts)), puzzle) == [[grid] for grid in answers]


@given(jumbles("[", "]", "[1]", ",", " ", "\n", "\r", "7", "12", "-", "\u0663"))
def test_any_text_is_a_whole_grid_or_is_refused(text):
    with suppress(InputError):
        grid = parse_grid(text)
        assert len({len(row) for row in grid}) == 1
        assert {cell for row in grid for cell in row} <= set(range(10))


def counts(passed, failed, gap):
    """As test runners write them: a count of zero is left out."""
    return gap.join(f"{n} {word}" for n, word in [(failed, "failed"), (passed, "passed")] if n)


REPORTS = {
    "cpp": lambda p, f: (
        f"test cases: {p + f} | {p} passed | {f} failed\nassertions: 99 | 90 passed | 9 failed"
        if f
        else f"All tests passed (99 assertions in {p} test cases)"
    ),
    "go": lambda p, f: "--- PASS: TestA (0.00s)\n" * p + "    --- FAIL: TestB/c (0.00s)\n" * f,
    "java": lambda p, f: "ATest > a() PASSED\n" * p + "ATest > b() FAILED\n" * f + "BUILD FAILED",
    "javascript": lambda p, f: f"Test Suites: 1 failed\nTests:   {counts(p, f, ', ')}, 99 total",
    "python": lambda p, f: f"===== {counts(p, f, ', ')}, 2 warnings in 0.12s =====",
    "rust": lambda p, f: (
        f"test result: {'FAILED' if f else 'ok'}. {p} passed; {f} failed; 0 ignored"
    ),
}
SUITES = st.tuples(st.integers(0, 120), st.integers(0, 12)).filter(any)
CHATTER = jumbles("3 passed", "1 failed", "PASS", "FAILED", "warning: ", " ", "\n")


@given(st.lists(SUITES, max_size=3), CHATTER)
def test_reports_add_up_over_suites_whatever_is_printed_between(suites, chatter):
    expected = sum(passed for passed, _ in suites), sum(failed for _, failed in suites)
    for name, language in LANGUAGES.items():
        output = "".join(f"{chatter}\n{REPORTS[name](*suite)}\n" for suite in suites)
        assert language.count(output) == expected, name


def rows_of(content):
    Path("table").write_bytes(content)
    return [row.data for row in read_table(Path("table"), ["instance_id"]).rows]


CELLS = jumbles("a", "\u00e9", '"', ",", ";", "\t", "|", " ", "\n", "\\")
ROWS = st.lists(
    CELLS.map(lambda cell: {"instance_id": "id", "patch": cell}), min_size=1, max_size=3
)


@given(ROWS, st.sampled_from(",;\t|"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_a_table_reads_the_same_with_any_delimiter_and_encoding(rows, delimiter, encoding):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerows([[" Instance ID", "PATCH"], *(row.values() for row in rows)])
    assert rows_of(text.getvalue().encode(encoding)) == rows
    assert rows_of("\r\n".join(map(json.dumps, rows)).encode(encoding)) == rows


@given(jumbles("instance_id", "x", '"', ",", ";", "\n", "\r", "\0", "{", " "))
def test_any_text_is_a_table_or_is_refused_by_name(text):
    try:
        assert rows_of(f"x\n{text}".encode())
    except InputError as error:
        assert str(error).startswith("table")


def settings_of(text):
    Path("task.toml").write_text(text)
    return Settings.model_validate(read_settings(Path("task.toml")))


@given(st.integers(1, 999), st.sampled_from([("G", 1024), ("g", 1024), (" M", 1)]))
def test_a_tasks_memory_is_read_in_its_unit(number, unit):
    settings = settings_of(f'[environment]\nmemory = "{number}{unit[0]}"')
    assert settings.environment.memory == number * unit[1]


TOML_KEYS = st.sampled_from(
    [
        *("agent", "agent.timeout_sec", "verifier.env", "verifier.timeout_sec", "steps"),
        *("environment.memory", "environment.cpus", "environment.healthcheck", "environment.os"),
    ]
)
TOML_VALUES = st.sampled_from(
    [
        *("0", "-1", "2.5", "nan", "inf", "true", '""', '"2G"', "[]", "{}", "{a = 1}", "07:32:00"),
        *('"open', "9" * 5000, f'"{"9" * 400}G"', "[" * 2000),
    ]
)


@given(st.dictionaries(TOML_KEYS, TOML_VALUES, max_size=2))
def test_any_task_toml_is_usable_or_is_refused_by_name(table):
    try:
        settings = settings_of("\n".join(f"{key} = {value}" for key, value in table.items()))
    except InputError as error:
        assert str(error).startswith("task.toml")
    else:
        assert settings.verifier.timeout_sec > 0
        assert set(settings.unsupported()) <= table.keys() | {
            f'environment.os = "{settings.environment.os}"'
        }
