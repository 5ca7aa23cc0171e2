"""Each hosted model that the docs name works against its host's mock, with no refused request."""

import json
import re

import pytest
from support.model_hosts import MOCK_HOSTS, HostServer
from support.model_server import KEY, Call, Say
from support.plugin_rig import ROOT
from support.served_loop import with_citing_forums, write_tasks

from ksi.cli import main
from ksi.llm.hosts import HOSTS

PRICED = "|".join(name for name, host in HOSTS.items() if host.price_table and name != "azure")
PAGES = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
NAMED = re.compile(rf"(?<![\w/@-])(?:{PRICED})/[a-z][\w./-]*-[\w.-]*\w")
MODELS = sorted({name for page in PAGES for name in NAMED.findall(page.read_text())})


def works(asked):
    calls = () if asked.step else (Call("bash", {"command": "touch done"}),)
    return Say("Done." if asked.step else "", calls, thinking="Well.")


def test_the_docs_name_a_model_of_every_such_host():
    assert {name.partition("/")[0] for name in MODELS} == set(PRICED.split("|"))


@pytest.mark.parametrize("name", MODELS)
def test_a_documented_model_has_a_price_and_is_refused_nothing(name, monkeypatch):
    provider = name.partition("/")[0]
    host = MOCK_HOSTS[provider]
    for variable, value in {HOSTS[provider].key_variable: KEY, **host.settings}.items():
        monkeypatch.setenv(variable, value)
    flags = write_tasks([{"task_id": "t", "prompt": "Go.", "eval": {"command": "false"}}])
    flags += ["--sandbox=local", "--generations=1", "--max-cost-usd=5", f"--model={name}"]
    forums = with_citing_forums(works)

    def script(asked):
        reply = forums(asked)
        return Say(json.dumps(reply), thinking="Well.") if isinstance(reply, dict) else reply

    with HostServer(host, script) as server:
        assert main([*flags, "--base-url", server.address]) == 0
    assert server.rejected == []
    assert {asked.model for asked in server.requests} == {name.partition("/")[2]}
