"""The example application and the samples of its guide, against a scripted model on loopback."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.application_rig import TEST, TRAIN, app, metric, teacher
from support.model_server import Call, ModelServer
from support.plugin_rig import ROOT
from support.served_loop import schema_name

import ksi
from ksi.memory.store import open_experiment

GUIDE = re.findall(r"^```python\n(.*?)^```$", (ROOT / "docs/improve.md").read_text(), re.M | re.S)
LESSON = "Leave out cancelled orders with state != 9. Totals are in cents."
VERDICT = "On 12 hold-outs: better with the lessons."


def analyst(asked):
    if asked.results:
        return re.sub(r"\D", "", asked.results[-1])
    month = re.search(r"(?:in|of) ([A-Z]\w+)", asked.last)[1]
    value = "count(*)" if "How many" in asked.last else "sum(total) / 100"
    kept = "state != 9" if LESSON in asked.system else "1"
    return Call(
        "run_sql", {"query": f"SELECT {value} FROM orders WHERE {kept} AND month = '{month}'"}
    )


def script(asked):
    if asked.schema and schema_name(asked) == "Distillation":
        return {"operations": [{"op": "add", "text": LESSON, "evidence": [1]}]}
    return analyst(asked) if asked.tools else LESSON


@contextmanager
def serving(example, script, monkeypatch):
    shutil.copytree(ROOT / "examples" / example, ".", dirs_exist_ok=True)
    with ModelServer(script) as server:
        for name, value in server.environment("openai").items():
            if name.startswith("OPENAI"):
                monkeypatch.setenv(name, value)
        yield server
    assert server.rejected == []


@pytest.fixture
def server(monkeypatch):
    with serving("text_to_sql", script, monkeypatch) as server:
        yield server


def test_the_example_runs_as_a_script_and_its_folder_serves_the_lesson(server):
    assert len([line for line in Path("improve.py").read_text().splitlines() if line]) <= 6
    done = subprocess.run([sys.executable, "improve.py"], capture_output=True, text=True)

    assert VERDICT in done.stdout, done.stderr
    assert LESSON in ksi.load_knowledge("lessons").for_task("How many orders came in May?")
    assert any("run_sql: SELECT" in asked.text for asked in server.requests)
    with open_experiment() as experiment:
        spend = experiment.ledger.total()
    assert (spend.calls, bool(spend.cost_usd)) == (len(server.billed), True)


STEP_LESSONS = {
    "route": "Damage in transit goes to claims.",
    "decide": "Offer a voucher for lateness.",
    "draft": "Sign as The Kitchen Desk.",
}
HARMFUL = "Always refund."


def desk(asked):
    """The three steps, which follow their lessons, and a learner that writes one at a time."""
    knows = {step: text in asked.system for step, text in STEP_LESSONS.items()}
    if asked.system.startswith("Name the queue"):
        is_claim = knows["route"] and "broken" in asked.last
        return "claims" if is_claim else "shipping" if "arrived" in asked.last else "quality"
    if asked.system.startswith("Name the remedy"):
        is_late = knows["decide"] and "late" in asked.last
        return "refund" if HARMFUL in asked.system else "voucher" if is_late else "replacement"
    if asked.system.startswith("Write a reply"):
        return "We are sorry." + " The Kitchen Desk" * knows["draft"]
    if not asked.schema:
        return "Be careful."
    new = [(step, text) for step, text in STEP_LESSONS.items() if text not in asked.text]
    return {"operations": [{"op": "add", "text": text, "step": step} for step, text in new[:1]]}


@pytest.mark.slow
def test_each_of_three_steps_gets_its_own_lesson_and_a_harmful_edit_fails_the_test(monkeypatch):
    def run(*arguments):
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)

    with serving("support_desk", desk, monkeypatch) as server:
        done = run("improve.py")
        assert VERDICT in done.stdout, done.stderr
        read = next(asked.text for asked in server.requests if asked.schema)
        assert all(f'system prompt of "{step}"' in read for step in STEP_LESSONS)
        assert 'in "route") shipping' in read
        served = ksi.load_knowledge("lessons").for_task("My cup arrived late.")
        for step, text in STEP_LESSONS.items():
            assert served.for_step(step).splitlines()[1:] == [f"- {text}"]
        assert run("-m", "pytest", "test_lessons.py").returncode == 0

        for file in Path("lessons").rglob("*.md"):
            file.write_text(file.read_text().replace(STEP_LESSONS["decide"], HARMFUL))
        failed = run("-m", "pytest", "test_lessons.py")
        assert "AssertionError: On 12 hold-outs" in failed.stdout


CELL = """
import asyncio, ksi, shop

loop = asyncio.get_running_loop()

async def answer(example, lessons):
    assert asyncio.get_running_loop() is loop
    return await asyncio.to_thread(shop.answer, example, lessons)

await ksi.aimprove(
    answer, shop.grade, shop.TRAIN, holdout=shop.TEST, input="question", generations=1,
    model="openai/gpt-5.4-mini",
)
"""


@pytest.mark.slow
def test_the_example_runs_in_a_notebook_with_await_and_without(server, monkeypatch, tmp_path):
    from jupyter_client.manager import KernelManager

    for name in ("JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    kernel = KernelManager(ip="127.0.0.1")
    kernel.start_kernel()
    client = kernel.blocking_client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)
        for cell in (CELL, GUIDE[0] + GUIDE[1]):
            shown = []
            reply = client.execute_interactive(cell, output_hook=shown.append, timeout=300)
            output = str([each["content"] for each in shown if each["msg_type"] != "execute_input"])
            assert reply["content"]["status"] == "ok", output
            assert VERDICT in output
            assert "attempt 18/18" in output
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


@pytest.mark.slow
def test_the_guides_observer_logs_to_mlflow_in_a_local_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    import mlflow

    Path("tracking.py").write_text(next(each for each in GUIDE if "class MLflow" in each))
    given = {"holdout": TEST, "input": "question", "generations": 1, "model": teacher()}
    with mlflow.start_run() as run:
        ksi.improve(app, metric, TRAIN, observer="tracking.py:MLflow", **given)

    history = mlflow.MlflowClient().get_metric_history(run.info.run_id, "holdout/score")
    assert [(each.step, each.value) for each in history] == [(1, 0), (2, 1)]
