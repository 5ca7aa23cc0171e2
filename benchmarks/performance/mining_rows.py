"""What `ksi mine` costs besides the test runs that it needs, under bubblewrap."""

import tempfile
from pathlib import Path

from measure import KSI, require, show, timed
from repository_rows import checkout
from support.checkouts import commit

FILES, COMMITS, DEPENDENCY_SETS, RUNS_FOR_A_COMMIT = 200, 10, 2, 4
FUNCTIONS = 20
FUNCTION = "def one():\n    value_{0}_of_one = 1\n    return value_{0}_of_one\n"
TEST = """\
import time, unittest, app
class Test(unittest.TestCase):
    def test(self):
        while time.process_time() < 1:
            sum(range(10_000))
        self.assertEqual(app.VERSION, {})
"""


def mining():
    """10 commits of 200 files with 2 sets of dependencies, whose tests take 1 s; one worker"""
    with checkout(FILES) as repository, tempfile.TemporaryDirectory() as work:
        for number in range(COMMITS):
            if number % (COMMITS // DEPENDENCY_SETS) == 0:
                commit(repository, {"requirements.txt": f"# set {number}"})
            files = {"app.py": f"VERSION = {number}", "test_app.py": TEST.format(number)}
            commit(repository, files, f"Version {number}")
        compare(repository, work, COMMITS, COMMITS * RUNS_FOR_A_COMMIT, DEPENDENCY_SETS)


def mining_at_head():
    """20 tested functions in 200 files, whose tests take 1 s; one worker"""
    with checkout(FILES) as repository, tempfile.TemporaryDirectory() as work:
        files = {f"part{n}.py": FUNCTION.format(n) for n in range(FUNCTIONS)}
        imports = "".join(f"import part{n}\n" for n in range(FUNCTIONS))
        total = " + ".join(f"part{n}.one()" for n in range(FUNCTIONS))
        files |= {"app.py": imports, "requirements.txt": ""}
        files["test_app.py"] = TEST.format(FUNCTIONS).replace(
            "app.VERSION", total.replace("part", "app.part")
        )
        commit(repository, files)
        # Two runs without each body, and two of today's code, which serve all of them.
        compare(repository, work, FUNCTIONS, 2 * FUNCTIONS + 2, 1, "--at-head")


def compare(repository, work, expected_tasks, runs, dependency_sets, *more_flags):
    flags = ["--test-command=python -m unittest", "--setup=cat requirements.txt", *more_flags]
    flags += ["--sandbox=bubblewrap", "--max-concurrent-tasks=1", f"--max-tasks={expected_tasks}"]
    mined = timed([*KSI, "mine", repository, *flags], work, {"XDG_CACHE_HOME": work})
    tasks = Path(work, "tasks.jsonl").read_text().splitlines()
    require(len(tasks) == expected_tasks, mined.output)
    loop = f'for each in $(seq {runs}); do "$0" -B -m unittest || exit; done'
    bare = timed(["sh", "-c", loop, KSI[0]], repository)
    show("ksi mine", f"{mined.seconds:.1f} s, {mined.seconds / bare.seconds:.2f} of its test runs")
    show(f"{runs} test runs alone", f"{bare.seconds:.1f} s")
    show("the same ratio of CPU time", f"{mined.cpu_seconds / bare.cpu_seconds:.2f}")
    show("setups", f"{mined.output.count('running the setup')}, for {dependency_sets} sets")
