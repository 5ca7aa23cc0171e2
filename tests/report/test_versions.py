"""What is shipped is the version that was measured, and it holds nobody's data."""

import json
import random
import re
from contextlib import suppress
from pathlib import Path

import pytest
from support.loop_rig import STORE, Evaluator, Runtime, failed, run_loop
from support.report_rig import json_from, ksi_on

import ksi
from ksi.errors import Cancelled, InputError
from ksi.memory.records import Evidence
from ksi.orchestrator.strategy import DirectStrategy
from ksi.testing import ScriptedModel

HOLDOUTS = [f"h{number}" for number in range(8)]
WORDS = "card fee rate pin refund cash limit wallet".split()  # noqa: SIM905
ODD = ["3.10", "no", "a: b", "#ops", "é\u2028😀", '"q"', "x\r\ny", "---", "- z", "__a__", "\\n\x7f"]


class Writing(DirectStrategy):
    """Calls `write(ctx)` in place of the distiller."""

    def __init__(self, write):
        self.distill = write


def story(*texts, **config):
    """Each generation replaces the lesson. "good" solves all hold-outs, "bad" none, else half."""

    def write(ctx):
        for each in ctx.knowledge.lessons():
            ctx.knowledge.retire_lesson(each.id)
        ctx.knowledge.add_lesson(texts[ctx.generation - 1])

    def verdict(task, memory):
        solved = "good" in memory or ("bad" not in memory and task.id < "h4")
        return {"native_score": float(solved and task.id != "train")}

    run_loop(
        [ksi.TaskSpec(each, prompt=f"problem {each}") for each in ["train", *HOLDOUTS]],
        runtime=Runtime(lambda task, generation, memory: memory or "nothing"),
        evaluator=Evaluator(verdict),
        strategy=Writing(write),
        holdout_task_ids=HOLDOUTS,
        num_generations=len(texts),
        **config,
    )


def test_an_untried_result_has_no_verdict_and_an_earlier_version_can_be_named(capsys, caplog):
    story("good", "bad")
    result = ksi.load_knowledge(STORE)
    verdict = json_from(capsys, STORE, "status")["verdict"]
    assert (verdict["contrast"], result.for_task("x")[-3:]) == (None, "bad")
    assert ksi_on(STORE, "export", "--lessons", "untried") == 0
    said = [verdict["headline"], capsys.readouterr().out, caplog.text]
    said += [ksi.load_knowledge("untried").measurement]
    assert all(f"Version {result.version} is untried" in each for each in said)

    earlier = re.search(r"Version (\w+) scored 1.00 on 8", "\n".join(verdict["lines"]))[1]
    assert json_from(capsys, STORE, "status", "--lessons-version", earlier)["verdict"]["contrast"]
    assert ksi_on(STORE, "export", "--lessons", "tried", "--lessons-version", earlier[:6]) == 0
    saved = ksi.load_knowledge("tried")
    assert (saved.version, saved.for_task("x")[-4:]) == (earlier, "good")
    assert "scored 1.00 on 8 hold-outs, against 0.50" in saved.measurement


def test_a_version_that_did_harm_needs_force_and_a_mended_one_is_measured_anew(capsys):
    story("good", "bad", measure_final_lessons=True)
    assert ksi_on(STORE, "export", "--lessons", "lessons") == 2
    assert "scored 0.00 on 8 hold-outs, against 0.50" in capsys.readouterr().err
    with pytest.raises(InputError, match="force=True"):
        ksi.load_knowledge(STORE)
    harmful = ksi.load_knowledge(STORE, force=True)
    with pytest.raises(InputError, match="force=True"):
        harmful.save("lessons")
    assert not Path("lessons").exists()

    ksi_on(STORE, "lessons", "add", "good")
    assert "untried" in ksi.load_knowledge(STORE).measurement
    story("good", "bad", measure_final_lessons=True, resume=True)
    assert "scored 1.00" in ksi.load_knowledge(STORE).measurement
    assert ksi.load_knowledge(STORE, version=harmful.version, force=True).for_task("")[-3:] == "bad"


def wording(draw):
    return " ".join([draw.choice(WORDS), *draw.sample(WORDS + ODD, draw.randint(0, 4)), "end"])


