"""What a user is told about a model: before a run, during it and after it."""

import re

import pytest
from support import long_run
from support.model_server import KEY, Call, Fail, ModelServer, Say
from support.served_loop import results, with_citing_forums, write_tasks

from ksi.cli import main
from ksi.cli.starting import with_demo_defaults

QUESTION = {"task_id": "q", "prompt": "Say 41.", "answer_only": True, "eval": {"command": "false"}}


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


def flags(server, *more, tasks=(QUESTION,)):
    return [*write_tasks(tasks), *server.flags(), "--sandbox", "local", *more]


def dollars_after(words, text):
    return float(re.search(rf"{words} \$(\d+\.\d+)", text)[1])


def test_a_dry_run_gives_the_model_the_cap_and_a_cost_with_its_assumptions(server, capsys):
    dry_run = flags(server, "--dry-run", "--no-memory", "--generations", "10")
    assert main([*dry_run, "--price", "1000,1000", "--max-cost-usd", "5"]) == 0
    said = capsys.readouterr().out
    tokens = int(re.search(r"1 call an attempt, of ([\d,]+) tokens", said)[1].replace(",", ""))
    assert dollars_after("typically", said) == pytest.approx(tokens / 100, abs=0.01)
    for words in ("200,000 tokens", "Cap:         $5", "at the full input price"):
        assert words in said

    assert main(dry_run) == 0
    said = capsys.readouterr().out
    assert "Cap:         none" in said
    assert "unknown without --price" in said
    assert server.requests == []


def test_a_window_that_is_only_assumed_says_so(capsys):
    with ModelServer(pages={}) as server:
        assert main(flags(server, "--dry-run")) == 0
    assert "128,000 tokens (assumed" in capsys.readouterr().out


def test_a_run_starts_with_the_price_and_then_projects_the_total(server, capsys):
    assert main(flags(server, "--no-memory", "--generations", "3", "--price", "900,900,900")) == 0
    said = capsys.readouterr().err
    assert said.index("Cost:") < said.index("generation 1/3")
    total = server.total_billed.total * 900 / 1e6
    assert dollars_after("projected total", said) == pytest.approx(total, abs=0.005)


def test_the_message_at_the_cap_has_the_ledgers_figure(server, capsys):
    tasks = [QUESTION | {"task_id": f"q{n}", "prompt": f"Say {n}."} for n in range(6)]
    capped = ["--price", "900,900", "--max-cost-usd", "0.01", "--no-memory"]
    assert main(flags(server, *capped, tasks=tasks)) == 3
    total = server.total_billed.total * 900 / 1e6
    assert dollars_after("has cost", capsys.readouterr().err) == pytest.approx(total, abs=1e-4)


@pytest.mark.parametrize("key", ["<your-api-key>", "sk-...", "YOUR_API_KEY", "$OPENAI_API_KEY"])
def test_a_placeholder_is_no_key(server, capsys, monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    assert main([*flags(server, "--dry-run"), *server.flags("openai")]) == 2
    assert "OPENAI_API_KEY is still a placeholder" in capsys.readouterr().err


def test_an_attempt_that_met_a_limit_says_so_in_the_summary_and_in_show(server, capsys):
    server.script = lambda asked: Say("Let me look.", (Call("bash", {"command": "ls"}),))
    one_step = ["--max-steps", "1", "--generations", "1", "--no-memory"]
    assert main(flags(server, *one_step, tasks=long_run.TASKS[:1])) == 0
    assert "1 attempt reached --max-steps" in capsys.readouterr().out
    assert main(["show", "easy"]) == 0
    said = capsys.readouterr().out
    assert "Last message\n    Let me look." in said
    assert "The attempt reached --max-steps." in said


def thinking_for(tokens):
    learn = with_citing_forums(lambda asked: "42")
    return lambda asked: (
        learn(asked) if asked.max_tokens > tokens else Say(stop="length", thinking="hmm")
    )


@pytest.mark.parametrize("window", [200_000, 15_000])
def test_a_model_that_thinks_at_length_still_learns(capsys, window):
    with ModelServer(thinking_for(10_000), context_tokens=window) as server:
        task = QUESTION | {"eval": {"command": "echo It must be 41.; false"}}
        assert main(flags(server, "--generations", "2", tasks=[task])) == 0
    assert sum(asked.max_tokens <= 10_000 for asked in server.requests) <= 1
    assert re.search(r"with [1-9] lesson", capsys.readouterr().out)


def test_a_generation_whose_knowledge_calls_failed_is_reported_with_the_reason(server, capsys):
    server.script = thinking_for(10_000)
    main(flags(server, "--generations", "1", "--max-output-tokens", "3000"))
    assert re.search("generation 1, .*whole reply limit on thinking", capsys.readouterr().out)
    assert {(asked.max_tokens, asked.step) for asked in server.requests} == {(3000, 0)}


def test_one_flagged_prompt_costs_only_its_own_attempt(server):
    flagged = Fail(403, "Your input was flagged")
    server.script = lambda asked: flagged if "Say 0" in asked.text else "41"
    tasks = [QUESTION | {"task_id": f"q{n}", "prompt": f"Say {n}."} for n in range(2)]
    more = ["--generations", "1", "--no-memory", "--output-json", "results.json"]
    assert main(flags(server, *more, tasks=tasks)) == 0
    assert [trace["native_score"] for trace in results()["traces"]] == [None, 0.0]


def test_a_flag_forces_the_plain_text_protocol(server, capsys):
    server.script = lambda asked: "Done." if asked.step else "```bash\necho x > answer.txt\n```"
    more = ["--tool-protocol", "text", "--generations", "1", "--no-memory"]
    assert main(flags(server, *more, tasks=long_run.TASKS[:1])) == 0
    assert "1/1" in capsys.readouterr().out
    assert not any(asked.tools for asked in server.requests)


@pytest.mark.parametrize("host", ["openrouter", "ollama", "gemini", "deepseek", "azure", "openai"])
def test_the_demo_gives_a_hosted_model_its_room(host):
    assert not with_demo_defaults({"model": f"{host}/m"}).keys() & {"context_tokens"}


def calling(asked):
    return "4172" if asked.step else Call("bash", {"command": "cat code.txt"})


def test_the_doctor_makes_one_call_of_each_kind_and_says_the_price_first(capsys, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with ModelServer(with_citing_forums(calling)) as server:
        main(["doctor", "--call", *server.flags("anthropic")])
    said = capsys.readouterr().out
    assert [bool(asked.schema) for asked in server.requests] == [False, False, True, False]
    assert re.findall(r"^ok +(window|tool call|knowledge call|prompt cache|cost)", said, re.M) == [
        *("window", "tool call", "knowledge call", "prompt cache", "cost")
    ]
    assert f"4 calls, {server.total_billed.total:,} tokens" in said
    assert dollars_after("cost:", said) < dollars_after("should cost about", said) < 0.05


@pytest.mark.parametrize(
    ("script", "remedy"),
    [
        (lambda asked: "I cannot.", "tool call: it called no tool.*--tool-protocol text"),
        (calling, "knowledge call: its reply was unusable.*--knowledge-model"),
        (lambda asked: Fail(401), "check OPENAI_COMPATIBLE_API_KEY"),
    ],
)
def test_the_doctor_gives_a_remedy_for_what_failed(server, capsys, script, remedy):
    server.script = script
    assert main(["doctor", "--call", *server.flags()]) == 1
    assert re.search(f"PROBLEM.*{remedy}", capsys.readouterr().out, re.DOTALL)
