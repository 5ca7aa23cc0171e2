"""The commands that the docs give: those on the user's own tasks run, and all others parse."""

import json
import re
import shlex
from functools import cache
from pathlib import Path

import pytest
from support.installed_job import agent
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
def test_the_quickstart_runs(monkeypatch):
    page = ROOT / "docs/quickstart.md"
    init, *commands = commands_of(page)
    files = {
        "my-repo/days.py": "def days_in_month(year, month): return 28",
        "work/solutions/leap/days.py": "def days_in_month(year, month): return 29",
        "work/hidden/leap/test_leap.py": "import days, unittest\n"
        "class Leap(unittest.TestCase):\n"
        "    def test(self): self.assertEqual(days.days_in_month(2024, 2), 29)",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(text)
    monkeypatch.chdir("work")
    assert main(init) == 0
    with Path("tasks.jsonl").open("a") as tasks:
        print(json.dumps(json.loads(*blocks_of(page, "json"))), file=tasks)

    with ModelServer(with_citing_forums(agent)) as server:
        for name, value in server.environment("anthropic").items():
            if name.startswith("ANTHROPIC"):
                monkeypatch.setenv(name, value)
        for command in commands:
            assert main(command) == 0, command
    assert "See the evidence" in Path("AGENTS.md").read_text()
