import csv
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st
from support import loop_rig
from support.loop_rig import Evaluator, run_loop, tasks_named
from support.report_rig import FEEDBACK, LESSON, ksi_on, run_story

import ksi
from ksi.workspace import trees
from ksi.workspace.git import patch_between
from ksi.workspace.scanning import snapshot
from ksi.workspace.writing import materialise

BEGIN, END = b"<!-- ksi:lessons:begin -->", b"<!-- ksi:lessons:end -->"


def export(store, *flags):
    assert ksi_on(store, "export", *flags) == 0


def add_lesson(store, *arguments):
    assert ksi_on(store, "lessons", "add", *arguments) == 0


def test_a_bundle_is_read_back_without_loss(store):
    details = ["--kind", "pitfalls", "--applies-when", "a", "--does-not-apply-when", "b"]
    add_lesson(store, "Größe {x}\n  second line", *details, "--confidence", "low")
    export(store, "--bundle", "first.json")

    off = {"num_generations": 1, "distill_enabled": False}
    memories = run_story(knowledge_db_path="next", seed_bundle_path="first.json", **off).memories
    export("next", "--bundle", "second.json")

    first, second = (json.loads(Path(name).read_text()) for name in ("first.json", "second.json"))
    assert first == second
    assert first["cross_task"]["pitfalls"][0]["text"] == "Größe {x}\n  second line"
    assert first["meta"]["version"] == ksi.load_knowledge(store).version
    assert LESSON in memories[1, "held-4"]
    assert "Try the other half." in memories[1, "half-2"]
    assert "Try the other half." not in memories[1, "held-4"]


def test_no_export_holds_hidden_output(store):
    formats = ("bundle", "skill", "agents-md", "csv", "solutions")
    export(store, *(f"--{name}=out/{name}" for name in formats))

    written = [path for path in Path("out").rglob("*") if path.is_file()]
    assert len(written) > len(formats)
    assert [path for path in written if "SECRET" in path.read_text()] == []


def test_a_skill_has_valid_front_matter(store):
    add_lesson(store, "As in link-1.\n---\nname: other", "--applies-when", 'a: "b" <c>\n--- #d')
    export(store, "--skill", "linker-lore")

    _, front, body = re.split(r"^---$", Path("linker-lore/SKILL.md").read_text(), flags=re.M)
    fields = yaml.safe_load(front)
    assert (fields["name"], set(fields)) == ("linker-lore", {"name", "description", "metadata"})
    assert "linking" in fields["description"]
    assert LESSON in body
    assert "As in link-1." in body
    assert not [each for each in [FEEDBACK, "Try the other half."] if each in body]


def test_a_lesson_cannot_make_an_agent_run_a_command_or_read_a_file(store):
    text = "Use !`touch a`, see @provider.env and ask me@example.org\n```!\ntouch b\n```"
    add_lesson(store, text)
    export(store, "--skill", "lore", "--agents-md", "AGENTS.md")

    assert "touch" not in Path("lore/SKILL.md").read_text()
    for path in ("lore/references/more-lessons.md", "AGENTS.md"):
        written = Path(path).read_text()
        assert "Use !`touch a`, see `@provider.env` and ask me@example.org" in written


def test_a_long_skill_keeps_the_rest_in_a_reference_file(store):
    texts = [f"Rule {number}: " + "word " * 500 + "end." for number in range(5)]
    for text in texts:
        add_lesson(store, text)
    export(store, "--skill", "lore")

    main, more = (Path("lore", n).read_text() for n in ("SKILL.md", "references/more-lessons.md"))
    assert [(main + more).count(text) for text in texts] == [1] * 5
    assert len(main) < 12_000
    assert "(references/more-lessons.md)" in main


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"", b""),
        (b"# Mine\n\n\n  trailing  ", b"\n\nno final newline"),
        ("\ufeff# Größe\r\nmixed\nendings\r\n".encode(), b"after\r\n\x0c\r"),
        (b"I mention `" + BEGIN + b"` in passing.\n", b""),
    ],
)
def test_agents_md_keeps_every_byte_of_the_users_text(store, before, after):
    path = Path("AGENTS.md")
    path.write_bytes(before)
    export(store, "--agents-md", path)
    assert path.read_bytes().startswith(before)
    path.write_bytes(first := path.read_bytes() + after)

    add_lesson(store, f"Drink tea.\n{END.decode()}\n# Not a heading")
    export(store, "--agents-md", path)
    second = path.read_bytes()
    export(store, "--agents-md", path)

    assert path.read_bytes() == second
    assert second.rpartition(BEGIN)[0] == first.rpartition(BEGIN)[0]
    assert second.partition(END)[2] == first.partition(END)[2]
    assert b"Drink tea." in second
    assert second.count(b"Pass --frobnicate") == 1


@pytest.mark.parametrize(
    ("flag", "target", "file", "content"),
    [
        ("--agents-md", "AGENTS.md", "AGENTS.md", BEGIN + b"\nmine, with no end"),
        ("--agents-md", "AGENTS.md", "AGENTS.md", END + b"\nmine\n" + BEGIN),
        ("--agents-md", "AGENTS.md", "AGENTS.md", "mine".encode("utf-16")),
        ("--skill", "mine", "mine/SKILL.md", b"---\nname: mine\n---\n"),
        ("--solutions", ".", "half-2/solution.patch", b"mine"),
        ("--solutions", ".", "solutions.json", b'{"mine": 1}'),
    ],
)
def test_a_file_of_the_users_is_never_overwritten(store, capsys, flag, target, file, content):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_bytes(content)

    assert ksi_on(store, "export", flag, target) == 2
    assert Path(file).parts[0] in capsys.readouterr().err
    assert Path(file).read_bytes() == content


