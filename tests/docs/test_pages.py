"""The samples of the extension guides run as written, and every link leads somewhere."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest
from support.model_server import ModelServer
from support.plugin_rig import ROOT
from support.served_loop import with_citing_forums

from ksi.cli import main

GUIDES = [
    "extending",
    "adding_a_benchmark",
    "adding_an_evaluator",
    "improvement_strategies",
    pytest.param("programmatic_api", marks=pytest.mark.with_benchmarks),
]
PAGES = sorted(
    [
        *ROOT.glob("*.md"),
        *(
            page
            for folder in ("benchmarks", "docs", "examples", "src", "tests")
            for page in (ROOT / folder).rglob("*.md")
        ),
    ]
)
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks_of(guide):
    return BLOCK.findall((ROOT / f"docs/{guide}.md").read_text(encoding="utf-8"))


def run_python(code, namespace):
    """A block that starts with a file's name is that file. The others form one program."""
    if named := re.match(r"# (\w+\.py)\n", code):
        Path(named[1]).write_text(code, encoding="utf-8")
    else:
        exec(code, namespace)


def run_command(line):
    match shlex.split(line):
        case ["ksi", *arguments]:
            assert main(arguments) == 0
        case ["pytest", file]:
            tests = [v for name, v in runpy.run_path(file).items() if name.startswith("test_")]
            assert tests
            for test in tests:
                test()
        case _:
            subprocess.run(line, shell=True, check=True)


@pytest.mark.parametrize("guide", GUIDES)
def test_the_samples_run(guide, monkeypatch, caplog, capsys):
    sys.path.append(str(Path.cwd()))
    with ModelServer(with_citing_forums(lambda asked: "Air scatters blue light.")) as server:
        for name, value in server.environment("anthropic").items():
            if name.startswith("ANTHROPIC"):
                monkeypatch.setenv(name, value)
        namespace = {}
        for language, code in blocks_of(guide):
            if language == "python":
                run_python(code, namespace)
            elif language == "sh":
                for line in code.replace("\\\n", "").splitlines():
                    run_command(line)
    assert server.rejected == []
    assert " failed" not in caplog.text + capsys.readouterr().err


def test_a_first_plugin_takes_fewer_than_20_lines():
    (_, plugin), (_, commands), *_ = blocks_of("extending")
    assert "--evaluator brief" in commands
    assert len((plugin + commands).splitlines()) < 20


def prose_of(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def marked(page):
    marks = [pytest.mark.with_benchmarks] if "src/ksi/benchmarks" in prose_of(page) else []
    return pytest.param(page, marks=marks, id=str(page.relative_to(ROOT)))


@pytest.mark.parametrize("page", [marked(page) for page in PAGES])
def test_every_link_inside_the_project_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page))):
        if not re.match(r"\w+:", link):
            path, _, anchor = unquote(link).partition("#")
            target = page.parent / path if path else page
            is_page = anchor and target.suffix == ".md"
            if not target.exists() or (is_page and anchor not in anchors_of(target)):
                broken.append(link)
    assert broken == []
