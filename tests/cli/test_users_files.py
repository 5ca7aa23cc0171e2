"""Files and arguments as users save and type them: the clean result, or the true cause."""

import gzip
import io
import json
import sys
from pathlib import Path

import pytest

import ksi
from ksi.cli import main
from ksi.errors import InputError
from ksi.files import inputs
from ksi.llm.settings import load_provider_profile
from ksi.memory.store import Store
from ksi.tasks.custom import load_tasks
from ksi.tasks.selection import read_id_file
from ksi.testing import ScriptedModel

TASK = {"task_id": "a", "prompt": "p", "setup": "ls\nls", "eval": {"command": "cd x\ntrue"}}


def saved(content, name="file"):
    content = json.dumps(content) if isinstance(content, dict) else content
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize(
    "content",
    [
        {"tasks": [TASK]},
        gzip.compress(json.dumps(TASK).encode()),
        json.dumps(TASK).replace("\\n", "\\r\\n"),
    ],
    ids=["wrapped", "gzip", "CRLF in commands"],
)
def test_a_task_file_gives_the_clean_files_tasks(content):
    assert load_tasks(saved(content)) == load_tasks(saved(TASK))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("question,answer\na,b", "--task-source table"),
        ({"question": "a", "answer": "b"}, "--task-source table"),
        (b"PAR1\x15\x00\xff", "Parquet.*--task-source table"),
        (b"PK\x03\x04\x14\x00\xff", "workbook.*--task-source table"),
        (TASK | {"eval": "make test"}, 'as in {"command": "make test"}'),
        (TASK | {"files": {"src\\a.py": ""}}, "with / between"),
    ],
)
def test_a_task_file_of_another_form_is_told_what_to_write(content, cause):
    with pytest.raises(InputError, match=cause):
        load_tasks(saved(content))


@pytest.mark.parametrize(
    "text", ["a, b,\nc#1", "# easy ones\na  # flaky\nb\nc#1", 'Task ID\n"a";\n"b";\n"c#1";']
)
def test_a_list_of_ids_may_have_commas_comments_and_a_header(text):
    assert read_id_file(saved(text)) == ["a", "b", "c#1"]


def test_an_id_that_looks_like_a_list_or_a_comment_stays_an_id():
    assert read_id_file(saved("id\na,b\n#1"), {"id", "a,b", "#1"}) == ["id", "a,b", "#1"]


def test_a_key_in_a_profile_is_taken_literally():
    profile = saved("MODEL=openai/m\nOPENAI_API_KEY=sk-0123456789${x}abc")

    assert load_provider_profile(profile)["OPENAI_API_KEY"] == "sk-0123456789${x}abc"


@pytest.mark.parametrize("form", ["{} = 1", "[{}]", "x = {{ {} = 1 }}"])
@pytest.mark.parametrize("part", ["a", ' "a b" '])
def test_a_config_key_with_very_many_dots_is_refused(form, part):
    with pytest.raises(InputError, match="line 2: a key is nested deeper"):
        inputs.read_toml(saved("\n" + form.format(".".join([part] * 2_000))))


def test_a_file_is_refused_by_its_size_and_a_gzip_file_by_what_it_holds(monkeypatch):
    with Path("sparse").open("wb") as file:
        file.truncate(inputs.MAX_FILE_BYTES + 1)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="larger than the limit"):
        patch.delattr(inputs, "_read_within_limit")
        inputs.read_text("sparse")
    monkeypatch.setattr(inputs, "MAX_FILE_BYTES", 100)
    with pytest.raises(InputError, match="larger than the limit"):
        inputs.read_text(saved(gzip.compress(b" " * 1_000)))


def test_a_bundle_is_not_called_a_damaged_store(capsys):
    assert main(["lessons", "--knowledge-db-path", saved({"checks": []}, "bundle.json")])
    assert "damaged" not in capsys.readouterr().err


def test_a_closed_pipe_is_not_blamed_on_the_store():
    with (
        Store(Path("s.sqlite")) as store,
        pytest.raises(BrokenPipeError),
        store.database.transaction(),
    ):
        raise BrokenPipeError


def run_from_python(name):
    config = ksi.GenerationConfig(
        1, experiment_name=name, knowledge_db_path="s.sqlite", no_memory=True
    )
    task = ksi.TaskSpec("t", prompt="p", metadata={"answer_only": True, "answer": "x"})
    ksi.run(config, [task], llm=ScriptedModel(), evaluator="exact")


def test_a_run_from_python_is_resumed_from_python(capsys):
    run_from_python("ksi")

    assert main(["--resume", "--knowledge-db-path", "s.sqlite"]) == 2
    assert "resume=True" in capsys.readouterr().err


def test_a_name_outside_ascii_works_where_the_locale_is_ascii(monkeypatch):
    run_from_python("caf\u00e9")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii"))

    assert main(["status", "caf\udcc3\udca9", "--knowledge-db-path", "s.sqlite"]) == 0
    assert b"caf\\xe9" in sys.stdout.buffer.getvalue()


def test_an_mcp_package_that_is_too_old_says_what_to_install(monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "ksi.report.mcp_server", raising=False)
    monkeypatch.setitem(sys.modules, "mcp.server", type(sys)("mcp.server"))

    assert main(["mcp"]) == 2
    assert "pip install 'mcp>=" in capsys.readouterr().err