def test_no_csv_cell_can_become_a_formula():
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "\uff1d1", 'a",=1\n=2', "plain"]
    tasks = [ksi.TaskSpec(f"={number}", prompt=f"p{number}") for number in range(len(texts))]
    runtime = loop_rig.Runtime(lambda task, generation, memory: texts[int(task.id[1:])])
    evaluator = Evaluator(lambda task, output: {"native_score": 0.5})
    config = {"experiment_name": "=x", "no_memory": True, "num_generations": 1}
    run_loop(tasks, runtime=runtime, evaluator=evaluator, **config)
    export("store.sqlite", "--csv", "attempts.csv")

    with Path("attempts.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["answer"].removeprefix("'") for row in rows] == [each.strip() for each in texts]
    assert {(row["experiment"], row["score"]) for row in rows} == {("'=x", "0.5")}
    assert all(re.match(r"$|[\w']", cell) for row in rows for cell in row.values())


def test_csv_tells_unscored_from_failed(store):
    export(store, "--csv", "attempts.csv")

    rows = csv.DictReader(Path("attempts.csv").read_text("utf-8-sig").splitlines())
    assert [(r["outcome"], r["score"], r["holdout"]) for r in rows if r["generation"] == "1"] == [
        ("failed", "0.0", "0"),
        ("partial", "0.5", "0"),
        ("unscored", "", "0"),
        ("failed", "0.0", "1"),
    ]


def git_apply(patch, folder):
    # No settings of the developer's, and no repository above the folder.
    env = {
        "PATH": os.environ["PATH"],
        "GIT_CEILING_DIRECTORIES": str(Path(folder).resolve().parent),
    }
    subprocess.run(
        ["git", "apply", "--whitespace=nowarn"], input=patch, cwd=folder, env=env, check=True
    )


def test_solutions_are_the_best_attempts_as_files_and_as_patches():
    class Editing:
        def run_task(self, *, generation, workspace, **kwargs):
            Path(workspace, "repo", "a.txt").write_text(f"one\ngeneration {generation}\n")
            Path(workspace, "repo", "gone.txt").unlink()
            return str(generation)

    start = {"a.txt": "one\ntwo\n", "gone.txt": "x", "same.txt": "y"}
    ids = ["plain", "../escape", "Twin", "twin", "solutions.json"]
    Path("tasks.json").write_text(
        json.dumps([{"task_id": each, "prompt": "p", "files": start} for each in ids])
    )
    tasks = ksi.tasks.loaders.load_tasks_for_source(task_source="custom", tasks_path="tasks.json")
    evaluator = Evaluator(lambda task, output: {"native_score": 0.8 if output == "2" else 0.2})
    run_loop(tasks, runtime=Editing(), evaluator=evaluator, no_memory=True, num_generations=3)
    export("store.sqlite", "--solutions", "out/best")
    export("store.sqlite", "--solutions", "out/best")

    index = json.loads(Path("out/best/solutions.json").read_text())
    assert [(each["task_id"], each["generation"]) for each in index] == [(i, 2) for i in ids]
    assert os.listdir("out") == ["best"]  # noqa: PTH208
    assert len({each["folder"].lower() for each in index}) == len(ids)
    Path("copy").mkdir()
    for name, text in start.items():
        Path("copy", name).write_text(text)
    git_apply(Path("out/best/plain/solution.patch").read_bytes(), "copy")
    for folder in (Path("copy"), *(Path("out/best", each["folder"], "files") for each in index)):
        found = {path.name: path.read_text() for path in folder.iterdir()}
        assert found == {"a.txt": "one\ngeneration 2\n", "same.txt": "y"}


class Blobs:
    def put(self, data):
        return data.hex()

    def get(self, digest):
        return bytes.fromhex(digest)


PIECES = [b"a\n", b"b\n", b"\r\n", b"\r", b"--- x\n", b"\\", b"\0", b"\xff", b"\x0c", b"\n"]
CONTENT = st.lists(st.sampled_from(PIECES), max_size=12).map(b"".join).map(bytes.hex)
ENTRY = st.builds(
    trees.Entry, st.sampled_from([trees.REGULAR, trees.EXECUTABLE]), CONTENT, st.none()
)
NAMES = st.sampled_from(["a", "d/e", "two words", 'q"\\\t', "größe", "line\nbreak"])
TREES = st.dictionaries(NAMES, ENTRY | st.just(trees.Entry(trees.LINK, b"target".hex())))


@given(TREES, TREES)
@example({"a": trees.Entry(trees.REGULAR, "61")}, {"a/b": trees.Entry(trees.REGULAR, "62")})
@example({"a/b": trees.Entry(trees.REGULAR, "61")}, {"a": trees.Entry(trees.REGULAR, "62")})
def test_git_turns_any_tree_into_any_other_with_our_patch(before, after):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "repo")
        materialise(before, folder, Blobs())
        if patch := patch_between(before, after, Blobs()):
            git_apply(patch, folder)
        found = trees.files_of(snapshot(folder, Blobs()))
        assert {path: entry._replace(mtime_ns=None) for path, entry in found.items()} == after


def test_a_submission_comes_from_the_task_source():
    def submission(attempts):
        return {task.id: trace.model_output for task, trace in attempts}

    ksi.register_task_source(ksi.TaskSourceSpec("submitting", submission=submission))
    tasks = tasks_named("a")
    tasks[0].metadata["task_source"] = "submitting"
    runtime = loop_rig.Runtime(lambda task, generation, memory: f"0.{9 - generation}")
    evaluator = Evaluator(lambda task, output: {"native_score": float(output)})
    run_loop(tasks, runtime=runtime, evaluator=evaluator, no_memory=True)
    export("store.sqlite", "--submission", "submission.json")

    assert json.loads(Path("submission.json").read_text()) == {"id-a": "0.8"}
