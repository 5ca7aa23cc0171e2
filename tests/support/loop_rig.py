"""The whole loop around components that keep only the bare protocols."""

from contextlib import contextmanager

import ksi
from ksi.memory.store import Store
from ksi.testing import ScriptedModel

STORE = "store.sqlite"


class Runtime:
    """Answers with `answer(task, generation, memory)`, and records each seed package."""

    def __init__(self, answer=lambda task, generation, memory: f"my answer to {task.prompt}"):
        self.answer = answer
        self.seeds = {}

    def run_task(self, *, generation, agent_id, task, agent_seed_package, experiment_name, **kw):
        self.seeds[generation, task.id] = agent_seed_package
        return self.answer(task, generation, agent_seed_package.get("memory_md", ""))

    def memory(self, generation, task_id):
        return self.seeds[generation, task_id].get("memory_md", "")


class Evaluator:
    """Returns `verdict(task, output)`. By default every attempt fails, with feedback."""

    def __init__(self, verdict=None):
        self.verdict = verdict or (lambda task, output: failed(f"feedback on {task.prompt}"))

    def evaluate(self, *, task, model_output, **kwargs):
        return self.verdict(task, model_output)


def failed(feedback="", **more):
    return {"native_score": 0.0, "feedback": feedback, **more}


def tasks_named(*names):
    return [ksi.TaskSpec(f"id-{name}", prompt=f"problem {name}") for name in names]


def run_loop(
    tasks, *, runtime=None, evaluator=None, llm=None, strategy=None, persistence=None, **config
):
    config = {"num_generations": 2, "knowledge_db_path": STORE, **config}
    return ksi.run(
        ksi.GenerationConfig(**config),
        tasks,
        runtime=runtime or Runtime(),
        evaluator=evaluator or Evaluator(),
        llm=llm or ScriptedModel(),
        strategy=strategy,
        persistence=persistence,
    )


@contextmanager
def stored(path=STORE):
    """The store's latest experiment."""
    with Store(path) as store:
        yield store.experiments()[-1]
