import json
import time
import zlib
from pathlib import Path

import pytest
from support.model_server import ModelServer, Say
from support.served_loop import with_citing_forums, write_tasks

import ksi
from ksi.cli import main
from ksi.files.exported import BEGIN, END
from ksi.memory.store import open_experiment

SECRET = "ghp_" + "a1B2c3D4e5" * 4


def chat(number, **more):
    ask = {"role": "user", "content": f"Where is parcel {number}?"}
    return {"messages": [ask, {"role": "assistant", "content": f"At depot {number}."}], **more}


def write(name, *records):
    Path(name).write_text("".join(json.dumps(each) + "\n" for each in records))
    return name


def distillations(server):
    return [asked.text for asked in server.requests if "--- Attempt" in asked.text]


@pytest.fixture
def server():
    with ModelServer(with_citing_forums(lambda asked: "ok")) as server:
        yield server


def learn(server, *arguments):
    return main(["learn", *arguments, *server.flags()])


def test_transcripts_become_an_ordinary_experiment_with_lessons(server, capsys):
    policy = {"system": "Never promise a date."}
    write("a.jsonl", chat(1, score=1, **policy), chat(2, score=0, feedback="Wrong depot."), chat(3))
    with Path("a.jsonl").open("a") as file:
        file.write('{"messages": [')
    assert learn(server, "a.jsonl") == 0

    (prompt,) = distillations(server)
    for expected in (": solved", ": not solved", ": outcome unknown", "Wrong depot."):
        assert prompt.count(expected) == 1
    assert policy["system"] in prompt
    out = capsys.readouterr().out
    assert "3 new, 2 of them with a score" in out
    assert "1 damaged record\n             a.jsonl, line 4" in out
    for command in ("status", "lessons", "report -o a.html", "export --bundle a.json --csv a.csv"):
        assert main(command.split()) == 0
    assert "At depot 1." in ksi.load_knowledge("a.json").for_task("Where is my parcel?")


