import base64
import gzip
import json
import re
from itertools import chain, repeat
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support import application_rig as rig
from support import loop_rig
from support.browser import CHROMIUM, chromium
from support.loop_rig import run_loop
from support.plugin_rig import register_bare_parts
from support.report_rig import FEEDBACK, HOSTILE, LESSON, SECRETS, Runtime, ksi_on, run_story
from support.served_loop import write_tasks

import ksi
from ksi.models import RuntimeResult
from ksi.tasks.loaders import load_tasks_for_source
from ksi.testing import ScriptedModel
from ksi.tokens import TokenUsage

expect.set_options(timeout=60_000)
PHONE = {"width": 360, "height": 700}


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("chromium is not on the PATH")
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """Fails the test on a console error, on a request, or if a model's text was run."""
    page, problems = browser.new_page(), []
    page.set_default_timeout(60_000)
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda it: it.is_navigation_request() or problems.append(it.url))
    yield page
    assert page.evaluate("window.hacked") is None
    page.close()
    assert problems == []


def write(store, *flags):
    assert ksi_on(store, "report", "-o", "report.html", *flags) == 0
    return Path("report.html").absolute()


def whole_content(report):
    html = report.read_text()
    chunks = re.findall(r"<template [^>]*>([^<]*)<", html)
    return html + "".join(gzip.decompress(base64.b64decode(each)).decode() for each in chunks)


def test_a_long_grid_is_whole_and_back_returns_to_the_place_in_a_list(page):
    names = [f"{number} {HOSTILE}" for number in range(60)]
    evaluator = loop_rig.Evaluator(lambda task, _: {"resolved": task.id.startswith("id-0")})
    run_loop(loop_rig.tasks_named(*names), evaluator=evaluator, num_generations=1, no_memory=True)
    page.goto(write(loop_rig.STORE).as_uri())
    expect(page.locator(".grid tbody th")).to_have_text([f"id-{name}" for name in names])
    expect(page.locator("h1 + p")).to_contain_text("memory off")
    expect(page.locator(".verdict")).to_contain_text("Memory was off")

    def leave_and_return(link):
        link.click()
        expect(page.locator(".attempt")).to_be_visible()
        page.go_back()
        expect(link).to_be_focused()
        expect(link).to_be_in_viewport()

    page.get_by_role("button", name="Never solved").click()
    leave_and_return(page.get_by_label(f"id-57 {HOSTILE}, generation 1"))
    expect(page.locator(".grid tbody tr")).to_have_count(59)

    page.fill("#search", "my answer")
    page.get_by_role("button", name="Show more").click()
    leave_and_return(page.get_by_role("link", name="id-57"))


def test_clicks_lead_from_the_grid_to_an_attempt_to_a_lesson_to_its_evidence(page, store):
    page.goto(write(store).as_uri())
    expect(page.locator(".chart")).to_have_count(2)
    expect(page.locator("main")).to_contain_text("count 2 unscored attempts")
    expect(page.locator(".costs")).to_contain_text("Cross-task forum")
    expect(page.get_by_label("crash-3, generation 1: unscored")).to_have_text("?")
    expect(page.get_by_label("link-1, generation 1: failed")).not_to_have_text("?")

    page.get_by_label("held-4, generation 2: solved").click()
    expect(page.locator(".steps")).to_contain_text(HOSTILE)
    expect(page.locator(".patch .added")).to_have_text(f"+{HOSTILE}")
    page.get_by_text(LESSON).click()
    expect(page.locator(".lesson > p")).to_have_text(LESSON)
    expect(page.locator("main")).to_contain_text("association, not cause")
    page.get_by_role("link", name="link-1, generation 1").click()
    expect(page.locator("h1")).to_have_text("link-1")
    expect(page.locator("mark")).to_have_text(FEEDBACK)
    expect(page.locator("img")).to_have_count(0)

    page.go_back()
    page.get_by_role("link", name="forum post").first.click()
    expect(page.locator(".thread")).to_contain_text(FEEDBACK)
    page.get_by_role("link", name="Forum", exact=True).click()
    page.get_by_role("button", name="Cross-task forum").click()
    expect(page.get_by_role("link", name="in reply").first).to_be_visible()


