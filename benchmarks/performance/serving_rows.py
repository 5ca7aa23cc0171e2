"""What an application pays for its lessons on each request."""

import statistics
import tempfile
import time
from pathlib import Path

from measure import require, show
from wordy import LESSON_CHARS, prose

import ksi
from ksi.knowledge.formats.lesson_file import document

LESSONS = 2_000


def serving():
    """`select` among 2,000 lessons of a folder, each with three situations"""
    with tempfile.TemporaryDirectory() as folder:
        for n in range(LESSONS):
            situations = [prose(f"s{n} {each}", 120) for each in range(3)]
            fields = {"applies_when": prose(f"a{n}", 80), "situations": situations}
            Path(folder, f"{n}.md").write_text(document(fields, prose(f"l{n}", LESSON_CHARS)))
        started = time.process_time()
        knowledge = ksi.load_knowledge(folder)
        knowledge.select("the first use builds the index")
        show("reading and indexing, once", f"{time.process_time() - started:.1f} s of CPU")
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