def fields(draw):
    chosen = {
        "applies_when": draw.choice(["", *ODD]),
        "does_not_apply_when": draw.choice(["", "", wording(draw)]),
        "always": draw.random() < 0.2,
        "step": draw.choice(["", "", "", "draft"]),
        "kind": draw.choice(["checks", "rejected_hypotheses"]),
        "confidence": draw.choice(["high", "medium", "low"]),
    }
    return chosen | {"evidence": [Evidence(quote="seen", task_id=f"t{draw.randint(3, 8)}")]}


@pytest.mark.parametrize("seed", range(10))
def test_a_holdout_was_measured_with_the_text_that_every_way_out_gives(seed):
    draw = random.Random(seed)
    prompts = {f"t{n}": f"Route: {' '.join(draw.sample(WORDS, 2))} {n}" for n in range(9)}
    holdouts, generations = ["t0", "t1", "t2"], draw.randint(1, 3)

    stops = [Cancelled("interrupted")] * draw.randint(0, 1)

    def write(ctx):
        draw = random.Random(f"{seed} {ctx.generation}")
        form = draw.choice(["list", "list", "plain", "answer"])
        ctx.knowledge.present(most_lessons=draw.choice([None, None, 1, 3]), form=form)
        for each in ctx.knowledge.lessons()[:2]:
            ctx.knowledge.revise_lesson(each.id, text=wording(draw), active=draw.random() < 0.5)
        for _ in range(draw.choice([2, 40])):
            ctx.knowledge.add_lesson(wording(draw), **fields(draw))
        if stops:
            raise stops.pop()

    def twins(prompt):
        same = [{"op": "add", "text": "fee first", "applies_when": each} for each in WORDS[:3]]
        return {"operations": same} if prompt.schema == "Distillation" else None

    runtime = Runtime(lambda task, generation, memory: f"{len(memory) > 0}")
    settings = {
        "runtime": runtime,
        "evaluator": Evaluator(
            lambda _, said: failed("Look again.", native_score=0.5 * (said == "True"))
        ),
        "llm": ScriptedModel(twins),
        "strategy": [Writing(write), Writing(write), "direct", "knowledge", "tested"][seed % 5],
        "memory_tokens": draw.choice([None, 40, 400]),
        "holdout_task_ids": holdouts,
        "num_generations": generations,
        "measure_final_lessons": True,
    }
    tasks = [ksi.TaskSpec(task_id, prompt=prompt) for task_id, prompt in prompts.items()]
    with suppress(Cancelled):
        run_loop(tasks, **settings)
    run_loop(tasks, resume=True, **settings)
    if draw.random() < 0.5:
        ksi_on(STORE, "lessons", "add", f"Mine: {wording(draw)}")
        run_loop(tasks, resume=True, **settings)

    last, _ = max(runtime.seeds)  # A strategy may end the run early.

    def check(source, runtime, generation):
        knowledge = ksi.load_knowledge(source)
        written = ksi_on(source, "export", "--text", "text.txt") == 0
        fixed = Path("text.txt").read_bytes().decode() if written else ""
        for task_id in holdouts:
            package, served = (
                runtime.seeds[generation, task_id],
                knowledge.for_task(prompts[task_id]),
            )
            assert served == knowledge.select(prompts[task_id]).text == package.get("memory_md", "")
            assert served.by_step == package.get("memory_by_step", {})
            assert (
                served.startswith(fixed) if knowledge.lesson_set.layout().pool else served == fixed
            )
        return knowledge.version

    assert ksi_on(STORE, "export", "--lessons", "lessons", "--bundle", "bundle.json") == 0
    (version,) = {check(each, runtime, last) for each in (STORE, "lessons", "bundle.json")}
    assert "untried" not in ksi.load_knowledge("lessons").measurement

    files = sorted(Path("lessons").glob("*.md"))
    for path in files:
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n") + b" \r\n")
    assert check("lessons", runtime, last) == version

    files.pop(draw.randrange(len(files))).unlink()
    Path("lessons/mine.md").write_text(f"---\nalways: true\n---\n{wording(draw)}")
    assert "untried" in ksi.load_knowledge("lessons").measurement
    again = Runtime()
    run_loop(
        tasks,
        runtime=again,
        strategy=Writing(lambda ctx: None),
        knowledge_db_path="again.sqlite",
        seed_bundle_path="lessons",
        memory_as_served=True,
        num_generations=1,
    )
    assert check("lessons", again, 1) != version


