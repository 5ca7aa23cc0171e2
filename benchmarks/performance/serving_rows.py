"""What an application pays for its lessons on each request."""

import csv
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

from loop_rows import failing_tasks
from measure import KSI, require, served, show, timed
from wordy import LESSON_CHARS, prose

import ksi
from ksi.knowledge.formats.lesson_file import document
from ksi.knowledge.lesson_set import LessonSet, Retrieval
from ksi.knowledge.selector import Selector
from ksi.memory.records import Lesson

LESSONS = 2_000


def serving():
    """`select` among 2,000 lessons of a folder, each with three situations"""
    with tempfile.TemporaryDirectory() as root:
        write_lessons(Path(root), LESSONS)
        knowledge = with_cpu_shown("reading and indexing, once", loaded, root)
    for chars in (100, 2_000):
        times = []
        for n in range(200):
            question = prose(f"q{n}", chars)
            started = time.process_time()
            require(len(knowledge.select(question).ids) >= 20, "little was chosen")
            times.append(1000 * (time.process_time() - started))
        median, usual = statistics.median(times), statistics.quantiles(times, n=20)[-1]
        show(
            f"a text of {chars:,} characters", f"median {median:.1f} ms of CPU, 95% {usual:.1f} ms"
        )


def folder():
    """loading and saving a folder of 10,000 lessons, each with three situations"""
    with tempfile.TemporaryDirectory() as root:
        by_hand, saved = Path(root, "by-hand"), Path(root, "saved")
        write_lessons(by_hand, 10_000)
        knowledge = with_cpu_shown("loading files written by hand", loaded, by_hand)
        with_cpu_shown("saving", knowledge.save, saved)
        again = with_cpu_shown("loading the saved folder", loaded, saved)
    require((len(again.lessons), again.version) == (10_000, knowledge.version), "lessons were lost")


def shared_cache():
    """25 attempts with 25 lessons that fit, one at a time, through Anthropic's cache markers"""
    with served(lambda asked: "Done.") as (server, root):
        write_lessons(root / "lessons", 25)
        flags = [*failing_tasks(root, 25), "--seed-bundle-path", "lessons", "--generations", "1"]
        flags += ["--improvement-strategy", "direct", "--no-distill-enabled"]
        flags += ["--max-concurrent-tasks", "1"]
        timed([*KSI, *flags], root, server.environment("anthropic"))
        text = ksi.load_knowledge(root / "lessons").for_task("any")
        first, *later = server.billed
    require(text.count("\n- ") == 25 and len(later) == 24, "not every lesson or task was served")
    show("the first request", f"{first.cache_creation_input_tokens:,} tokens written")
    show("each later request", f"at least {min(e.cache_read_input_tokens for e in later):,} read")
    show("the lessons", f"{len(text):,} characters")


def retrieval():
    """Banking77, a lesson for each class, 500 tokens (its folder: KSI_BANKING77)"""
    if "KSI_BANKING77" not in os.environ:
        show("not measured", "KSI_BANKING77 is not set")
        return
    train, test = (_messages(name) for name in ("train.csv", "test.csv"))
    draw, labels = random.Random(0), sorted({label for _, label in train})
    for examples in (2, 8):
        lessons = [
            Lesson(
                id=label,
                text=f"The right answer is: {label}",
                situations=draw.sample([text for text, each in train if each == label], examples),
            )
            for label in labels
        ]
        selector = Selector(LessonSet(lessons, retrieval=Retrieval(memory_tokens=500)))
        found = statistics.fmean(label in selector.select(text).ids for text, label in test)
        show(f"{examples} messages behind a lesson", f"{found:.0%} are served their lesson")


def _messages(name):
    with Path(os.environ["KSI_BANKING77"], name).open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))[1:]


def write_lessons(folder, count):
    folder.mkdir(exist_ok=True)
    for n in range(count):
        situations = [prose(f"s{n} {each}", 120).strip() for each in range(3)]
        fields = {"applies_when": prose(f"a{n}", 80).strip(), "situations": situations}
        (folder / f"{n}.md").write_text(document(fields, prose(f"l{n}", LESSON_CHARS)))


def loaded(folder):
    knowledge = ksi.load_knowledge(folder)
    knowledge.select("the first use builds the index")
    return knowledge


def with_cpu_shown(label, work, *arguments):
    started = time.process_time()
    result = work(*arguments)
    show(label, f"{time.process_time() - started:.1f} s of CPU")
    return result
