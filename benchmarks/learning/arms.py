"""The arms. Each answers one draw's hold-outs, and the same evaluator grades them all."""

import csv
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from families import Draw, Row

import ksi
from ksi.cli.parser import config_from
from ksi.errors import KsiError
from ksi.knowledge.formats.instructions import write_section
from ksi.knowledge.versions import ExportOptions
from ksi.memory.search import index_builder
from ksi.memory.store import open_experiment
from ksi.report.knowledge import version_of
from ksi.tasks.loaders import load_tasks_for_source
from ksi.tasks.selection import select_tasks

AGENTS_MD = "-agents-md"
DEFAULT_FLAGS = {"generations": 1, "agent_temperature": 0.0}


@dataclass(frozen=True)
class Result:
    """`solved` has an entry for each hold-out. An unscored one is not solved."""

    solved: list[bool]
    unscored: int = 0
    learning_tokens: int = 0
    answering_tokens: int = 0


@dataclass(frozen=True)
class Trial:
    """One seed's draw, the folder of its files, and the user's flags of `ksi run`."""

    seed: int
    draw: Draw
    folder: Path
    flags: dict[str, Any]

    def write_tables(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, rows in {"training": self.draw.training, "holdouts": self.draw.holdouts}.items():
            with (self.folder / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([Row._fields, *rows])

    def config(self, arm: str, **own: Any) -> ksi.GenerationConfig:
        tables = {
            "task_source": "table",
            "tasks_path": self.folder / "training.csv",
            "holdout_path": self.folder / "holdouts.csv",
            "prompt_template": self.draw.template,
            "explanation_column": "explanation",
            "answer_match": "label",
        }
        store = {"experiment_name": arm, "knowledge_db_path": self.folder / f"{arm}.sqlite"}
        run = {"seed": self.seed, "resume": True}
        return config_from(DEFAULT_FLAGS | self.flags | tables | store | run | own)


def tasks_of(config: ksi.GenerationConfig) -> list[ksi.TaskSpec]:
    return load_tasks_for_source(**vars(config.to_args()))


def nearest(trial: Trial, *, by_vectors: bool) -> Result:
    """With no model: the answer of the nearest training row, by KSI's own search."""
    training = trial.draw.training
    index = index_builder(by_vectors)(row.text for row in training)
    found = [index.search(row.text, 1) or [0] for row in trial.draw.holdouts]
    copies = [training[positions[0]].answer for positions in found]
    pairs = zip(copies, trial.draw.holdouts, strict=True)
    return Result([copy == row.answer for copy, row in pairs])


def without_memory(trial: Trial, arm: str, preface: str = "") -> Result:
    template = f"{preface}\n{trial.draw.template}".strip()
    # A run needs a training task. Its tokens are not counted.
    own = {"no_memory": True, "generations": 1, "max_tasks": 1, "prompt_template": template}
    return _run(trial.config(arm, **own))


def with_strategy(trial: Trial, name: str) -> Result:
    return _run(trial.config(name, improvement_strategy=name, measure_final_lessons=True))


def from_agents_md(trial: Trial, arm: str) -> Result:
    """No memory, but the default AGENTS.md export of a strategy's run before each task."""
    name, path = arm.removesuffix(AGENTS_MD), trial.folder / f"{arm}.md"
    learned = with_strategy(trial, name)
    with open_experiment(name, trial.config(name).knowledge_db_path) as experiment:
        write_section(version_of(experiment), path, ExportOptions())
    text = re.sub(r"\{\w+\}", r"{\g<0>}", path.read_text(encoding="utf-8"))
    return replace(without_memory(trial, arm, text), learning_tokens=learned.learning_tokens)


def _run(config: ksi.GenerationConfig) -> Result:
    tasks = tasks_of(config)
    traces = ksi.run(config, tasks)
    last = max(trace.generation for trace in traces)
    final = {trace.task_id: trace for trace in traces if trace.generation == last}
    holdouts = [final.get(task.id) for task in select_tasks(tasks, config).holdout]
    scores = [trace and trace.native_score for trace in holdouts]
    if all(score is None for score in scores):
        cause = next((trace.error for trace in traces if trace.error), "no attempt has a score")
        raise KsiError(f"{config.experiment_name} scored no hold-out: {cause}")
    with open_experiment(config.experiment_name, config.knowledge_db_path) as experiment:
        held_out = {task.agent_id for task in experiment.tasks.by_id.values() if task.holdout}
        units = experiment.ledger.by_unit()
    learning = answering = 0
    for (generation, _, agent_id), spend in units.items():
        if generation < last and agent_id not in held_out:
            learning += spend.usage.total
        elif generation == last and agent_id in held_out:
            answering += spend.usage.total
    return Result(list(map(config.is_solved, scores)), scores.count(None), learning, answering)