def test_search_finds_lessons_and_transcripts(page, store):
    page.goto(write(store).as_uri())

    page.fill("#search", "</script> frobnicate")
    expect(page.get_by_role("heading", name="Lessons (1)")).to_be_visible()
    page.fill("#search", "zebrafish")
    page.locator("a[href^='#/task']", has_text="half-2 · generation 1").filter(
        has_text="zebrafish"
    ).click()
    expect(page.locator(".notice")).to_contain_text("conftest.py")
    expect(page.locator(".output mark")).to_have_text("zebrafish")


def test_it_fits_a_phone_and_follows_or_overrides_the_dark_setting(page, store):
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    address = write(store).as_uri()
    for route, title in {
        "": "story",
        "task/1": "half-2",
        "lessons": "Lessons",
        "forum": "Forum",
    }.items():
        page.goto(f"{address}#/{route}")
        expect(page.locator("h1")).to_contain_text(title)
        assert page.evaluate("document.documentElement.scrollWidth") == 360

    expect(page.locator("body")).to_have_css("background-color", "rgb(19, 21, 23)")
    page.click("#theme")
    expect(page.locator("body")).to_have_css("background-color", "rgb(248, 248, 246)")


def test_a_comparison_brings_its_controls_and_verdicts(page, comparison_store, store):
    page.goto(write(comparison_store, "--control", store).as_uri())

    expect(page.locator(".legend").first.locator("> span")).to_have_text(
        ["knowledge (this run)", "retry", "story"]
    )
    expect(page.locator(".chart .series")).to_have_count(6)
    expect(page.locator(".verdict")).to_contain_text("cannot tell")
    expect(page.locator(".verdict")).to_contain_text("1 task, with 2 seeds")
    points = page.locator(".chart circle").evaluate_all("all => all.map(it => it.outerHTML)")
    places = [re.search(r'cx=".*?" cy=".*?"', each)[0] for each in points[:6]]
    assert len(set(places)) == 6


@pytest.mark.with_benchmarks
def test_arc_grids_are_drawn_without_the_answer(page):
    pair = {"input": [[1, 2]], "output": [[2, 1]]}
    puzzle = {"train": [pair], "test": [{"input": [[3, 4]], "output": [[4, 3]]}]}
    Path("mirror.json").write_text(json.dumps(puzzle))
    tasks = load_tasks_for_source(task_source="arc", tasks_path="mirror.json")
    runtime = loop_rig.Runtime(lambda task, generation, memory: "[[8, 8]]")
    run_loop(
        tasks, runtime=runtime, evaluator=ksi.build_evaluator("arc_session"), num_generations=1
    )

    assert "expected" in whole_content(write("store.sqlite", "--show-hidden"))
    report = write("store.sqlite")
    assert not re.search(r"\[\[4, ?3\]\]", whole_content(report))
    page.goto(f"{report.as_uri()}#/task/0")
    colours = """canvas => {
        const row = canvas.getContext("2d").getImageData(5, 5, canvas.width - 10, 1).data;
        return [row.slice(0, 4).join(), row.slice(-4).join()];
    }"""
    first, second = page.get_by_role("img").first.evaluate(colours)
    assert first != second
    first, second = page.get_by_role("img", name="Test 1, trial 1").evaluate(colours)
    assert first == second != "0,0,0,0"


def test_a_report_is_written_while_the_run_is_going(page, capsys):
    class Reporting(Runtime):
        def run_task(self, *, generation, task, **kwargs):
            if (generation, task.id) == (2, "held-4"):
                write("store.sqlite")
                assert ksi_on("store.sqlite", "lessons", "add", "Drink tea.") == 2
            return super().run_task(generation=generation, task=task, **kwargs)

    assert (2, "held-4") in run_story(Reporting(), max_concurrent_tasks=1).memories
    assert "is running" in capsys.readouterr().err

    page.goto(Path("report.html").absolute().as_uri())
    expect(page.locator("h1 .tag")).to_have_text("running")
    expect(page.locator("main")).to_contain_text("1 of 2 generations")
    expect(page.get_by_label("held-4, generation 1: failed")).to_be_visible()
    expect(page.get_by_label("held-4, generation 2")).to_have_count(0)
    expect(page.locator(".chart").first.locator("circle")).to_have_count(1)
    expect(page.locator(".verdict")).to_contain_text("not known")


def test_a_file_that_was_cut_short_says_so(page, store):
    report = write(store)
    report.write_bytes(report.read_bytes()[:-200])

    page.goto(report.as_uri())
    page.get_by_label("held-4, generation 2: solved").click()
    expect(page.locator(".notice")).to_contain_text("cut short")


