import csv
import json
from pathlib import Path

import pytest
from support.loop_rig import Evaluator
from support.model_server import ModelServer
from support.served_loop import with_citing_forums

import ksi
from ksi.cli import main
from ksi.eval.registry import EVALUATORS, EvaluatorSpec
from ksi.memory.store import open_experiment, open_experiments
from ksi.models import RuntimeResult
from ksi.report.compare.arms import controls_of
from ksi.runtime.registry import RUNTIMES, RuntimeSpec
from ksi.tasks.registry import TASK_SOURCES, TaskSourceSpec
from ksi.tokens import TokenUsage

RIDDLES = "--task-source riddles --runtime riddles --generations 2"
HOLDOUTS = "--holdout-task-ids t2,t3,t4,t5,t6,t7"
TWO_ARMS = f"{RIDDLES} --strategies retry,raw --seeds 2 --max-tasks 2"
USEFUL, IDLE, OWN = ("L" + digit * 10 for digit in "abc")


class Riddles:
    """Eight tasks want one word, which only feedback reveals. The agent recites its memory."""

    def __init__(self):
        self.prompts = {f"t{number}": f"Riddle {number}." for number in range(8)}
        self.ungradable = set()
        self.attempts = []

    def load(self, tasks_path=None):
        return [
            ksi.TaskSpec(task_id, prompt=prompt, metadata=self.metadata(int(task_id[1:])))
            for task_id, prompt in self.prompts.items()
        ]

    def metadata(self, number):
        return {"task_source": "riddles", "kind": "rare" if number < 8 else "usual"}

    def run_task(self, *, task, generation, agent_seed_package, experiment_name, **kwargs):
        self.attempts.append((experiment_name, generation, task.id))
        memory = agent_seed_package.get("memory_md", "")
        return RuntimeResult(memory, token_usage=TokenUsage(200 if memory else 100))

    def verdict(self, task, output):
        score = None if task.id in self.ungradable else float("swordfish" in output)
        return {"native_score": score, "feedback": "say swordfish"}


@pytest.fixture(autouse=True)
def riddles(monkeypatch):
    riddles = Riddles()
    source = TaskSourceSpec(
        name="riddles", default_evaluator="riddles", loader=riddles.load, needs_tasks_path=False
    )
    for registry, spec in [
        (TASK_SOURCES, source),
        (EVALUATORS, EvaluatorSpec("riddles", lambda args: Evaluator(riddles.verdict))),
        (RUNTIMES, RuntimeSpec("riddles", lambda args, provider_env: riddles)),
    ]:
        monkeypatch.setitem(registry.by_name, "riddles", spec)
    return riddles


@pytest.fixture
def model():
    with ModelServer(with_citing_forums(lambda asked: "")) as server:
        yield " ".join(server.flags())


