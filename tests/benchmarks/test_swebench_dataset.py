import csv
import hashlib
import json
import sys
from pathlib import Path

import pytest
from support.swebench_instance import FIX, ID, ROW, write_rows

import ksi
from ksi.errors import InputError
from ksi.orchestrator.options import config_with
from ksi.tasks.loaders import load_tasks_for_source
from ksi.tasks.registry import get_spec
from ksi.testing import check_task_source

SOURCE = get_spec("swebench")
PINNED = "ec0f940ef0e8e3b61078f145f34dc40d1938e6c5"


def load(path, **options):
    return load_tasks_for_source(task_source="swebench", tasks_path=path, **options)


def without(*columns):
    return {name: value for name, value in ROW.items() if name not in columns}


def test_the_prompt_has_the_three_parts_and_nothing_that_is_hidden():
    hidden = ["feedface", "FUTURE", "secret", "checks.py"]

    (task,) = check_task_source("swebench_pro", write_rows(ROW), hidden=lambda task: hidden)

    assert (task.id, task.repo) == (ID, "acme/calc")
    parts = "\n\nRequirements:\nKeep the name.\n\nNew interfaces introduced:\nNone."
    assert task.prompt.startswith(ROW["problem_statement"] + parts)
    assert task.metadata["pass_to_pass"] == ["secret_two "]


def test_upper_case_columns_and_real_lists_load_alike():
    lists = {"FAIL_TO_PASS": ["secret_three"], "PASS_TO_PASS": ["secret_two "]}
    row = without("fail_to_pass", "pass_to_pass") | lists

    assert load(write_rows(row)) == load(write_rows(ROW))


@pytest.mark.parametrize("delimiter", ",;\t")
def test_csv_with_a_title_and_very_long_cells_loads_as_json_does(delimiter):
    row = ROW | {"requirements": "a; b, c\t" * 50_000}
    with Path("rows.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=delimiter).writerows([["Export"], row, row.values(), ["", ""]])

    assert load("rows.csv") == load(write_rows(row))


def test_csv_keeps_a_patchs_carriage_returns_but_not_an_editors():
    def write_csv(row, newline):
        with Path("rows.csv").open("w", newline=newline, encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows([row, row.values()])
        return "rows.csv"

    dos = ROW | {"patch": FIX.replace("n * n\n", "n * n\r\n")}

    assert load(write_csv(dos, "\n")) == load(write_rows(dos))
    assert load(write_csv(ROW, "\r\n")) == load(write_rows(ROW))


def test_parquet_loads_and_a_sidecar_fills_in_the_base_commit():
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(pyarrow.Table.from_pylist([ROW]), "rows.parquet")
    expected = load(write_rows(ROW))

    assert load("rows.parquet") == expected
    assert load(write_rows(without("base_commit")), evals_path="rows.parquet") == expected
    Path("cut.parquet").write_bytes(Path("rows.parquet").read_bytes()[:-20])
    with pytest.raises(InputError, match="not a whole parquet file"):
        load("cut.parquet")


def test_parquet_without_its_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    Path("rows.parquet").write_bytes(b"PAR1")

    with pytest.raises(InputError, match=r"\[parquet\]"):
        load("rows.parquet")


def test_the_raw_sample_supplies_the_columns_for_grading():
    sample = write_rows(without("problem_statement"), path="sample.jsonl")
    statements = write_rows(without("pass_to_pass") | {"fail_to_pass": ["outdated"]})

    assert load(statements, swebench_pro_raw_sample_path=sample) == load(write_rows(ROW))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (without("instance_id"), "has no instance_id"),
        (without("problem_statement"), "has no problem_statement"),
        (without("repo", "pass_to_pass"), "has no pass_to_pass, repo"),
        (ROW | {"fail_to_pass": "[]"}, "fail_to_pass is empty"),
        (ROW | {"fail_to_pass": "__import__('os')"}, "fail_to_pass must be a list"),
        (ROW | {"base_commit": "main; ls"}, "base_commit must be a commit's hash"),
        (ROW | {"patch": 3}, "patch must be text"),
        (ROW | {"instance_id": "first"}, "repeats the instance 'first'"),
    ],
)
def test_a_bad_row_is_named_by_its_line(row, cause):
    with pytest.raises(InputError, match=f"line 2: {cause}"):
        load(write_rows(ROW | {"instance_id": "first"}, row))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('instance_id,patch\na,"two\nlines"\nb,"never closed', "line 4: not valid CSV"),
        ("instance_id,patch\na,b,c", "line 2: 3 cells for 2 columns"),
        ("instance_id,patch,patch\n", "two columns are named 'patch'"),
        ("id,patch\na,b", "a column 'instance_id'"),
    ],
)
def test_a_broken_csv_is_refused(text, cause):
    Path("rows.csv").write_text(text)

    with pytest.raises(InputError, match=cause):
        load("rows.csv")


