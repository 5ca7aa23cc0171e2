"""Lessons as a folder that runs and people both change."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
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
        improvement_strategy="direct",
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


def test_a_saved_folder_serves_what_the_run_measured_under_the_same_version():
    learned = learn(*ADDED).lessons
    learned.save(FOLDER)
    before = ksi.load_knowledge(FOLDER).select("Is it a swordfish?")

    assert len(list(FOLDER.glob("*.md"))) == 3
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


@pytest.mark.parametrize("text", ["3.10", "12:30", "no", "channel #ops", "a: b", "*.py", "007"])
def test_a_condition_stays_the_text_that_was_written(text):
    write("a.md", f"---\napplies_when: {text}\nalways: true # for now\n---\nHi.")
    ksi.load_knowledge(FOLDER).save("copy")
    (copy,) = Path("copy").glob("*.md")
    assert yaml.safe_load(copy.read_text().split("---")[1])["applies_when"] == text
    copy.write_text(copy.read_text() + "Ho.")
    assert [each.applies_when for each in ksi.load_knowledge("copy").lessons] == [text]


def test_an_example_of_a_conflict_a_backup_and_formatting_change_nothing():
    example = "Never commit:\n\n```\n<<<<<<< HEAD\na\n=======\nb\n>>>>>>> x\n```"
    learn({"op": "add", "text": example}, {"op": "add", "text": "Edit __init__.py."}).lessons.save(
        FOLDER
    )
    version, first, second = (
        ksi.load_knowledge(FOLDER).version,
        file_with("HEAD"),
        file_with("init"),
    )
    write(f"{first.stem} copy.md", first.read_text())
    first.write_text(first.read_text() + "\n")
    second.write_text(second.read_text().replace("__init__", "**init**"))
    assert (ksi.load_knowledge(FOLDER).version, len(texts())) == (version, 2)


def test_deleted_files_are_named_and_force_writes_them_again(caplog):
    learned = learn(*ADDED).lessons
    learned.save(FOLDER)
    for path in FOLDER.glob("*.md"):
        path.unlink()
    learned.save(FOLDER)
    assert "lacks 3 lessons that somebody deleted" in caplog.text
    learned.save(FOLDER, force=True)
    assert ksi.load_knowledge(FOLDER).version == learned.version


def two_sets():
    for name in "ab":
        lessons = [f"Rule {name}{number}." for number in range(5)]
        Path(f"{name}.json").write_text(json.dumps({"cross_task": {"checks": lessons}}))
    return ksi.load_knowledge("a.json"), ksi.load_knowledge("b.json")


@pytest.mark.parametrize("steps", range(8))
def test_a_save_that_is_killed_leaves_the_old_set_or_the_new(monkeypatch, steps):
    old, new = two_sets()
    old.save(FOLDER)
    allowed, replace = iter(range(steps)), os.replace

    def dying(*paths):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        replace(*paths)

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(os, "replace", dying)
        new.save(FOLDER, force=True)
    assert ksi.load_knowledge(FOLDER).version == (new if steps else old).version
    old.save(FOLDER, force=True)
    assert (ksi.load_knowledge(FOLDER).version, len(list(FOLDER.glob("*.md")))) == (old.version, 5)


def test_a_reader_gets_a_whole_set_while_two_threads_save():
    sets, seen = two_sets(), set()
    sets[0].save(FOLDER)
    with ThreadPoolExecutor(2) as pool:
        saves = [pool.submit(each.save, FOLDER, force=True) for each in sets * 15]
        while not all(each.done() for each in saves):
            seen.add(ksi.load_knowledge(FOLDER).version)
    assert [each.exception() for each in saves] == [None] * 30
    assert seen | {ksi.load_knowledge(FOLDER).version} <= {each.version for each in sets}


def test_a_folder_of_the_first_format_is_read_and_loses_its_tasks_texts_when_saved():
    write(".ksi/settings.yaml", "---\ngenerator: ksi\ncontext_tokens: 2048\n---\n")
    for number, (text, said) in enumerate(
        {"Theft.": "My wallet is gone", "PIN.": "I forgot"}.items()
    ):
        write(f"{number}.md", f"---\nid: L000000000{number}\nsituations:\n- {said}\n---\n{text}\n")
        write(f".ksi/written/L000000000{number}", f"---\ngenerator: ksi\n---\n{text}\n")
    before = ksi.load_knowledge(FOLDER)
    before.save(FOLDER)

    assert before.select("a wallet") == ksi.load_knowledge(FOLDER).select("a wallet")
    assert before.for_task("a wallet") == "Theft."
    assert not [path for path, content in contents().items() if b"wallet" in content]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("---\npined: true\n---\nHi.", "did you mean 'pinned'"),
        ("---\nalways: sometimes\n---\nHi.", "always: Input should be a valid boolean"),
        ("---\napplies_when: [a] b\n---\nHi.", "Put quotes around it"),
        ("---\nalways: true\nHi.", "no closing line"),
        ("---\nsituations: [&a [1], *a]\n---\nHi.", "must be text"),
        ("<<<<<<< HEAD\nHi.\n=======\nHo.\n>>>>>>> other\n", "merge conflict"),
    ],
)
def test_a_faulty_file_is_named(text, problem):
    write("bad.md", text)
    with pytest.raises(InputError, match=rf"bad\.md.*{problem}"):
        ksi.load_knowledge(FOLDER)
