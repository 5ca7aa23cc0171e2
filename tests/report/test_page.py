import base64
import gzip
import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support import application_rig as rig
from support import loop_rig
from support.browser import CHROMIUM, chromium
from support.loop_rig import run_loop
from support.report_rig import FEEDBACK, HOSTILE, LESSON, SECRETS, Runtime, ksi_on, run_story

import ksi
from ksi.tasks.loaders import load_tasks_for_source

expect.set_options(timeout=60_000)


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


def test_a_long_grid_is_drawn_whole_and_in_order(page):
    names = [f"{number} {HOSTILE}" for number in range(60)]
    run_loop(loop_rig.tasks_named(*names), num_generations=1, strategy="raw_attempts")
    page.goto(write(loop_rig.STORE).as_uri())
    expect(page.locator(".grid tbody th")).to_have_text([f"id-{name}" for name in names])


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
    page.get_by_role("link", name="half-2 · generation 1").click()
    expect(page.locator(".notice")).to_contain_text("conftest.py")
    expect(page.locator(".output mark")).to_have_text("zebrafish")


def test_it_fits_a_phone_and_follows_or_overrides_the_dark_setting(page, store):
    page.set_viewport_size({"width": 360, "height": 700})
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
    expect(page.locator(".verdicts")).to_contain_text("cannot tell")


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


def test_it_says_what_the_lessons_changed_slice_by_slice(page):
    holdout = [{**each, "kind": "<b>usual</b>"} for each in rig.TEST]
    given = {"input": "question", "model": rig.teacher(), "generations": 1, "progress": False}
    result = ksi.improve(rig.app, rig.metric, rig.TRAIN, holdout=holdout, **given)
    page.goto(write(result.store, "--by", "kind").as_uri())

    expect(page.locator(".contrast")).to_contain_text("On 12 hold-outs: better with the lessons.")
    expect(page.locator(".contrast td").nth(14)).to_have_text("kind = <b>usual</b>")
    expect(page.locator(".stats")).to_contain_text("12 of 12, from 0 in generation 1")