@pytest.fixture
def ask(capsys):
    def ask(command, status=0):
        capsys.readouterr()
        assert main([*command.split(), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return ask


def run(command):
    assert main(command.split()) == 0


def verdicts(result, measure):
    pairs = [each for each in result["pairs"] if each["measure"] == measure]
    return {(each["first"], each["second"]): each["verdict"] for each in pairs}


def rates(result, measure):
    return {arm["name"]: tuple(arm["rates"][measure].values()) for arm in result["arms"]}


def test_the_usual_strategies_get_rates_spend_and_verdicts(model, ask, capsys):
    run(f"compare {RIDDLES} {HOLDOUTS} {model} --seeds 2 --output-json out.json")
    printed = " ".join(capsys.readouterr().out.split())
    result = ask("compare")

    assert result == json.loads(Path("out.json").read_text())
    assert rates(result, "holdout") == {
        "knowledge": (12, 12),
        "tested": (12, 12),
        "direct": (12, 12),
        "pooled": (12, 12),
        "retry": (0, 12),
        "raw_attempts": (0, 12),
    }
    assert verdicts(result, "holdout")["knowledge", "retry"] == "knowledge is better"
    assert verdicts(result, "holdout")["knowledge", "pooled"] == "cannot tell"
    assert set(verdicts(result, "training").values()) == {"cannot tell"}
    assert "knowledge - retry +100 +8.1 to +100.0 6 knowledge is better" in printed
    assert "raw_attempts 2 0/12 (0%) 0/4 (0%) 0/4 (0%) 3,200 unknown" in printed
    with open_experiment("compare.pooled.seed1") as experiment:
        assert controls_of(experiment)["retry"].name == "compare.retry.seed1"


@pytest.mark.parametrize(
    ("price", "spend"),
    [("", [400, "tokens"]), ("--price 0,0", [400, "tokens"]), ("--price 1000,0", [0.4, "dollars"])],
)
def test_equal_spend_counts_what_the_cheapest_arms_spend_had_bought(ask, price, spend):
    result = ask(f"compare {TWO_ARMS} --holdout-task-ids t7 {price}")

    assert list(result["equal_spend"].values()) == spend
    assert rates(result, "training")["retry"] == (4, 4)
    assert rates(result, "equal_spend") == {"retry": (2, 4), "raw_attempts": (0, 4)}


def test_one_cap_covers_all_arms_and_a_resume_pays_for_nothing_twice(ask, riddles):
    command = f"compare {TWO_ARMS} --max-concurrent-tasks 1"
    stopped = ask(f"{command} --max-tokens 1200", status=3)

    with open_experiments() as experiments:
        assert sum(each.ledger.total().usage.total for each in experiments) == 1200
    assert [len(arm["experiments"]) for arm in stopped["arms"]] == [1, 1]
    assert "compare.retry.seed1" in stopped["notes"][0]

    resumed = ask(f"{command} --max-tokens 1601 --resume")

    assert len(riddles.attempts) == len(set(riddles.attempts)) == 12
    assert resumed["pairs"] == ask(command)["pairs"]
    assert ask("compare")["arms"][0]["experiments"][0] == "compare_2.retry.seed0"


def test_arms_with_flags_of_their_own_share_generation_one_and_export_as_one_table(riddles, ask):
    arms = ["--arm", "none=--no-memory", "--arm", "told=--no-memory --instructions 'swordfish'"]
    flags = (
        f"{RIDDLES} --strategies retry --seeds 2 --max-tasks 2 --holdout-task-ids t7 --price 1000,0"
    )
    assert main(["compare", *flags.split(), *arms]) == 0
    retry, none, told = ask("compare")["arms"]

    first = {name.split(".")[1] for name, generation, _ in riddles.attempts if generation == 1}
    assert first == {"retry", "told"}
    assert [(it["spent"], it["training_score"]) for it in retry["curve"]] == [
        (0, None),
        (pytest.approx(0.2), 0),
        (pytest.approx(0.6), 1),
    ]
    assert none["curve"][1]["spent"] == pytest.approx(0.2)
    assert (none["pass_at_k"], told["pass_at_k"]) == ({"1": 0, "2": 0}, {"1": 1, "2": 1})

    run("export compare --csv all.csv")
    run("export compare.told.seed1 --csv one.csv")
    every, one = (
        list(csv.DictReader(Path(name).read_text("utf-8-sig").splitlines()))
        for name in ("all.csv", "one.csv")
    )
    assert len({(row["arm"], row["seed"]) for row in every}) == 6
    assert {(row["arm"], row["seed"], row["cost_usd"]) for row in one} == {("told", "1", "0.2")}


def test_pass_at_k_counts_each_seed_as_one_independent_try(riddles, ask):
    tries = iter([1, 0, 0])
    riddles.verdict = lambda task, output: {"native_score": next(tries, 0)}
    result = ask(f"compare {RIDDLES} --generations 1 --max-tasks 1 --strategies retry,raw")

    assert result["arms"][0]["pass_at_k"] == pytest.approx({"1": 1 / 3, "2": 2 / 3, "3": 1})


def test_a_cap_that_leaves_nothing_to_compare_says_how_to_go_on(capsys):
    assert main(f"compare {TWO_ARMS} --max-tokens 1".split()) == 3

    out, err = capsys.readouterr()
    assert "Cannot tell" in out
    assert "--resume --experiment-name=compare --max-tokens" in err


def test_one_seed_gives_no_verdict_until_more_are_run(ask):
    command = f"compare {RIDDLES} --strategies retry,raw"

    assert "cannot tell from one seed" in verdicts(ask(f"{command} --seeds 1"), "training").values()
    assert "retry is better" in verdicts(ask(f"{command} --seeds 2 --resume"), "training").values()


def test_no_verdict_depends_on_how_the_unscored_are_counted(ask, riddles):
    run(f"{RIDDLES} --improvement-strategy retry --experiment-name a0")
    run(f"{RIDDLES} --improvement-strategy retry --experiment-name a1 --seed 1")
    riddles.ungradable = {f"t{number}" for number in range(1, 8)}
    run(f"{RIDDLES} --improvement-strategy retry --experiment-name b0")
    run(f"{RIDDLES} --improvement-strategy retry --experiment-name b1 --seed 1")
    result = ask("compare a=a0,a1 b=b0,b1")

    assert rates(result, "training") == {"a": (16, 16), "b": (2, 16)}
    assert result["pairs"][0]["difference"]["low"] > 0
    assert verdicts(result, "training") == {("a", "b"): "cannot tell"}
    assert result["notes"] == ["Unscored attempts, which count as not solved: 28."]


def test_a_higher_mean_wins_and_a_slice_that_fell_is_named(ask, riddles, capsys):
    def verdict(task, output):
        helped, rare = bool(output), task.metadata["kind"] == "rare"
        score = (0.1 if helped else 0.9) if rare else (0.85 if helped else 0.2)
        return {"native_score": score, "metrics": {"words": 7 * helped}, "feedback": "Go on."}

    riddles.prompts = {f"t{number}": f"Riddle {number}." for number in range(40)}
    riddles.verdict = verdict
    holdouts = ",".join(list(riddles.prompts)[1:])
    arms = "--strategies pooled,raw --seeds 2"
    run(f"compare {RIDDLES} {arms} --holdout-task-ids {holdouts} --by kind")
    printed = " ".join(capsys.readouterr().out.split())

    assert "pooled 2 0/78 (0%), mean 0.72" in printed
    assert "pooled - raw_attempts +0 -9.0 to +9.0 +0.39 +0.21 to +0.57 39" in printed
    assert "pooled is better, but worse where kind = rare" in printed
    assert "kind = rare (worse) mean score 7 0.90 0.10 -0.80" in printed
    assert "words 39 0.00 7.00 +7.00" in printed
    assert ask("compare")["pairs"][0]["contrast"]["broken"] == [f"t{n}" for n in range(1, 8)]

    run("status compare.pooled.seed0 --by Kind")
    printed = " ".join(capsys.readouterr().out.split())
    assert "On 39 hold-outs: better with the lessons, but worse where Kind = rare." in printed
    assert "Broken: 7 tasks t1 Riddle 1." in printed
    assert "Tokens added to each request: about " in printed


def test_a_broken_grader_stops_the_comparison_after_one_run(riddles, capsys):
    riddles.verdict = lambda task, output: 1 / 0

    assert main(f"compare {TWO_ARMS}".split()) == 1
    assert "no attempt of compare.retry.seed0 could be scored" in capsys.readouterr().err
    assert {name for name, *_ in riddles.attempts} == {"compare.retry.seed0"}


def test_existing_experiments_are_paired_by_seed_on_the_tasks_that_they_share(ask, riddles):
    for seed in (0, 1):
        run(f"{RIDDLES} --improvement-strategy retry --seed {seed} --experiment-name a{seed}")
    riddles.prompts["t0"] = "Another riddle under the same id."
    del riddles.prompts["t1"]
    for seed in (2, 1, 0):
        run(f"{RIDDLES} --no-memory --generations 1 --seed {seed} --experiment-name b{seed}")
    result = ask("compare none=b2,b1,b0 retry=a0,a1")

    assert [arm["experiments"] for arm in result["arms"]] == [["b1", "b0"], ["a1", "a0"]]
    pair = result["pairs"][0]
    assert (pair["tasks"], pair["tasks_left_out"], pair["verdict"]) == (6, 2, "retry is better")
    assert result["notes"][0].endswith(": b2.")
    assert result["notes"][1] == "The runs differ in generations: 1, 2."


def test_experiments_with_no_task_in_common_get_no_difference(ask):
    for task in ("t0", "t1"):
        run(f"{RIDDLES} --no-memory --task-ids {task} --experiment-name {task}")
    pair = ask("compare t0 t1")["pairs"][0]

    assert pair["difference"] is None
    assert pair["verdict"] == "cannot tell: no task is in all runs"


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("", "give --tasks-path or --demo"),
        ("nobody", "no experiment or comparison 'nobody'"),
        ("a b --seeds 2", "--seeds is for running a comparison"),
        (f"{RIDDLES} --strategies retry", "two or more strategies"),
        (f"{RIDDLES} --strategies retry,raw,raw_attempts", "each named once"),
        (f"{RIDDLES} --strategies retry,polled", "polled"),
        (f"{RIDDLES} --strategies retry,knowledge", "--model"),
        (f"{RIDDLES} --improvement-strategy retry", "--strategies A,B"),
        (f"{TWO_ARMS} --no-memory", "--no-memory would make all arms alike"),
        (f"{TWO_ARMS} --by knid", "no task has that column or key; did you mean 'kind'"),
        (f"{TWO_ARMS} --arm few=--max-tasks=1", "--max-tasks=1 is no flag of the model"),
        (f"{RIDDLES} --arm alone=", "two or more"),
        (f"{TWO_ARMS} --seeds 0", "--seeds must be at least 1"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(flags, problem, riddles, capsys):
    assert main(["compare", *flags.split()]) == 2
    assert problem in capsys.readouterr().err
    assert not riddles.attempts


def test_a_dry_run_plans_each_arm_and_runs_nothing(model, riddles, capsys):
    run(f"compare {RIDDLES} {model} --dry-run")

    assert "raw_attempts, for each of 3 seeds" in capsys.readouterr().out
    assert not riddles.attempts
    assert not Path("runtime_state").exists()


@pytest.fixture
def taught():
    """An experiment with a lesson that helps, one that does not, and one for a single task."""
    lessons = [{"id": USEFUL, "text": "say swordfish"}, {"id": IDLE, "text": "be polite"}]
    own = {"task_id": "t0", "per_task_bundle": {"checks": [{"id": OWN, "text": "hm"}]}}
    Path("b.json").write_text(json.dumps({"cross_task": {"checks": lessons}, "bundles": [own]}))
    run(
        f"{RIDDLES} {HOLDOUTS} --per-task-forum-rounds 0 --cross-task-forum-rounds 0"
        " --no-distill-enabled --measure-final-lessons"
        " --seed-bundle-path b.json --seed-per-task-bundles-path b.json"
    )


def test_a_lesson_test_tells_a_cause_from_a_bystander_and_alters_nothing(taught, ask):
    store = Path("runtime_state/knowledge/ksi/ksi_knowledge.sqlite")
    before = store.read_bytes()
    useful, idle = ask("lessons test La --seeds 2"), ask(f"lessons test {IDLE} --seeds 2")

    assert useful["shown"] == 16
    assert [arm["tokens"] for arm in useful["arms"]] == [16 * 200] * 2
    assert rates(useful, "holdout") == {"with": (12, 12), "without": (0, 12)}
    assert verdicts(useful, "holdout") == {("with", "without"): "with is better"}
    assert rates(idle, "holdout") == {"with": (12, 12), "without": (12, 12)}
    assert verdicts(idle, "holdout") == {("with", "without"): "cannot tell"}
    assert store.read_bytes() == before
    with open_experiment() as latest:
        assert latest.name == "ksi"


def test_a_lesson_test_resumes_with_the_lessons_that_it_began_with(taught, ask, riddles):
    command = f"lessons test {USEFUL} --seeds 2 --task-ids t3"
    ask(f"{command} --max-tokens 400", status=3)
    run(f"lessons retire {IDLE}")
    result = ask(f"{command} --resume")

    assert rates(result, "training") == {"with": (2, 2), "without": (0, 2)}
    assert [arm["tokens"] for arm in result["arms"]] == [400, 400]
    assert len(riddles.attempts) == len(set(riddles.attempts))


def test_a_task_lesson_is_tried_on_its_own_task_with_more_seeds(taught, ask, capsys):
    assert rates(ask(f"lessons test {OWN}"), "training") == {"with": (10, 10), "without": (10, 10)}
    assert main(["lessons", "test", OWN, "--task-ids", "t1"]) == 2
    assert "'t1' is not a task that can be shown" in capsys.readouterr().err
