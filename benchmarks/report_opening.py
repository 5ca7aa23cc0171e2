"""How long the report of 500 tasks and 10 generations takes to write and to open.

Run it with `python benchmarks/report_opening.py FOLDER`. It needs `chromium` on the PATH, and
calls no model. The store is filled with generated text, and kept in FOLDER for the next time.
"""

import random
import statistics
import sys
import time
from pathlib import Path

from performance.wordy import LESSON_CHARS, POST_CHARS, WordyRuntime, prose, wordy_tasks

from ksi import GenerationConfig
from ksi.cli import main as ksi_main
from ksi.memory.attempts import Attempt, Grade
from ksi.memory.records import Evidence, Lesson, Post
from ksi.memory.store import Store
from ksi.orchestrator.setup.stored_settings import args_of
from ksi.orchestrator.setup.tasks import describe_tasks, store_tasks
from ksi.tasks.selection import select_tasks
from ksi.workspace.trees import tree_of

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.browser import chromium

TASKS, GENERATIONS, TRANSCRIPT_CHARS, REPEATS = 500, 10, 30_000, 5
LARGEST_PAINT_MS = """new Promise(done => new PerformanceObserver(
    list => done(list.getEntries().at(-1).startTime)
).observe({type: "largest-contentful-paint", buffered: true}))"""


def build(path):
    """No task is dropped when solved, so all 5,000 attempts have a transcript of their own."""
    config, tasks = GenerationConfig(num_generations=GENERATIONS), wordy_tasks(TASKS)
    with Store(path) as store, store.database.transaction():
        experiment = store.create("large")
        experiment.set_settings({"args": args_of(config), "model": None})
        selection = select_tasks(tasks, config)
        store_tasks(experiment, describe_tasks(selection, config, store.database))
        for generation in range(1, GENERATIONS + 1):
            for task in tasks:
                add_attempt(experiment, generation, task)
                add_knowledge(experiment, generation, task)
            experiment.steps.put(f"generation/{generation}", True)


def add_attempt(experiment, generation, task):
    """Twenty tool calls, and a new file of 60 lines."""
    key = f"{task.id} {generation}"
    result = WordyRuntime(TRANSCRIPT_CHARS).run_task(generation=generation, task=task)
    text = prose(f"file {key}", 3_600)
    lines = "\n".join(text[start : start + 60] for start in range(0, len(text), 60))
    change = tree_of({"solution.txt": lines}, experiment.database)
    (score,) = random.Random(key).choices([0.0, 0.5, 1.0, None], [78, 12, 8, 2])
    grade = Grade(score, {"feedback": prose(f"feedback {key}", 500)})
    experiment.attempts.add_graded(generation, task.id, Attempt(result, change), grade, None)


def add_knowledge(experiment, generation, task):
    """Three posts and a lesson for each attempt, which was shown ten earlier lessons."""
    key, where = f"{task.id}-{generation}", {"generation": generation, "task_id": task.id}
    evidence = (Evidence(quote=prose(f"quote {key}", 300), **where),)
    for number, forum in enumerate(["task", "cross_task", "cross_task"]):
        content = {"claim": prose(f"{key}-{number}", POST_CHARS)}
        fields = {"forum": forum, "round": number, "content": content, "evidence": evidence}
        experiment.posts.add(Post(id=f"{key}-{number}", **fields, **where))
    lesson = Lesson(id=key, text=prose(key, LESSON_CHARS), evidence=evidence, generation=generation)
    experiment.lessons.commit(key, [lesson])
    earlier = [f"t{number}-{generation - 1}" for number in range(10) if generation > 1]
    experiment.lessons.mark_shown(generation, task.id, earlier)


def visit(browser, report):
    """For each step of a reader, its seconds, and the CPU seconds of the page's main thread."""
    page = browser.new_page()
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    page.set_default_timeout(300_000)

    def clocks():
        metrics = session.send("Performance.getMetrics")["metrics"]
        return time.perf_counter(), next(m["value"] for m in metrics if m["name"] == "TaskDuration")

    def until(selector, action):
        before = clocks()
        action()
        page.wait_for_selector(selector)
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        return [end - start for start, end in zip(before, clocks(), strict=True)]

    def go(route):
        return lambda: page.evaluate("route => { location.hash = route }", route)

    seconds = {
        "draw the overview": until(
            ".grid", lambda: page.goto(report.as_uri(), wait_until="commit")
        ),
        "then the rest of the grid and of the file": until(
            f".grid tbody tr:nth-child({TASKS})", page.wait_for_load_state
        ),
        "then the last attempt": until(".patch", go(f"/task/{TASKS - 1}")),
        "then the lessons": until("h1:text-is('Lessons')", go("/lessons")),
        "then search all transcripts": until("text=Nothing found.", go("/search/nowhere")),
    }
    page.close()
    return seconds


def painted_after(browser, report):
    """Seconds by the browser's own clock. Our questions to a page queue behind its loading."""
    with browser.new_page() as page:
        page.goto(report.as_uri(), timeout=300_000)
        return page.evaluate(LARGEST_PAINT_MS) / 1000


def main(folder):
    store, report = folder / "store.sqlite", folder / "report.html"
    if not store.exists():
        build(store)
    started = time.process_time()
    if ksi_main(["report", "--knowledge-db-path", str(store), "--output", str(report)]):
        sys.exit(1)
    print(f"write: {time.process_time() - started:.1f} s of CPU")
    print(f"store: {store.stat().st_size / 1e6:.0f} MB")
    print(f"report: {report.stat().st_size / 1e6:.0f} MB")
    with chromium() as browser:
        visits = [visit(browser, report) for _ in range(REPEATS)]
        painted = statistics.median(painted_after(browser, report) for _ in range(REPEATS))
    print(f"the overview is on the screen after {painted:.2f} s (median of {REPEATS})")
    for step in visits[0]:
        wall, cpu = map(statistics.median, zip(*(each[step] for each in visits), strict=True))
        print(f"{step}: {wall:.2f} s, {cpu:.2f} s of CPU (medians of {REPEATS})")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute())
