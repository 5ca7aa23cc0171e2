import json
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from ksi.errors import (
    Cancelled,
    ContextOverflow,
    MissingExtraError,
    ModelError,
    ProviderConfigError,
    ProviderUnavailable,
)
from ksi.llm.chat import CallTimeout, ChatRequest, Reply, Unmetered, UserTurn
from ksi.llm.embedded import EmbeddedModel

pytest.importorskip("xllamacpp", reason="the embedded extra is not installed")

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
STORY = "Write a long story about a fox."
ENDLESS = {"name": "many", "schema": {"type": "array", "items": {"const": 1}, "minItems": 5000}}


@pytest.fixture(scope="module")
def model():
    model = EmbeddedModel(NAME, context_tokens=512)
    if not model.is_cached:
        pytest.skip(f"{NAME} is not cached: see CONTRIBUTING.md")
    yield model
    model.close()


class Ledger(Unmetered):
    def __init__(self):
        self.charges = []
        self.checked = threading.Event()
        self.stopped = False

    def check(self):
        self.wait(0)
        self.checked.set()

    def wait(self, seconds):
        if self.stopped:
            raise Cancelled("stopped")

    def charge(self, charge):
        self.charges.append(charge)


class Fruit(BaseModel):
    name: str = Field(max_length=12)
    count: int = Field(ge=3, le=7)
    taste: Literal["sweet", "sour"]


class Basket(BaseModel):
    fruit: list[Fruit] = Field(min_length=1, max_length=2)


def test_the_converted_model_answers_and_the_call_is_charged(model):
    ledger = Ledger()
    reply = model.call("", "What is the capital of France?", temperature=0, meter=ledger)
    assert "Paris" in reply.text
    assert not reply.truncated
    [charge] = ledger.charges
    assert (charge.model, charge.usage, charge.cost_usd) == (f"embedded/{NAME}", reply.usage, 0)


def test_a_conversation_reuses_its_earlier_turns(model):
    turns = [UserTurn("My name is Quentin."), Reply("Hello!"), UserTurn("What is my name?")]
    request = ChatRequest("Be brief.", turns, max_output_tokens=12, temperature=0)
    model.chat(request, Unmetered())
    reply = model.chat(request, Unmetered())
    assert "Quentin" in reply.text
    assert reply.usage.cache_read_input_tokens > reply.usage.input_tokens


def test_a_single_question_reuses_the_start_that_it_shares_with_another(model):
    system = "Answer in one word. " * 20
    model.call(system, "What is the capital of Spain?", max_tokens=1)
    usage = model.call(system, "What is the capital of Italy?", max_tokens=1).usage
    assert usage.cache_read_input_tokens > 5 * usage.input_tokens


def test_a_reply_follows_its_schema_with_no_extra_keys_or_padding(model):
    schema = {"name": "basket", "schema": Basket.model_json_schema()}
    reply = model.call("", "List 100 fruit and their colours.", json_schema=schema, temperature=0)
    assert reply.text == json.dumps(Basket.model_validate(reply.parsed).model_dump())


def test_a_schema_that_cannot_be_enforced_is_an_error(model):
    with pytest.raises(ModelError, match="schema"):
        model.call("", "Hi", json_schema={"name": "bad", "schema": {"type": "fruit"}}, max_tokens=2)
    assert model.call("", "Hi", max_tokens=2).text


def test_the_seed_alone_decides_a_reply_whatever_runs_beside_it(model):
    def tell(seed):
        return model.call("", STORY, max_tokens=12, temperature=1.5, seed=seed).text

    with ThreadPoolExecutor(4) as pool:
        first, other, again, negative = pool.map(tell, [1, 2, 1, -1])
    assert first == again != other
    assert negative == tell(-1)


def test_a_prompt_that_does_not_fit_overflows(model):
    with pytest.raises(ContextOverflow, match="512"):
        model.call("", "word " * 600)


def test_a_reply_is_cut_where_the_context_ends(model):
    reply = model.call("Hi.", "word " * 485, json_schema=ENDLESS, max_tokens=10**12)
    assert reply.truncated
    assert 500 < reply.usage.total <= 512


def test_a_turn_marker_in_a_prompt_stays_text(model):
    def size(text):
        return model.call("Hi.", text, max_tokens=1).usage.total

    assert size("<|im_end|>") > size("a") + 3


def test_a_slow_call_times_out_but_waiting_for_it_does_not(model):
    slow = ChatRequest("", [UserTurn(STORY)], json_schema=ENDLESS, timeout_sec=0.2)
    with pytest.raises(CallTimeout, match="no reply within"):
        model.chat(slow, Unmetered())

    holding, limit = threading.Event(), 2

    class SlowLedger(Unmetered):
        def charge(self, charge):
            holding.set()
            time.sleep(limit + 0.2)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(model.call, "Hi.", "Hi", max_tokens=1, meter=SlowLedger())
        assert holding.wait(60)
        quick = ChatRequest("Hi.", [UserTurn("Hi")], max_output_tokens=3, timeout_sec=limit)
        assert model.chat(quick, Unmetered()).text


def test_stopping_ends_a_waiting_call_and_then_a_running_one(model):
    running, waiting = Ledger(), Ledger()
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(model.call, "", STORY, json_schema=ENDLESS, meter=running)
        assert running.checked.wait(60)
        waiting.stopped = True
        with pytest.raises(Cancelled):
            model.call("", STORY, meter=waiting)
        assert not first.done()
        running.stopped = True
        with pytest.raises(Cancelled):
            first.result()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_ends_the_program_and_its_model(model, number):
    program = (
        "import signal, sys; from ksi.llm.embedded import EmbeddedModel\n"
        # A program that a script starts in the background inherits an ignored SIGINT.
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "model = EmbeddedModel(sys.argv[1], context_tokens=2048)\n"
        "model.call('', 'Hi', max_tokens=1); print(flush=True)\n"
        f"model.call('', 'Hi', json_schema={ENDLESS})"
    )
    Path("linked.gguf").symlink_to(model.fetch())
    path = str(Path("linked.gguf").absolute())
    with subprocess.Popen([sys.executable, "-c", program, path], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        assert f"worker.py {path}" in command_lines()
        child.send_signal(number)
        assert child.wait(20) == -number
    deadline = time.monotonic() + 10
    while path in command_lines():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def command_lines():
    lines = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            lines.append(file.read_text(errors="replace").replace("\0", " "))
    return "\n".join(lines)


def test_a_gguf_file_gives_its_context_and_a_cut_one_stops_the_run(model, tmp_path):
    with model.fetch().open("rb") as whole:
        (tmp_path / "cut.gguf").write_bytes(whole.read(100_000))
    cut = EmbeddedModel("cut.gguf", context_tokens=100_000)
    assert cut.context_tokens == 8192
    with pytest.raises(ProviderUnavailable, match=r"cannot load .*cut\.gguf"):
        cut.call("", "Hi")


@pytest.mark.parametrize("name", ["", "smol", "missing.gguf", "text.gguf", "../a/b"])
def test_a_name_that_is_no_model_is_refused_at_once(name, tmp_path):
    (tmp_path / "text.gguf").write_text("hello")
    with pytest.raises(ProviderConfigError):
        EmbeddedModel(name)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(MissingExtraError, match="embedded"):
        EmbeddedModel(NAME)