@pytest.mark.parametrize(
    ("columns", "tag"),
    [
        ({"repo": "A/B", "instance_id": "instance_A__B-1-vnan"}, "a.b-A__B-1"),
        ({"repo": "a/b", "instance_id": "x" * 200}, "a.b-" + "x" * 124),
        ({"repo": "element-hq/element-web", "instance_id": "x-vnan"}, "element-hq.element-x"),
        (
            {
                "repo": "element-hq/element-web",
                "instance_id": f"instance_element-hq__element-web-{PINNED}-vnan",
            },
            f"element-hq.element-web-element-hq__element-web-{PINNED}-vnan",
        ),
        ({"dockerhub_tag": "given"}, "given"),
    ],
)
def test_the_image_has_the_official_name(columns, tag):
    (task,) = load(write_rows(ROW | columns))

    spec = SOURCE.environment(task, config_with({}).to_args()).sandbox_spec()
    assert (spec.image, spec.network) == (f"jefzda/sweap-images:{tag}", False)


def test_a_dataset_that_is_not_the_maps_is_a_warning_and_when_strict_an_error(caplog):
    digest = hashlib.sha256(Path(write_rows(ROW)).read_bytes()).hexdigest()
    Path("map.json").write_text(json.dumps({"source_sha256": digest, "task_ids": [ID]}))
    strict = {"task_map_path": "map.json", "strict_swebench_dataset_integrity": True}
    assert load("rows.jsonl", **strict)
    assert not caplog.text

    assert load(write_rows(ROW | {"interface": "changed"}), task_map_path="map.json")
    assert digest in caplog.text
    with pytest.raises(InputError, match=digest):
        load("rows.jsonl", **strict)


BINARY = "diff --git a/a.png b/a.png\nBinary files a/a.png and b/a.png differ\n"
PLANTED = "diff --git a/a b/conftest.py b/a b/conftest.py\nnew file mode 100644\n"
MARKDOWN = "diff --git a/a.md b/a.md\n--- a/a.md\n+++ b/a.md\n@@ -1 +1,2 @@\n ```\n+```sh\n"
PLAIN = FIX.partition("\n")[2]


@pytest.mark.parametrize(
    ("output", "captured", "patch"),
    [
        (MARKDOWN, BINARY + FIX + PLANTED, FIX),
        (FIX.rstrip(), None, FIX),
        (f"Here:\n```diff\n{MARKDOWN}```\nAnd:\n```\n{FIX}```\nDone.", "", MARKDOWN + FIX),
        (f"<patch>\n{PLAIN}</patch>", None, PLAIN),
        (PLAIN + PLAIN.replace("calc.py", "checks.py"), None, PLAIN),
        ("I gave up.", "", ""),
    ],
)
def test_predictions_hold_the_captured_patch_or_else_the_one_in_the_answer(output, captured, patch):
    tried, untried = load(write_rows(ROW, ROW | {"instance_id": "untried"}))
    trace = ksi.TaskTrace(1, "agent", ID, output, runtime_meta={"model_patch": captured})

    assert SOURCE.submission([(tried, trace), (untried, None)]) == [
        {"instance_id": ID, "patch": patch, "prefix": "ksi"},
        {"instance_id": "untried", "patch": "", "prefix": "ksi"},
    ]


def test_a_conftest_that_the_reference_changes_is_part_of_the_answer():
    (task,) = load(write_rows(ROW | {"patch": FIX + PLANTED}))

    assert SOURCE.submission([(task, ksi.TaskTrace(1, "a", ID, PLANTED))])[0]["patch"] == PLANTED