def test_hidden_output_is_not_in_the_file_unless_asked_for(store):
    content = whole_content(write(store))
    assert FEEDBACK in content
    assert "SECRET" not in content

    content = whole_content(write(store, "--show-hidden"))
    assert [each for each in SECRETS if each not in content] == []


LAPTOP = {"width": 1280, "height": 800}
LONG_NAME = "<b>refunds</b> of orders that were paid for with a gift card and returned"
CELLS = "rows => rows.map(row => [...row.cells].map(it => it.textContent).join(' '))"
CUT_OFF = """cells => cells.filter(cell => {
    const own = cell.getBoundingClientRect(), card = cell.closest('.card').getBoundingClientRect();
    return own.width && (own.right > card.right || cell.scrollWidth > cell.clientWidth + 1);
}).map(cell => cell.textContent)"""


def assert_it_shows(page, printed, name):
    """The page has the terminal's verdict and rows, and cuts none off at either width."""
    lines = [line.split() for line in printed.splitlines()]
    expect(page.locator(".verdict p").first).to_have_text(printed.splitlines()[0])
    shown = page.locator(".verdict p").all_inner_texts()
    shown += page.locator(".verdicts tr, .contrast tr").evaluate_all(CELLS)
    assert len(shown) >= 10
    assert [each for each in shown if each.split() not in lines] == []
    for size in (LAPTOP, PHONE):
        page.set_viewport_size(size)
        expect(page.locator(".verdict .headline")).to_be_in_viewport(ratio=1)
        assert page.locator(".verdicts td, .contrast td").evaluate_all(CUT_OFF) == []
        assert page.evaluate("document.documentElement.scrollWidth") == size["width"]
        page.screenshot(path=f"{name}-{size['width']}.png", full_page=True)


def test_a_plain_report_says_what_the_result_of_improve_says(page):
    def app(example, lessons):
        return RuntimeResult(lessons or "?", token_usage=TokenUsage(200 + len(lessons)))

    def metric(example, output):
        if example["question"].endswith("case 99?"):
            raise ValueError("no such order")
        told, is_harmed = "swordfish" in output, example["kind"] == LONG_NAME
        return {"score": told != is_harmed, "words": len(output.split())}

    proposals = chain(["Be polite.", "Be brief.", "Be kind."], repeat(rig.LESSON))

    def learner(prompt):
        text = next(proposals)
        return (
            {"operations": [{"op": "add", "text": text}]}
            if prompt.schema
            else f"<lesson>{text}</lesson>"
        )

    opening = "Dear team, I write to you about the order that I placed with you some time last week"
    holdout = [
        {"question": f"{opening}, case {n}?", "kind": LONG_NAME if n < 12 else "usual"}
        for n in [*range(50), 99]
    ]
    given = {"input": "question", "model": ScriptedModel(learner), "progress": False}
    given |= {"improvement_strategy": "tested", "generations": 1, "max_concurrent_forum_tasks": 1}
    result = ksi.improve(app, metric, rig.TEST, holdout=holdout, by="kind", **given)
    page.goto(write(result.store).as_uri())

    assert f"better with the lessons, but worse where kind = {LONG_NAME}" in str(result)
    assert_it_shows(page, str(result), "improve")
    expect(page.locator(".plot")).to_have_count(2)
    page.get_by_text("Broken: 12 tasks").click()
    broken = page.locator("details[open] .list > div")
    assert len({each.partition("·")[2] for each in broken.all_inner_texts()}) == 12
    broken.last.get_by_role("link").click()
    expect(page.locator("h1 + p")).to_have_text(f"kind = {LONG_NAME}")
    expect(page.locator(".attempt")).to_contain_text("words ")
    page.go_back()
    page.get_by_label("generation 2: unscored").click()
    expect(page.locator(".attempt")).to_contain_text("use --show-hidden")

    page.get_by_role("link", name="Trials").click()
    expect(page.locator(".entry")).to_contain_text(f"{rig.LESSON}generation 1 · Kept")
    page.get_by_role("button", name="Refused").click()
    page.screenshot(path="trials.png")
    page.get_by_role("link", name="Be polite.").click()
    expect(page.locator("main")).to_contain_text("Refused: it gained nothing")
    page.screenshot(path="trial.png", full_page=True)
    page.get_by_label("with it: failed").first.click()
    expect(page.locator(".attempt")).to_contain_text("Be polite.")


