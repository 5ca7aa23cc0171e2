"""What attempts cost on large repositories, under bubblewrap."""

import os
import random
import sqlite3
import statistics
import tempfile
import threading
from contextlib import closing, contextmanager
from pathlib import Path

from measure import KSI, WORKERS, require, served, show, timed
from support.checkouts import git
from support.model_server import Call
from support.served_loop import results, write_tasks

FILE_BYTES = 4096
CHANGED = "d0/f0.txt"
COMMITS, FILES_AT_EACH_COMMIT = 40, 2_000
FLAGS = ["--no-memory", "--generations=1", "--sandbox=bubblewrap", "--skip-task-check"]


def agent(asked):
    return "Done." if asked.step else Call("bash", {"command": f"echo changed >> {CHANGED}"})


def write_file(folder, number, version=0):
    path = folder / f"d{number // 100}/f{number}.txt"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(random.Random(f"{number} {version}").randbytes(FILE_BYTES // 2).hex())


def commit_all(folder):
    git(folder, "-c", "core.compression=0", "-c", "core.bigFileThreshold=0", "add", "--all")
    git(folder, "-c", "gc.auto=0", "commit", "--quiet", "--message", "More files")
    return git(folder, "rev-parse", "HEAD")


@contextmanager
def checkout(files):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number in range(files):
            write_file(folder, number)
        git(folder, "init", "--quiet")
        commit_all(folder)
        yield folder


def run(origins, env=None, inspect=lambda folder: None):
    """One attempt with its grading for each origin, which holds a task's keys."""
    common = {"prompt": "Change a file.", "eval": {"command": f"grep -q changed {CHANGED}"}}
    tasks = [{"task_id": number, **common, **each} for number, each in enumerate(origins)]
    with served(agent) as (server, folder):
        flags = [*write_tasks(tasks, folder / "tasks.jsonl"), *server.flags(), *FLAGS]
        flags += ["--knowledge-db-path=store.sqlite", "--output-json=results.json"]
        cost = timed([*KSI, *flags], folder, env)
        scores = [each["native_score"] for each in results(folder / "results.json")["traces"]]
        require(scores == [1.0] * len(tasks), cost.output)
        inspect(folder)
    return cost


def plain_copy(folder):
    """Without `.git`, so the checkout's history does not count in KSI's favour."""
    with tempfile.TemporaryDirectory() as target:
        script = 'mkdir "$1/copy" && cp -a "$0"/d* "$1/copy" && rm -rf "$1/copy"'
        return timed(["sh", "-c", script, folder, target]).cpu_seconds


def repository():
    """the CPU of one more attempt with its grading; KSI_FILES chooses the numbers of files"""
    costs = []
    for files in map(int, os.environ.get("KSI_FILES", "20000,200000").split(",")):
        more = max(2, 160_000 // files)
        with checkout(files) as folder:
            origin = {"workspace_dir": str(folder)}
            copies = [plain_copy(folder)]
            one = run([origin])
            copies.append(plain_copy(folder))
            several = run([origin] * (1 + more))
            copies.append(plain_copy(folder))
        each, copy = (several.cpu_seconds - one.cpu_seconds) / more, statistics.median(copies)
        costs.append(each)
        show(f"{files:,} files", f"{each:.1f} s, {each / copy:.2f} of cp -a and rm -rf")
        show("  a run of one task", f"{one.cpu_seconds:.0f} s, {one.megabytes:.0f} MB")
        show(f"  a run of {1 + more}", f"{several.cpu_seconds:.0f} s, {several.megabytes:.0f} MB")
    show("largest to smallest", f"{costs[-1] / costs[0]:.1f}")


@contextmanager
def most_copies_in(folder):
    """Samples how many copies of the repository lie in a temporary folder at once."""
    counts, done = [0], threading.Event()

    def sample():
        while not done.wait(0.1):
            places = (each / inner for each in folder.iterdir() for inner in ("", "workspace/repo"))
            counts.append(sum((each / "d0").exists() for each in places))

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield lambda: max(counts)
    finally:
        done.set()


def commits():
    """40 tasks at 40 commits of 2,000 files, 25 workers; then each of those commits twice more"""
    distinct = FILES_AT_EACH_COMMIT - 1 + 2 * COMMITS  # One file differs, and is then changed.

    def count_blobs(folder):
        with closing(sqlite3.connect(folder / "store.sqlite")) as store:
            sql = "SELECT count(*) FROM blobs WHERE length(data) BETWEEN 2000 AND ?"
            ((stored,),) = store.execute(sql, [FILE_BYTES])
        megabytes = (folder / "store.sqlite").stat().st_size / 2**20
        show("  files in the store", f"{stored:,} of {distinct:,} distinct, {megabytes:.0f} MB")

    with checkout(FILES_AT_EACH_COMMIT) as folder:
        origins = []
        for version in range(1, COMMITS + 1):
            write_file(folder, 0, version)
            origins.append({"workspace_dir": str(folder), "commit": commit_all(folder)})
        for times in (1, 3):
            show(f"{times * COMMITS} tasks", "")
            with (
                tempfile.TemporaryDirectory() as temporary,
                most_copies_in(Path(temporary)) as most,
            ):
                run(origins * times, {"TMPDIR": temporary}, count_blobs)
                require(not os.listdir(temporary), "temporary folders were left")  # noqa: PTH208
            show("  copies on disk at once", f"{most()}, {most() / WORKERS:.1f} for each worker")