@pytest.mark.parametrize("order", [("a", "b"), ("b", "a")])
def test_a_fork_that_a_later_run_reads_pays_only_for_what_it_adds(order, server):
    def session(name, *texts):
        roles = ("user", "assistant") * (len(texts) // 2)
        said = ({"role": role, "content": text} for role, text in zip(roles, texts, strict=True))
        write(name, *({"type": it["role"], "sessionId": name, "message": it} for it in said))

    shared = ("Run the tests.", "Ran pytest.", "No, use tox.", "Ran it.")
    session("a", *shared)
    session("b", *shared, "Now the docs.", "Built them.")

    read = []
    for name in (*order, *order):
        server.requests.clear()
        assert learn(server, name) == 0
        read.append("".join(distillations(server)))

    assert [sum(words in each for each in read) for words in ("use tox", "the docs.")] == [1, 1]
    assert read[2:] == ["", ""]


def test_more_files_cost_only_what_is_new_and_see_the_earlier_lessons(server):
    learn(server, write("a.jsonl", chat(1)))
    assert main(["learn", write("renamed.jsonl", chat(1))]) == 0
    assert len(server.requests) == 1

    assert main(["learn", "a.jsonl", write("b.jsonl", chat(1), chat(2))]) == 0
    _, second = distillations(server)
    lessons, _, attempts = second.partition("--- Attempt")
    assert ("depot 1" in lessons, "depot 1" in attempts, "depot 2" in attempts) == (
        True,
        False,
        True,
    )


@pytest.mark.parametrize(
    "form", ["## Lessons from other tasks\n\n- {}\n  More.", BEGIN + "\n{}\n" + END]
)
def test_lessons_that_were_served_in_the_logs_are_not_read(server, form):
    served = [form.format(f"served lesson {number}") for number in range(2)]
    records = [chat(n, system=f"Be kind.\n\n{text}\n\nSign off.") for n, text in enumerate(served)]
    assert learn(server, write("a.jsonl", *records)) == 0

    (prompt,) = distillations(server)
    assert "served lesson" not in prompt and "Task: Where is parcel 1?" in prompt
    assert prompt.count("Be kind.") == prompt.count("Sign off.") == 1


def test_a_dry_run_calls_and_stores_nothing(server, capsys):
    assert learn(server, write("a.jsonl", chat(1)), "--dry-run", "--price", "1,5") == 0
    assert "1 call, 5,0" in capsys.readouterr().out
    assert (server.requests, Path("runtime_state").exists()) == ([], False)

    learn(server, "a.jsonl")
    assert learn(server, write("b.jsonl", chat(1), chat(2)), "--dry-run") == 0
    assert "1 new, 0 of them with a score; 1 stored before" in capsys.readouterr().out
    with open_experiment("learned") as experiment:
        assert (len(experiment.tasks.by_id), len(server.requests)) == (1, 1)


def test_a_cap_stops_it_and_resuming_reads_each_transcript_once(server, capsys):
    write("a.jsonl", *map(chat, range(110)))
    assert learn(server, "a.jsonl", "--max-tokens", "1", "--max-concurrent-forum-tasks", "1") == 3
    assert len(server.requests) == 1
    assert "learn --resume --max-tokens" in capsys.readouterr().err
    Path("a.jsonl").unlink()

    assert main(["learn", "--resume", "--max-tokens", "1000000"]) == 0
    assert sum(prompt.count("--- Attempt") for prompt in distillations(server)) == 110
    with open_experiment("learned") as experiment:
        assert (experiment.state, experiment.finished_generations) == ("finished", 2)
        assert experiment.ledger.total().usage == server.total_billed


def test_calls_that_start_together_count_towards_the_cap(capsys):
    answer = with_citing_forums(lambda asked: "ok")

    def slow(asked):
        time.sleep(0.2)
        return answer(asked)

    write("a.jsonl", *map(chat, range(100)))
    with ModelServer(slow) as server:
        assert learn(server, "a.jsonl", "--price", "10,10", "--max-cost-usd", "0.02") == 3
    with open_experiment("learned") as experiment:
        spend = experiment.ledger.total()
    assert spend.priced_usd - spend.priced_usd / spend.calls < 0.02


def test_transcripts_that_one_model_failed_on_wait_for_another(server, capsys):
    with ModelServer(lambda asked: "I cannot.") as failing:
        assert learn(failing, write("a.jsonl", chat(1))) == 1
    assert "no reply of the model could be used" in capsys.readouterr().err
    assert learn(server, "--resume") == 0
    assert "with 1 lesson" in capsys.readouterr().out


def test_a_transcript_that_a_filter_refuses_is_named_and_the_others_are_read(capsys):
    usual = with_citing_forums(lambda asked: "ok")

    def filtering(asked):
        return Say("", stop="refusal") if "parcel 17?" in asked.text else usual(asked)

    with ModelServer(filtering) as server:
        assert learn(server, write("a.jsonl", *map(chat, range(30)))) == 0

    read = "".join(each for each in distillations(server) if "parcel 17?" not in each)
    assert [n for n in range(30) if f"parcel {n}?" not in read] == [17]
    assert capsys.readouterr().out.count("Not read:    a-") == 1


def test_another_model_does_not_get_the_first_ones_address(server, capsys):
    learn(server, write("a.jsonl", chat(1)))
    assert main(["learn", write("b.jsonl", chat(2)), "--model", "openai-compatible/other"]) == 2
    assert "--base-url" in capsys.readouterr().err


def test_the_lessons_that_a_record_names_get_the_credit(server, capsys):
    learn(server, write("a.jsonl", chat(0)))
    main(["export", "--bundle", "lessons.json"])
    served = list(ksi.load_knowledge("lessons.json").select("Where is parcel 0?").ids)
    scores = [1, 1, 0, None]
    records = [chat(n, score=score, lessons=served) for n, score in enumerate(scores, 1)]
    write("b.jsonl", *records, chat(9, score=1, lessons=["Lgone"]))

    flags = ["--experiment-name", "live", "--seed-bundle-path", "lessons.json"]
    assert learn(server, "b.jsonl", *flags) == 0
    assert "'Lgone'" in capsys.readouterr().err
    with open_experiment("live") as experiment:
        credit = experiment.lessons.credit()[served[0]]
    assert (credit.shown, credit.solved) == (3, 2)


def test_a_secret_is_neither_sent_nor_stored(server):
    arguments = json.dumps({"cmd": SECRET, "password": "hunter2", "env": {"api_key": "hunter2b3c"}})
    call = {"id": "c", "function": {"name": "sh", "arguments": arguments}}
    messages = [
        {"role": "system", "content": "DB_PASSWORD=hunter2hunter2"},
        {"role": "user", "content": f"Use {SECRET}"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": f"{'x ' * 4_985}{SECRET}{' y' * 9_000}"},
        {"role": "assistant", "content": "I logged in with hunter2hunter2."},
    ]
    assert learn(server, write("a.jsonl", {"messages": messages, "feedback": SECRET})) == 0

    with open_experiment("learned") as experiment:
        blobs = [
            zlib.decompress(it) for (it,) in experiment.database.query("SELECT data FROM blobs")
        ]
        stored = [each.read_bytes() for each in experiment.database.path.parent.iterdir()]
    everything = b"".join([*blobs, *stored, server.requests[0].text.encode()])
    assert b"I logged in with [secret]." in everything
    assert (SECRET[:12].encode() in everything, b"hunter2" in everything) == (False, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name the files"),
        (["--resume"], "nothing to resume"),
        (["a.jsonl", "missing.jsonl"], "missing.jsonl: cannot read it"),
        (["a.jsonl", "notes.txt"], "notes.txt, line 1: not valid JSON"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(server, arguments, message, capsys):
    write("a.jsonl", chat(1))
    Path("notes.txt").write_text("Dear diary")
    assert learn(server, *arguments) == 2
    assert message in capsys.readouterr().err
    assert (server.requests, main(["status"])) == ([], 0)
    assert "There is no experiment" in capsys.readouterr().out


def test_runs_and_transcripts_keep_apart(server, capsys):
    learn(server, write("a.jsonl", chat(1)))
    assert main(["--resume", "--experiment-name", "learned"]) == 2
    assert main(["learn", "a.jsonl", "--solved-threshold", "0.5"]) == 2
    tasks = write_tasks([{"task_id": "q", "prompt": "Say yes.", "answer_only": True}])
    main([*tasks, *server.flags(), "--evaluator", "none", "--generations", "1"])
    assert learn(server, "a.jsonl", "--experiment-name", "ksi") == 2
    err = capsys.readouterr().err
    for message in ("use ksi learn", "another --solved-threshold", "is a run on tasks"):
        assert message in err