def test_the_report_of_a_comparison_says_what_ksi_compare_says(page, comparison_store, capsys):
    assert ksi_on(comparison_store, "compare") == 0
    printed = capsys.readouterr().out
    page.goto(write(comparison_store).as_uri())

    assert_it_shows(page, printed, "compare")
    expect(page.locator(".one-run")).to_have_text("One run: the arm “knowledge”, seed 0")
    expect(page.locator(".one-run ~ .stats")).to_have_count(1)
    page.get_by_text("Fixed: 1 task").click()
    expect(page.locator("details[open]")).to_contain_text("solved in the arm “knowledge”, seed 0")


@pytest.mark.parametrize(
    ("query", "marks"),
    [('"linked at last"', ["linked at last"]), ("cafe", ["Café"]), ("退款", [r"\u9000\u6b3e"])],
)
def test_search_finds_phrases_accents_and_escapes(page, builder_store, query, marks):
    page.goto(write(builder_store).as_uri())
    page.fill("#search", query)
    page.locator("a.entry:has(mark)", has_text="generation 1").first.click()
    expect(page.locator(".attempt mark")).to_have_text(marks)


class Builder:
    """Runs one command twice, far apart, and then edits a file."""

    def run_task(self, *, workspace, **kwargs):
        def call(tool, printed, **arguments):
            call = {"tool_name": tool, "tool_input": arguments, "tool_output": printed}
            return {"type": "tool_call", **call}

        Path(workspace, "repo", "query.sql").write_text("SELECT 1;\n++ narwhal\n")
        steps = [
            {"type": "send_back", "text": "This is no step."},
            call("bash", json.dumps("退款") + " at the Café", command="make all"),
            *(call("bash", "a line\n" * 20, command=f"cat part{n}") for n in range(6)),
            call("bash", "waiting\n" * 40 + "linked at last", command="make all"),
            call("edit", "", path="query.sql", old="-- note", new="++ narwhal"),
            {"type": "user_message", "text": "Try harder."},
        ]
        return RuntimeResult("Nearly there.", steps, {"stop_reason": "max_steps"})


def citing_everything(prompt):
    if prompt.schema != "Distillation":
        return None
    numbers = sorted({int(each) for each in re.findall(r"^\[(\d+)\]", prompt.user, re.MULTILINE)})
    lesson = {"op": "add", "does_not_apply_when": "an okapi watches"}
    texts = {number: f"Lesson {'abcdefghijklmnopqrstuvwxyz'[number] * 9}." for number in numbers}
    return {"operations": [{**lesson, "text": it, "evidence": [n]} for n, it in texts.items()]}


@pytest.fixture(scope="module")
def builder_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builder")
    (folder / "repo").mkdir()
    (folder / "repo/query.sql").write_text("-- note\nSELECT 1;\n")
    prompt = "Build it.\n" + "Take care.\n" * 80 + "Mind the axolotl."
    task = ksi.TaskSpec("a-task-with-a-long-name", "", prompt, {"repo_path": str(folder / "repo")})
    run_loop(
        [task],
        runtime=Builder(),
        evaluator=loop_rig.Evaluator(lambda *_: {"native_score": 0.9996}),
        llm=ScriptedModel(citing_everything),
        num_generations=10,
        per_task_forum_rounds=0,
        cross_task_forum_rounds=0,
        knowledge_db_path=folder / "store.sqlite",
    )
    return folder / "store.sqlite"


def test_each_quotation_is_marked_where_it_came_from(page, builder_store):
    address = write(builder_store).as_uri()
    with loop_rig.stored(builder_store) as experiment:
        lessons = experiment.lessons.latest().values()
        cited = {each.origin: lesson.id for lesson in lessons for each in lesson.evidence[:1]}
    assert {"step 8", "step 9", "diff of query.sql"} <= cited.keys()

    for origin, lesson_id in cited.items():
        page.goto(f"{address}#/lesson/{lesson_id}")
        page.locator(".quote a").first.click()
        expect(page.locator("mark").first).to_be_attached()
        if origin.startswith("step"):
            expect(page.locator("li:has(mark) h3")).to_contain_text(f"{origin.title()} ·")
        if origin == "step 8":
            expect(page.locator("mark", has_text="linked at last")).to_be_in_viewport()
            with loop_rig.stored(builder_store) as experiment:
                quote = experiment.lessons.latest()[lesson_id].evidence[0].quote
            assert page.locator("mark", has_text="waiting").count() <= quote.count("waiting")


