"""What the forums add to the distiller's reading, and what their authors may say."""

import re

from support.loop_rig import Runtime, run_loop, stored, tasks_named

from ksi.models import RuntimeResult
from ksi.testing import ScriptedModel, citing_reply


def working(task, generation, memory):
    steps = [
        {"type": "tool_call", "tool_name": "bash", "tool_input": f"step {n} of {task.prompt}"}
        for n in range(8)
    ]
    return RuntimeResult("Done.", steps)


def prompts_of(strategy, script=lambda prompt: None, **config):
    model = ScriptedModel(script)
    config |= {"runtime": Runtime(working), "num_generations": 1}
    run_loop(tasks_named(*"abc"), llm=model, strategy=strategy, **config)
    return model.prompts


def cross_task_distillation(prompts):
    shared = (each for each in prompts if "new tasks of one family" in each.system)
    return next(shared).user


def number_of(prompt, start):
    return int(re.search(rf"^\[(\d+)\] {re.escape(start)}", prompt.user, re.MULTILINE)[1])


def test_the_distiller_reads_all_that_it_would_without_forums_and_the_posts_besides():
    with_forums = cross_task_distillation(prompts_of("knowledge"))
    without_posts = re.sub(r"\n<post>.*?</post>", "", with_forums, flags=re.DOTALL)

    assert with_forums.count("<post>") == 9
    assert without_posts == cross_task_distillation(prompts_of("direct"))


def test_a_long_attempt_is_read_whole_by_its_own_post_and_the_cross_task_distiller_alone():
    def long_work(task, generation, memory):
        call = {"type": "tool_call", "tool_name": "bash", "tool_input": "make"}
        steps = [call | {"tool_output": f"part {n}: " + "word " * 180} for n in range(20)]
        return RuntimeResult("Done.", steps)

    model = ScriptedModel()
    run_loop(tasks_named("a"), llm=model, runtime=Runtime(long_work), num_generations=1)

    whole = [each for each in model.prompts if all(f"part {n}:" in each.user for n in range(20))]
    assert [each.schema for each in whole] == ["TaskPost", "Distillation"]
    assert all("[... left out" in each.user for each in model.prompts if each not in whole)


def test_peers_are_read_in_the_first_round_only_if_it_is_the_last():
    for rounds, readers in [(1, "CrossTaskPost"), (2, "CrossTaskAnswer")]:
        config = {"cross_task_forum_rounds": rounds, "experiment_name": f"rounds-{rounds}"}
        prompts = prompts_of("knowledge", **config)
        assert {each.schema for each in prompts if "--- Peer A" in each.user} == {readers}


def test_a_post_may_cite_a_peers_task_attempt_and_post_and_each_stays_with_its_own():
    def script(prompt):
        if prompt.schema != "CrossTaskAnswer" or "[1] (task) problem a" not in prompt.user:
            return None
        starts = ["(task) problem b", "(grader feedback) feedback on problem b"]
        last_post = int(re.findall(r"^\[(\d+)\] \(post\)", prompt.user, re.MULTILINE)[-1])
        cited = [*(number_of(prompt, each) for each in starts), last_post]
        return citing_reply(prompt) | {"evidence": cited}

    attempts = cross_task_distillation(prompts_of("knowledge", script)).split("--- Attempt")

    (own,) = [each for each in attempts if "Task: problem a" in each]
    assert "problem b" not in own
    with stored() as experiment:
        task, feedback, post = experiment.posts.get("g1-cross_task-r2-agent-0").evidence
        assert (task.quote, task.task_id, feedback.task_id) == ("problem b", "id-b", "id-b")
        assert experiment.posts.get(post.post_id).text == post.quote


def test_an_author_with_nothing_to_add_posts_nothing_and_is_not_asked_again():
    replies = {"TaskPost": {"assumption": "It held."}, "CrossTaskAnswer": {"claim": ""}}
    prompts = prompts_of("knowledge", lambda prompt: replies.get(prompt.schema))

    assert sum(each.schema in replies for each in prompts) == 6
    with stored() as experiment:
        assert {post.round for post in experiment.posts.all()} == {1}
        assert not experiment.steps.dropped_counts()