DETAILS = {
    "name": ["Marguerite Okonkwo", "Priya Raman", "Thaddeus Villanueva"],
    "address": ["12 Elm Street", "48 Larkspur Avenue", "7 Quince Road"],
    "mail": ["okon@post.test", "praman@post.test", "thad@post.test"],
    "phone": ["+44 20 7946 0958", "(415) 555-0132", "+1 212 555 0187"],
    "card": ["4111 1111 1111 1111", "5555555555554444", "3782 822463 10005"],
    "iban": ["GB29 NWBK 6016 1331 9268 19", "DE89370400440532013000", "NL91ABNA0417164300"],
}


def planted(task, place):
    return DETAILS.get(task.id, "---")[place]


@pytest.mark.parametrize("strategy", ["direct", "knowledge", "tested", "plugin"])
def test_no_planted_detail_reaches_another_task_or_a_file(strategy):
    """Each task has one kind of detail: one value in its input, its output and its feedback."""
    tasks = [
        ksi.TaskSpec(kind, prompt=f"Help with {given}") for kind, (given, *_) in DETAILS.items()
    ]
    tasks.append(ksi.TaskSpec("new", prompt="Help me too"))
    values = [value for each in DETAILS.values() for value in each]

    def copies(text):
        lines = [line for line in text.splitlines() if any(each in line for each in values)]
        return [*(each[-200:] for each in lines), "The right queue is Card Arrival."]

    def learner(prompt):
        if prompt.schema == "Distillation":
            added = [{"op": "add", "text": each, "evidence": [1]} for each in copies(prompt.user)]
            return {"operations": added[-8:]}
        return (
            None
            if prompt.schema
            else "".join(f"<lesson>{e}</lesson>" for e in copies(prompt.user)[-3:])
        )

    def write(ctx):
        for each in ctx.knowledge.attempts():
            for text in copies(f"{ctx.statement(each.task_id)}\n{each.answer}\n{each.feedback}"):
                ctx.knowledge.add_lesson(text, evidence=[Evidence(quote=each.feedback)])

    def answer(task, generation, memory):
        shown.append((task.id, json.dumps(runtime.seeds[generation, task.id])))
        return f"I looked up {planted(task, 1)}." + " Routed." * ("Card Arrival" in memory)

    def verdict(task, output):
        feedback = f"Wrong, it was {planted(task, 2)}.\nThe right queue is Card Arrival."
        return {"native_score": 0.5 * ("Routed" in output), "feedback": feedback}

    runtime, shown = Runtime(answer), []
    run_loop(
        tasks,
        runtime=runtime,
        evaluator=Evaluator(verdict),
        llm=ScriptedModel(learner),
        strategy=Writing(write) if strategy == "plugin" else strategy,
        holdout_task_ids=["new"],
    )
    formats = ("lessons", "bundle", "skill", "agents-md", "text")
    assert ksi_on(STORE, "export", *(f"--{name}=out/{name}" for name in formats)) == 0

    saved = "".join(each.read_text() for each in Path("out").rglob("*") if each.is_file())
    saved += repr(ksi.load_knowledge(STORE).lessons)
    assert "Card Arrival" in runtime.memory(2, "new") and "Card Arrival" in saved
    assert [each for each in [*values, "Help with"] if each in saved] == []
    for task_id, package in shown:
        others = set(values) - set(DETAILS.get(task_id, ()))
        assert [each for each in others if each in package] == []


def test_a_seeded_lesson_whose_author_read_a_holdout_is_left_out(caplog):
    tasks = [ksi.TaskSpec(each, prompt=f"{each} " * 400) for each in ("one", "two", "three")]
    cites_one = {"operations": [{"op": "add", "text": "Hum.", "evidence": [1]}]}
    model = ScriptedModel(lambda prompt: cites_one if prompt.schema == "Distillation" else None)
    run_loop(tasks[:2], llm=model, strategy="direct", num_generations=1)
    ksi_on(STORE, "export", "--lessons", "lessons")

    for holdout in tasks:
        runtime = Runtime()
        run_loop(
            [ksi.TaskSpec("other", prompt="other"), ksi.TaskSpec("renamed", prompt=holdout.prompt)],
            runtime=runtime,
            seed_bundle_path="lessons",
            holdout_task_ids=["renamed"],
            num_generations=1,
        )
        assert ("Hum." in runtime.memory(1, "renamed")) == (holdout.id == "three")
