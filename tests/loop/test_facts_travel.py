"""What reaches a later agent, and what must not."""

import re

import pytest
from support.loop_rig import Evaluator, Runtime, failed, run_loop, tasks_named
from support.model_server import Call, ModelServer
from support.sandboxes import needs_bubblewrap
from support.served_loop import results, with_citing_forums, write_tasks

from ksi.cli import main
from ksi.models import RuntimeResult
from ksi.testing import ScriptedModel

TASKS = [
    {
        "task_id": "a",
        "prompt": "Find the vault code.",
        "files": {"notes.txt": "vault code: zq-7731"},
        "eval": {"command": "true"},
        "passes_untouched": True,
    },
    {
        "task_id": "b",
        "prompt": "Write the vault code to code.txt.",
        "eval": {"command": "grep -q zq-7731 code.txt"},
    },
]


def vault_agent(asked):
    if asked.step:
        return "Done."
    if asked.last.endswith("Find the vault code."):
        return Call("bash", {"command": "cat notes.txt"})
    known = re.search(r"zq-\d+", asked.text)
    return Call("bash", {"command": f"echo {known[0] if known else 'guess'} > code.txt"})


def holdout_rates(server, provider, *flags):
    common = ["--holdout-task-ids", "b", "--generations", "2", "--output-json", "results.json"]
    assert main([*write_tasks(TASKS), *server.flags(provider), *common, *flags]) == 0
    return [each["rate"] for each in results()["holdout_solve_rate_by_generation"].values()]


@needs_bubblewrap
@pytest.mark.parametrize("provider", ["anthropic", "openai", "openai-compatible"])
def test_a_fact_found_in_one_task_solves_a_holdout(provider, monkeypatch):
    with ModelServer(with_citing_forums(vault_agent)) as server:
        for name, value in server.environment(provider).items():
            monkeypatch.setenv(name, value)
        assert holdout_rates(server, provider) == [0.0, 1.0]

    assert server.rejected == []
    assert results()["token_usage_breakdown"]["total"] == server.total_billed.to_dict()
    assert set(results()["cost_usd_by_phase"]) == {
        "attempt",
        "task_forum",
        "cross_task_forum",
        "distill",
    }
    if provider == "openai-compatible":
        assert results()["cost_usd"] is None
    else:
        assert results()["cost_usd"] > 0


@needs_bubblewrap
@pytest.mark.parametrize(
    ("flags", "rate"),
    [
        (["--no-memory"], 0.0),
        (["--memory-seed-raw-attempts"], 0.0),
        (["--improvement-strategy", "raw"], 0.0),
        (["--improvement-strategy", "retry"], 0.0),
        (["--improvement-strategy", "pooled"], 1.0),
        (["--distill-enabled", "off"], 0.0),
        (["--per-task-forum-rounds", "0", "--cross-task-forum-rounds", "0"], 1.0),
        (["--cross-task-distill-target-conditioning", "no"], 1.0),
        (["--context-tokens", "8000"], 1.0),
    ],
)
def test_the_fact_travels_only_where_the_settings_give_it_a_way(flags, rate):
    with ModelServer(with_citing_forums(vault_agent)) as server:
        assert holdout_rates(server, "openai-compatible", *flags) == [0.0, rate]


class Searcher(Runtime):
    """Says something of its own, and searches for everything that it should not find."""

    def __init__(self):
        super().__init__()
        self.found = []

    def run_task(self, *, task, control, **kwargs):
        super().run_task(task=task, **kwargs)
        self.found.append(control.search("marker hidden unscored holdout visible problem"))
        name = task.prompt.split()[-1]
        step = {"type": "tool_call", "tool_name": "bash", "tool_input": f"marker-{name}-step"}
        return RuntimeResult(f"marker-{name}-answer", [step], {"note": "marker-hidden-meta"})


def leaky_verdict(task, output):
    name = task.prompt.split()[-1]
    if name == "unscored":
        return {"status": "timeout", "feedback": "marker-unscored-feedback"}
    return failed(
        f"marker-{name}-feedback\nmarker-hidden-tail was printed",
        test_stdout_tail="first line\nmarker-hidden-tail was printed",
        details={"expected": "marker-hidden-detail"},
        expected_count=424242,
    )


@pytest.mark.parametrize("strategy", ["knowledge", "pooled", "retry"])
def test_hidden_unscored_and_holdout_text_reaches_no_prompt_and_no_search(strategy):
    runtime, model = Searcher(), ScriptedModel()
    run_loop(
        tasks_named("visible", "other", "unscored", "holdout"),
        runtime=runtime,
        evaluator=Evaluator(leaky_verdict),
        llm=model,
        strategy=strategy,
        holdout_task_ids=["id-holdout"],
        num_generations=3,
    )

    prompts = str([each.text for each in model.prompts]) + str(runtime.seeds)
    for surface in (prompts, str(runtime.found)):
        assert "marker-visible-feedback" in surface
        assert not re.search("marker-(hidden|unscored|holdout)|424242", surface)
    assert "id-" not in str([each.text for each in model.prompts]) + str(runtime.found)
    assert not any("id-" in seed.get("memory_md", "") for seed in runtime.seeds.values())


@pytest.mark.parametrize("opted_in", [False, True])
def test_words_after_hidden_output_reach_forums_only_if_the_user_opts_in(opted_in):
    steps = [
        {"type": "message", "text": "said before"},
        {"type": "send_back", "text": "test output", "tainted": True},
        {"type": "message", "text": "said after", "tainted": True},
    ]
    model = ScriptedModel()
    runtime = Runtime(lambda *_: RuntimeResult("said after", steps))
    run_loop(tasks_named("a"), runtime=runtime, llm=model, learn_from_hidden_output=opted_in)

    read = str([each.text for each in model.prompts]) + str(runtime.seeds)
    assert "said before" in read
    assert ("said after" in read) == opted_in
    assert "test output" not in read
