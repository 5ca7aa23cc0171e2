"""Lessons as a folder that runs and people both change."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.application_rig import LESSON, TEST, TRAIN, app, metric, teacher

import ksi
from ksi.cli import main
from ksi.errors import InputError
from ksi.memory.store import open_experiment

FOLDER = Path("lessons")
ADDED = [{"op": "add", "text": text} for text in (LESSON, "Be brief.", "Never rhyme.")]


def learn(*operations, seeded=False, **given):
    """A run in which every attempt fails, so that each gives the distiller something to read."""
    return ksi.improve(
        app,
        lambda example, output: (False, LESSON),
        TRAIN,
        holdout=TEST[:1],
        input="question",
        model=teacher(*operations),
        generations=1,
        seed_bundle_path=FOLDER if seeded else None,
        progress=False,
        **given,
    )


def write(name, text):
    (FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
    (FOLDER / name).write_text(text, newline="")


def file_with(words):
    (path,) = [each for each in FOLDER.rglob("*.md") if words in each.read_text()]
    return path


def texts():
    return sorted(each.text for each in ksi.load_knowledge(FOLDER).lessons)


def contents():
    return {each: each.read_bytes() for each in FOLDER.rglob("*") if each.is_file()}


@pytest.mark.parametrize(("context_tokens", "files"), [(None, 3), (4096, 1)])
def test_a_saved_folder_serves_what_the_run_measured_under_the_same_version(context_tokens, files):
    learned = learn(*ADDED, context_tokens=context_tokens).lessons
    learned.save(FOLDER)
    before = ksi.load_knowledge(FOLDER).select("Is it a swordfish?")

    assert len(list(FOLDER.glob("*.md"))) == files
    assert before == learned.select("Is it a swordfish?")
    with open_experiment() as experiment:
        *_, measured = experiment.attempts.traces()
    assert measured.model_output == ksi.load_knowledge(FOLDER).for_task(TEST[0]["question"])
    assert any(each in file_with(LESSON).read_text() for each in before.ids)
    assert "Riddle" not in before.text

    file_with(LESSON).write_text(file_with(LESSON).read_text().replace("Say", "Shout"))
    after = ksi.load_knowledge(FOLDER).select("Is it a swordfish?")
    assert (set(after.ids), after.version != before.version) == (set(before.ids), True)


def test_edits_additions_and_deletions_outlast_the_next_run_and_the_same_export(caplog):
    first = learn(*ADDED)
    first.lessons.save(FOLDER)
    file_with("Never rhyme").unlink()
    file_with("brief").write_text(file_with("brief").read_text().replace("brief.", "terse."))
    write("mine.md", "Bow first.\n")
    edited = contents()

    assert main(["export", "--lessons", str(FOLDER)]) == 0
    assert contents() == edited
    assert "also holds 1 lesson that this run did not use" in caplog.text
    second = learn(
        {"op": "add", "text": "never rhyme"}, {"op": "add", "text": "Smile."}, seeded=True
    )
    second.lessons.save(FOLDER)

    assert texts() == ["Be terse.", "Bow first.", LESSON, "Smile."]
    assert texts() == sorted(each.text for each in second.lessons.lessons if not each.task_id)
    lessons = {path: text for path, text in edited.items() if path.suffix == ".md"}
    assert lessons.items() <= contents().items()


@pytest.mark.parametrize(
    ("front_matter", "operation", "left"),
    [
        ("owner: Ana", "revise", ["Say pike."]),
        ("owner: Ana", "retire", []),
        ("pinned: true", "retire", ["Say trout."]),
    ],
)
def test_a_run_revises_or_retires_an_imported_lesson_unless_pinned(front_matter, operation, left):
    write("fish.md", f"---\n{front_matter}\n---\nSay trout.\n")
    learn({"op": operation, "lessons": [1], "text": "Say pike."}, seeded=True).lessons.save(FOLDER)

    assert texts() == left
    assert [front_matter in each.read_text() for each in FOLDER.glob("*.md")] == [True] * len(left)


def test_the_lessons_of_an_unrelated_run_are_neither_mixed_in_nor_lost_unasked():
    learn(*ADDED).lessons.save(FOLDER)
    write("mine.md", "Bow first.\n")
    before, other = contents(), learn({"op": "add", "text": "Smile."}).lessons

    with pytest.raises(InputError, match="3 lessons of another run"):
        other.save(FOLDER)
    assert contents() == before
    other.save(FOLDER, force=True)
    assert texts() == ["Bow first.", "Smile."]


def test_a_folder_is_measured_with_no_model():
    write("fish.md", LESSON)
    given = {"holdout": TEST, "input": "question", "generations": 1, "progress": False}
    result = ksi.improve(
        app, metric, TRAIN, seed_bundle_path=FOLDER, distill_enabled=False, **given
    )
    assert result.after == 1


def test_two_branches_merge():
    def git(*arguments):
        author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *author, "-C", FOLDER, *arguments], check=True, capture_output=True)

    def commit(*operations):
        learn(*operations, seeded=True).lessons.save(FOLDER)
        git("add", "-A")
        git("commit", "-m", "Learn")

    FOLDER.mkdir()
    git("init", "-b", "main")
    commit(*ADDED)
    git("checkout", "-b", "other")
    file_with("Never rhyme").unlink()
    commit({"op": "add", "text": "Smile."})
    git("checkout", "main")
    commit({"op": "add", "text": "Wave."})
    git("merge", "other")

    assert texts() == ["Be brief.", LESSON, "Smile.", "Wave."]


def test_a_lesson_marked_always_is_served_for_every_task_and_no_sdk_is_imported():
    for number in range(60):
        write(f"sales/{number}.md", f"Orders of shop {number} are in the table orders_{number}.")
    write(
        "Rule.MD", "\ufeff---\r\nAlways: yes\r\nApplies when: [any, all]\r\n---\r\nNever DROP.\r\n"
    )
    write("README.md", "These are our lessons.")
    program = (
        "import sys, ksi\n"
        "print(ksi.load_knowledge('lessons', memory_tokens=100).for_task('Orders of shop 7?'))\n"
        "assert not {'openai', 'anthropic', 'numpy'} & set(sys.modules)"
    )
    served = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout

    assert served.index(b"Never DROP.") < served.index(b"orders_7")
    assert len(texts()) == 61


def test_a_copied_file_is_a_lesson_of_its_own():
    learn().lessons.save(FOLDER)
    original = file_with(LESSON)
    write("a copy.md", original.read_text().replace(LESSON, "Wave."))
    ids = {each.text: each.id for each in ksi.load_knowledge(FOLDER).lessons}

    assert ids[LESSON] in original.read_text()
    assert ids[LESSON] != ids["Wave."]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("---\npined: true\n---\nHi.", "did you mean 'pinned'"),
        ("---\nalways: sometimes\n---\nHi.", "always: Input should be a valid boolean"),
        ("---\napplies_when: a: b\n---\nHi.", "Put quotes around text with a colon"),
        ("---\nalways: true\nHi.", "no closing line"),
        ("---\nid: &a [1]\nsituations: [*a, *a]\n---\nHi.", "must be text"),
        ("<<<<<<< HEAD\nHi.\n=======\nHo.\n>>>>>>> other\n", "merge conflict"),
    ],
)
def test_a_faulty_file_is_named(text, problem):
    write("bad.md", text)
    with pytest.raises(InputError, match=rf"bad\.md.*{problem}"):
        ksi.load_knowledge(FOLDER)
