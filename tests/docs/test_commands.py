"""The commands that the docs give: those on the user's own tasks run, and all others parse."""

import re
import shlex
from functools import cache
from pathlib import Path

import pytest
from support.checkouts import commit
from support.installed_job import MENDED, agent
from support.model_server import ModelServer
from support.plugin_rig import ROOT
from support.sandboxes import needs_bubblewrap
from support.served_loop import with_citing_forums

from ksi.cli import main
from ksi.cli.commands import parser_of

PAGES = sorted([ROOT / "README.md", *(ROOT / "docs").rglob("*.md")])


def blocks_of(page, languages):
    return re.findall(rf"^```(?:{languages})\n(.*?)^```$", page.read_text(), re.M | re.S)


def commands_of(page):
    """With the page's shell variables filled in. A loop's variable is 1."""
    variables = {}
    for block in blocks_of(page, "sh|console"):
        variables.update(re.findall(r'^(\w+)="([^"]*)"$', block, re.M))
        for line in block.replace("\\\n", "").splitlines():
            line = re.sub(r"\$(\w+)", lambda name: variables.get(name[1], "1"), line)
            if found := re.match(r"\s*(?:\w+=\S+ )*(?:ksi|python -m ksi\.cli) ([^|>;]*)", line):
                yield shlex.split(found[1], comments=True)


@pytest.mark.with_benchmarks
def test_every_command_parses():
    parser = cache(parser_of)
    commands = [each for page in PAGES for each in commands_of(page) if "--plugin" not in each]
    assert len(commands) > 50
    for words in commands:
        name, flags = ("run", words) if words[0].startswith("-") else (words[0], words[1:])
        parser(name).parse_args(flags)


@needs_bubblewrap
def test_the_quickstart_runs(monkeypatch, capsys):
    commit("my-repo", {"stats.py": ""})
    for name, text in {"mean": MENDED, "median": f"{MENDED}\ndef median(values): return 2"}.items():
        test = (
            f"import stats, unittest\nclass T(unittest.TestCase):\n    def test(self): stats.{name}"
        )
        commit("my-repo", {"stats.py": text, f"test_{name}.py": test}, f"Add {name}")
    Path("work").mkdir()
    monkeypatch.chdir("work")

    with ModelServer(with_citing_forums(agent)) as server:
        for name, value in server.environment("anthropic").items():
            if name.startswith("ANTHROPIC"):
                monkeypatch.setenv(name, value)
        for command in commands_of(ROOT / "docs/quickstart.md"):
            assert main(command) == 0, command
    assert "All tests: `python -m unittest`" in Path("../my-repo/AGENTS.md").read_text()
    assert "## Verdict" in Path("pull-request.md").read_text()
    assert "with - without" in capsys.readouterr().out
