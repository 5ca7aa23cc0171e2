import base64
import gzip
import re
import sqlite3
import subprocess
import zlib
from contextlib import closing
from pathlib import Path

import pytest
from support.loop_rig import Evaluator, Runtime, run_loop, tasks_named
from support.model_server import KEY, Call, Fail, ModelServer, Say
from support.served_loop import results, with_citing_forums, write_tasks

from ksi.cli import main
from ksi.models import RuntimeResult
from ksi.testing import ScriptedModel
from ksi.text import digest

STORE = "runtime_state/knowledge/ksi/ksi_knowledge.sqlite"
FORMS = {
    "token": ("", "ghp_{:.36}", ""),
    "cloud key": ("", "AKIA{:.16}", ""),
    "password": ("DB_PASSWORD=", "pw{:.10}", ""),
    "url": ("postgres://app:", "u{:.12}", "@db/main"),
    "private key": ("-----BEGIN PRIVATE KEY-----\n", "MII{:.60}", "\n-----END PRIVATE KEY-----"),
}


def secrets_of(place):
    return [form.format(digest(place, kind).upper()) for kind, (_, form, _) in FORMS.items()]


def planted(place):
    pairs = zip(FORMS.values(), secrets_of(place), strict=True)
    return "".join(f"{before}{secret}{after}\n" for (before, _, after), secret in pairs)


def agent(asked):
    if "refused" in asked.text:
        return Fail(400, f"bad request with {KEY}: {planted('error')}")
    if asked.step:
        return f"I saw: {asked.results[0]} Log in with {secrets_of('tracked')[2]}"
    return Say(
        calls=(Call("bash", {"command": "cat settings.txt .env *.env; cp settings.txt copy"}),)
    )


def stored_text():
    with closing(sqlite3.connect(STORE)) as store:
        blobs = [zlib.decompress(data) for (data,) in store.execute("SELECT data FROM blobs")]
        return "\n".join([*store.iterdump(), *map(str, blobs)])


def report_text():
    page = Path("runtime_state/reports/ksi_report.html").read_text()
    chunks = [gzip.decompress(base64.b64decode(e)) for e in re.findall(r"H4sI[\w+/=]+", page)]
    assert chunks
    return "\n".join([page, *map(bytes.decode, chunks)])


def test_planted_secrets_reach_no_lesson_report_or_export_and_change_no_score(capsys):
    Path("repo").mkdir()
    files = {".gitignore": ".env\n", ".env": planted("ignored"), "settings.txt": planted("tracked")}
    for name, text in files.items():
        Path("repo", name).write_text(text)
    subprocess.run("git init -q && git add .", shell=True, cwd="repo", check=True)
    hidden = {"said.txt": planted("grader"), "expected": planted("tracked")}
    graders = {"copy": "cmp copy expected", "fail": "cat said.txt; false", "refused": "false"}
    tasks = [
        {
            "task_id": name,
            "prompt": f"The task called {name}.",
            "workspace_dir": "repo",
            "eval": {"command": command, "hidden_files": hidden, "feedback": "output"},
        }
        for name, command in graders.items()
    ]
    with ModelServer(with_citing_forums(agent)) as server:
        others = {f"OTHER_{n}_TOKEN": each for n, each in enumerate(secrets_of("profile"))}
        profile = "".join(f"{k}={v}\n" for k, v in server.environment(**others).items())
        Path("repo/provider.env").write_text(profile)
        flags = ["--provider-profile", "repo/provider.env", "--output-json", "results.json"]
        assert main([*write_tasks(tasks), *flags, "--generations", "2"]) == 0
    exports = ["--agents-md=AGENTS.md", "--skill=lore", "--bundle=bundle.json", "--csv=all.csv"]
    for command in (["export", *exports, "--evidence"], ["report"], ["show", "fail"], ["lessons"]):
        assert main(command) == 0

    scores = {each["task_id"]: each["native_score"] for each in results()["traces"]}
    assert scores == {"copy": 1.0, "fail": 0.0, "refused": None}
    private = [KEY, *secrets_of("ignored"), *secrets_of("profile")]
    everywhere = stored_text() + "".join(asked.text for asked in server.requests)
    assert [each for each in private + secrets_of("error") if each in everywhere] == []
    assert all(each in everywhere for each in secrets_of("tracked") + secrets_of("grader"))

    names = ("AGENTS.md", "lore/SKILL.md", "bundle.json", "all.csv")
    shared = {name: Path(name).read_text() for name in names} | {
        "report": report_text(),
        "terminal": "".join(capsys.readouterr()),
        "forums": "".join(asked.text for asked in server.requests if asked.schema),
    }
    every = [*private, *(e for place in ("tracked", "grader", "error") for e in secrets_of(place))]
    assert [(name, e) for name, text in shared.items() for e in every if e in text] == []
    assert all("[secret]" in shared[name] for name in ("bundle.json", "report", "forums"))


@pytest.mark.parametrize("key", ["sk-1234", "token-abc123", "12345678"])
def test_a_short_key_that_a_runtime_shows_reaches_no_store_and_no_model(key):
    Path("provider.env").write_text(f"OPENAI_API_KEY={key}\n")
    step = {"type": "tool_call", "tool_name": "env", "tool_output": f"It is {key}."}
    shown = RuntimeResult("Done.", [step], {"log": f"sent {key}", "seconds": 0.123456789})
    model, parts = ScriptedModel(), {"runtime": Runtime(lambda *asked: shown)}
    parts["evaluator"] = Evaluator(lambda *asked: {"native_score": 0.123456789})

    trace, _ = run_loop(
        tasks_named("a"),
        llm=model,
        provider_profile="provider.env",
        knowledge_db_path=STORE,
        **parts,
    )

    assert (trace.runtime_meta["log"], trace.native_score) == ("sent [secret]", 0.123456789)
    everywhere = stored_text() + "".join(each.text for each in model.prompts)
    assert "It is [secret]." in everywhere
    assert not re.search(rf"\b{key}\b", everywhere)
