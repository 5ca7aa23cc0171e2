import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ksi.errors import InputError
from ksi.files import inputs

VALUES = st.recursive(st.none() | st.integers() | st.text(), st.lists, max_leaves=4)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    records=st.lists(st.dictionaries(st.text(), VALUES, max_size=3), min_size=1, max_size=3),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    as_array=st.booleans(),
)
def test_records_survive_any_way_of_saving(tmp_path, records, encoding, newline, as_array):
    lines = [json.dumps(record, ensure_ascii=False) for record in records]
    text = "[" + ",\n\n".join(lines) + "]" if as_array else "\n\n".join(lines)
    path = tmp_path / "records.txt"
    path.write_bytes(text.replace("\n", newline).encode(encoding))
    found = inputs.read_records(path)
    assert [record.data for record in found] == records
    last = f"record {len(records)}" if as_array else f"line {2 * len(records) - 1}"
    assert found[-1].place == last


@pytest.mark.parametrize(
    "text", ['{\n"a": 1\n}\n{\n"a": 2\n}', '{"a": 1}\n\ufeff{"a": 2}', '[{"a": 1}, {"a": 2},\n]']
)
def test_records_may_span_lines_come_from_joined_files_or_end_with_a_comma(text):
    assert [record.data for record in inputs.parse_records(text, "file")] == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{}\n{"a": }', "line 2: not valid JSON"),
        (b'{"a": 1\n{}', "line 2: not valid JSON.*from line 1"),
        (b'{}\n{"a": 1, "a": 2}', "line 2: the key 'a' appears twice"),
        (b'{}\n{"a": "caf\xe9"}', "line 2: not UTF-8"),
        (b'{"a": NaN}', "line 1: nan is not a JSON number"),
        (b'{"a": "\\ud800"}', "line 1: .*surrogate"),
        (b"[{},\n7]", "record 2: expected a JSON object"),
        (b"[{}\n{}]", "line 2: not valid JSON: Expecting ','"),
        (b"[{}]\n[{}]", "line 2: more text follows"),
        (b"[{},", "line 1: not valid JSON"),
        pytest.param(b"[" * 200 + b"]" * 200, "line 1: nested deeper", id="deep"),
        pytest.param(b"[" * 100_000, "line 1: nested deeper", id="very deep"),
    ],
)
def test_a_fault_names_its_file_line_and_cause(tmp_path, content, message):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(InputError, match=f"bad.json, {message}"):
        inputs.read_records(tmp_path / "bad.json")


def test_a_missing_empty_or_oversized_file_is_an_input_error(tmp_path, monkeypatch):
    path = tmp_path / "file"
    with pytest.raises(InputError, match="No such file"):
        inputs.read_json(path)
    path.write_text(" " * 9)
    with pytest.raises(InputError, match="empty"):
        inputs.read_json(path)
    monkeypatch.setattr(inputs, "MAX_FILE_BYTES", 8)
    with pytest.raises(InputError, match="limit of 8 bytes"):
        inputs.read_json(path)