@pytest.mark.parametrize("word", ["okapi", "axolotl", "select"])
def test_a_word_that_search_finds_is_shown_and_marked(page, builder_store, word):
    page.goto(f"{write(builder_store).as_uri()}#/search/{word}")
    page.locator("a.entry:has(mark)").first.click()
    expect(page.locator("h1")).not_to_contain_text("Search")
    expect(page.locator("mark").first).to_be_in_viewport()


def test_an_attempt_is_told_truly_also_on_a_phone(page, builder_store):
    page.set_viewport_size(PHONE)
    page.goto(write(builder_store).as_uri())
    expect(page.locator(".notice")).to_have_text("Cut short: 10 attempts reached --max-steps.")
    last = page.get_by_label("generation 10: partly solved, score 0.9996; it reached --max-steps")
    last.scroll_into_view_if_needed()
    expect(page.locator(".grid tbody th")).to_be_in_viewport(ratio=1)

    last.click()
    expect(page.locator(".attempt")).to_contain_text("score 0.9996")
    expect(page.locator(".attempt")).to_contain_text("use --show-hidden")
    expect(page.locator(".patch .removed")).to_have_text("--- note")
    expect(page.locator(".patch .added")).to_have_text("+++ narwhal")
    expect(page.locator(".steps li").last).to_have_text("Step 10 · The agent was toldTry harder.")


def test_lessons_that_validation_turned_away_are_listed_with_the_reason(page):
    runtime = loop_rig.Runtime(lambda task, generation, memory: memory or "No idea.")
    evaluator = loop_rig.Evaluator(
        lambda task, output: {"resolved": task.id != "id-a" and rig.LESSON not in output}
    )
    tasks, validation = loop_rig.tasks_named(*"abcd"), ["id-b", "id-c", "id-d"]
    given = {"runtime": runtime, "evaluator": evaluator, "llm": rig.teacher()}
    run_loop(tasks, validation_task_ids=validation, num_generations=1, **given)

    page.goto(write(loop_rig.STORE).as_uri())
    expect(page.locator(".verdict")).to_contain_text("No lesson was kept: 1 candidate")
    expect(page.locator(".stats")).to_contain_text("1 change turned away")
    page.get_by_role("link", name="Read them").click()
    page.get_by_role("button", name="Turned away (1)").click()
    expect(page.locator(".entry")).to_contain_text(rig.LESSON)
    expect(page.locator(".entry")).to_contain_text("went from 1.00 to 0.00")

    page.locator(".entry").click()
    page.get_by_role("link", name="Refused: the validation").click()
    expect(page.get_by_label("id-b, without it: solved")).to_be_visible()
    page.get_by_label("id-b, with it: failed").click()
    expect(page.locator(".attempt")).to_contain_text(rig.LESSON)


def test_a_judge_is_named_beside_its_scores(page, store):
    with loop_rig.stored(store) as experiment:
        experiment.set_settings(experiment.settings | {"judged_by": "openai/a-judge"})
    page.goto(write(store).as_uri())
    expect(page.get_by_text("model-labelled: openai/a-judge")).to_be_in_viewport()
    page.get_by_label("held-4, generation 2: solved").click()
    expect(page.locator(".attempt")).to_contain_text("score 1 (model-labelled)")


def test_a_trial_shows_its_verdict_and_no_curves(page):
    runtime = loop_rig.Runtime(lambda task, generation, memory: memory)
    register_bare_parts(runtime, loop_rig.Evaluator(lambda _, said: {"resolved": "fish" in said}))
    Path("AGENTS.md").write_text(rig.LESSON)
    tasks = write_tasks({"task_id": n, "prompt": f"Riddle {n}."} for n in range(6))
    parts = ["--runtime", "bare", "--evaluator", "bare", "--seeds", "2"]
    assert ksi_on("store.sqlite", "trial", "AGENTS.md", *tasks, *parts) == 0

    page.goto(write("store.sqlite").as_uri())
    expect(page.locator("h1 + p")).to_contain_text("arm “with” of a trial")
    expect(page.locator(".verdict.helped")).to_contain_text("with is better")
    expect(page.locator(".verdicts")).to_contain_text("12/12 (100%)")
    expect(page.locator(".chart")).to_have_count(0)
