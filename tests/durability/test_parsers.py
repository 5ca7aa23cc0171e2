"""Seeded property tests: each parser reads what was written, and refuses the rest by name."""

import json
import math
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ksi.agent import text_protocol
from ksi.agent.tool import Tool
from ksi.config.options import parse_csv
from ksi.errors import InputError
from ksi.files.inputs import parse_json
from ksi.knowledge.formats import read_seeds
from ksi.knowledge.formats.bundle import bundle_of, read_per_task_bundles
from ksi.llm.faults import Fault
from ksi.llm.pricing import Price
from ksi.memory.records import LESSON_KINDS, Lesson
from ksi.providers import load_provider_profile
from ksi.tasks.custom import load_tasks
from ksi.tasks.selection import read_id_file
from ksi.text.json_values import find_json_object

KEYS = st.sampled_from(
    [
        *("task_id", "task_ids", "tasks", "prompt", "files", "eval", "command", "timeout_sec"),
        *("cross_task", "bundles", "per_task_bundle", "pitfalls", "text", "evidence", "quote"),
        *("error", "code", "message", "details"),
    ]
)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(max_size=5)
JSON = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)
OBJECTS = st.dictionaries(KEYS, JSON, max_size=4)
WORDS = st.text("abcXYZ019-_./\u00e9", min_size=1, max_size=8)
SAVING = st.tuples(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from(["\n", "\r\n"])
)
SPELLING = st.sampled_from([str, str.upper, str.title, " {} ".format])
READERS = [
    load_tasks,
    read_id_file,
    read_seeds,
    read_per_task_bundles,
    load_provider_profile,
]


def saved(text, saving=("utf-8", "\n")):
    encoding, newline = saving
    Path("the file").write_bytes(text.replace("\n", newline).encode(encoding))
    return Path("the file")


@pytest.mark.parametrize("read", READERS)
@given(content=st.binary(max_size=30) | JSON.map(lambda value: json.dumps(value).encode()))
def test_any_file_is_read_or_refused_as_bad_input(read, content):
    Path("the file").write_bytes(content)
    try:
        assert isinstance(read(Path("the file")), list | dict)
    except InputError as error:
        assert "the file" in str(error) or "MODEL" in str(error)


@given(
    ids=st.lists(WORDS | st.integers(), unique_by=str, min_size=1), saving=SAVING, spell=SPELLING
)
def test_tasks_and_ids_survive_any_way_of_saving(ids, saving, spell):
    records = [{spell("task_id"): each, spell("prompt"): "p", spell("eval"): None} for each in ids]
    expected = [str(each) for each in ids]
    for text in ("\n\n".join(map(json.dumps, records)), json.dumps(records, indent=1)):
        assert [task.id for task in load_tasks(saved(text, saving))] == expected
    for text in ("\n\n".join(expected), json.dumps(ids), json.dumps({spell("tasks"): records})):
        assert read_id_file(saved(text, saving)) == expected


@given(
    texts=st.dictionaries(st.text(min_size=1).filter(str.strip), st.sampled_from(LESSON_KINDS)),
    saving=SAVING,
    spell=SPELLING,
)
def test_a_bundle_survives_any_way_of_saving(texts, saving, spell):
    bundle = bundle_of([Lesson(id="", text=text, kind=kind) for text, kind in texts.items()])
    document = {spell("cross_task"): {spell(key): value for key, value in bundle.items()}}
    lessons = read_seeds(saved(json.dumps(document, indent=1), saving))
    assert {lesson.text: lesson.kind for lesson in lessons} == texts


@given(
    model=WORDS,
    line=st.sampled_from(["{}={}", "export {}='{}'", '{} = "{}"  # why', "\n# why\n  {}={} "]),
    saving=SAVING,
    spell=SPELLING,
)
def test_a_profile_survives_any_way_of_saving(model, line, saving, spell):
    settings = {"MODEL_PROVIDER": "openai", "MODEL": model, "OPENAI_API_KEY": "key"}
    text = "\n".join(line.format(spell(name), value) for name, value in settings.items())
    assert load_provider_profile(saved(text, saving)) == settings


@pytest.mark.parametrize("line", ["OPENAI_API_KEY: sk-abc", 'OPENAI_API_KEY="sk-abc', "sk-abc"])
def test_a_profiles_broken_line_is_named_and_not_quoted(line):
    with pytest.raises(InputError, match="the file, line 3: expected NAME=VALUE") as raised:
        load_provider_profile(saved(f"MODEL=openai/gpt\n\n{line}\n"))
    assert "sk-abc" not in str(raised.value)


@given(value=JSON, cut=st.integers(0, 40))
def test_json_is_read_as_the_standard_library_reads_it(value, cut):
    text = json.dumps(value)
    assert parse_json(text, "file") == value
    with suppress(InputError):
        assert parse_json(text[:cut], "file") == json.loads(text[:cut])


@given(value=OBJECTS, before=st.text().filter(lambda text: "{" not in text), after=st.text())
def test_a_replys_object_is_found_in_any_prose(value, before, after):
    assert find_json_object(before + json.dumps(value) + after) == value


@given(command=st.text(st.characters(codec="utf-8", exclude_characters="`\r{")), prose=WORDS)
def test_a_command_in_a_code_block_arrives_unchanged(command, prose):
    tools = {"bash": Tool("bash", "", {"command": {"type": "string"}}, print)}
    [call] = text_protocol.find_calls(f"{prose}\n```bash\n{command}\n```\n{prose}", tools, step=0)
    assert json.loads(call.arguments) == {"command": command.strip()}


@given(status=st.sampled_from([200, 400, 429, 500]), body=JSON, retry_after=st.text(max_size=30))
def test_any_error_response_becomes_a_fault_with_a_sane_wait(status, body, retry_after):
    fault = Fault.from_response(status, body, {"retry-after": retry_after})
    assert 400 <= fault.status < 600
    assert 0 <= (fault.retry_after or 0) < math.inf


@given(rates=st.lists(st.floats(), max_size=5))
def test_a_price_is_two_to_four_real_rates(rates):
    text = ", ".join(f"${rate}" for rate in rates)
    if 2 <= len(rates) <= 4 and all(0 <= rate < math.inf for rate in rates):
        assert list(vars(Price.parse(text)).values())[: len(rates)] == rates
    else:
        with pytest.raises(InputError, match="--price"):
            Price.parse(text)


@given(items=st.lists(WORDS), comma=st.sampled_from([",", " , ", ",,"]))
def test_a_list_flag_ignores_spaces_and_empty_items(items, comma):
    assert parse_csv(comma.join(items)) == items
