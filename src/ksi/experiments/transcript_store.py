"""Keeps each transcript in an experiment, as a task with one attempt, and reads it back."""

import json
import re
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from ksi.files.exported import BEGIN, END
from ksi.knowledge.cases import Case
from ksi.knowledge.forums import Author
from ksi.knowledge.lesson_set import HEADING
from ksi.knowledge.reading import render_cases
from ksi.memory.attempts import Attempt, Grade, Score
from ksi.memory.parity import Gate
from ksi.memory.records import VisibleAttempt, VisiblePrompt
from ksi.memory.store import Experiment
from ksi.memory.tasks import StoredTask
from ksi.models import RuntimeResult, TaskSpec, TaskTrace
from ksi.orchestrator.gating import abridged
from ksi.orchestrator.learning.state import GenerationState
from ksi.orchestrator.run import Run
from ksi.text import clip, well_formed, without_attachments, without_lines_of
from ksi.text.json_values import Json
from ksi.text.redaction import MASK, scrub_data, scrubber_for
from ksi.transcripts.records import LoggedAttempt
from ksi.transcripts.transcript import Transcript

_STATEMENT_CHARS, _TEXT_CHARS, _NAME_CHARS, _SECRET_CHARS = 2_000, 20_000, 40, 200
_PREVIEW_CHARS = 3_000
_SERVED_HEADINGS = (HEADING, "## Lessons from other tasks")
_ABOUT_LOGS = (
    "These attempts are logs of real work, and most have no grader's feedback. Where an outcome "
    "is unknown, go by what the user corrected, and by the commands that failed and what mended "
    "them. What the task's own instructions already say is no lesson."
)


def store_transcript(
    experiment: Experiment,
    gate: Gate,
    logged: LoggedAttempt,
    *,
    path: Path,
    generation: int,
    position: int,
) -> None:
    spec, result, grade = _as_attempt(logged, path)
    task_id, database = spec.id, experiment.database
    task = StoredTask(
        id=task_id,
        position=position,
        holdout=False,
        fingerprint=logged.fingerprint,
        statement=clip(spec.prompt, _STATEMENT_CHARS),
        keywords="",
        spec=database.put_json(vars(spec)),
        files=database.put_json({}),
    )
    trace = _trace(generation, task.agent_id, task_id, result, grade)
    experiment.tasks.add([task])
    visible = abridged(_admitted(gate, trace))
    experiment.attempts.add_graded(generation, task_id, Attempt(result), grade, visible)
    if logged.score is not None:
        experiment.lessons.mark_shown(generation, task_id, scrub_data(logged.lesson_ids))


def as_the_learner_reads_it(logged: LoggedAttempt, path: Path, gate: Gate) -> str:
    """A transcript as the learner's prompt would show it, within a budget that suits a terminal."""
    spec, result, grade = _as_attempt(logged, path)
    case = Case(_admitted(gate, _trace(1, "", spec.id, result, grade)), spec.prompt)
    return render_cases([case], _PREVIEW_CHARS, names=[spec.id]).text


def _as_attempt(logged: LoggedAttempt, path: Path) -> tuple[TaskSpec, RuntimeResult, Grade]:
    """Secrets go first, since half of one would not be recognised in a text that was cut."""
    parts = _scrubbed(logged.transcript, logged.feedback, str(path), path.stem)
    said, feedback, origin, name = _shortened(parts)
    conversation = Transcript(**said)
    task_id = f"{re.sub(r'[^0-9A-Za-z_-]+', '_', name)[:_NAME_CHARS]}-{logged.fingerprint[:10]}"
    prompt = _without_served_sections("\n\n".join(conversation.prompt))
    meta = {"transcript_file": origin, "system_prompt": "\n\n".join(conversation.system)}
    return (
        TaskSpec(task_id, prompt=prompt, metadata={"transcript_file": origin}),
        RuntimeResult(conversation.answer, conversation.steps, meta),
        Grade(logged.score, {"feedback": feedback} if feedback else {}),
    )


def _trace(
    generation: int, agent_id: str, task_id: str, result: RuntimeResult, grade: Grade
) -> TaskTrace:
    return TaskTrace(
        generation,
        agent_id,
        task_id,
        model_output=result.output,
        eval_result=grade.result,
        native_score=grade.score,
        tool_trace=result.tool_trace,
    )


class TranscriptsState(GenerationState):
    """A generation whose attempts are transcripts."""

    def __init__(self, run: Run, generation: int) -> None:
        super().__init__(run, generation)
        run.tasks = {task_id: TaskSpec(task_id) for task_id in self.attempts}

    def whole(self, author: Author) -> Author:
        """The user's message is the task, and the system prompt is read beside it."""
        case = author.case
        task_id, key = author.task.id, self.attempts[author.task.id].key
        trace = self.run.experiment.attempts.trace(
            Score(self.generation, task_id, self._score_of(task_id), None, None, key)
        )
        system_prompt = self._without_lessons(trace.runtime_meta["system_prompt"])
        prompts = (VisiblePrompt(role="system", text=system_prompt),) if system_prompt else ()
        whole = replace(
            case,
            attempt=_admitted(self.run.gate, trace).model_copy(update={"prompts": prompts}),
            statement=self._without_lessons(self.run.experiment.tasks.spec(task_id).prompt),
            background=f"{_ABOUT_LOGS}\n{case.background}".strip(),
        )
        return replace(author, case=whole)

    def _without_lessons(self, text: str) -> str:
        return without_lines_of(self._lesson_texts, _without_served_sections(text))

    @cached_property
    def _lesson_texts(self) -> str:
        versions = chain(*self.run.experiment.lessons.histories().values())
        return "\n".join(each.text for each in versions if each.generation < self.generation)

    def _score_of(self, task_id: str) -> float | None:
        attempt = self.attempts[task_id]
        return attempt.score if attempt.graded else None


def _without_served_sections(text: str) -> str:
    """Remove an exported section, and a list of lessons under the heading that KSI gives it."""
    before, _, rest = text.partition(BEGIN)
    kept, in_list = [], False
    for line in (before + (rest.partition(END)[2] if END in rest else rest)).splitlines():
        is_entry = not line.strip() or line.startswith(("- ", "  "))
        in_list = line.rstrip().endswith(_SERVED_HEADINGS) or (in_list and is_entry)
        if not (in_list and is_entry):
            kept.append(line.rpartition("## ")[0] if in_list else line)
    return "\n".join(kept).strip()


def _admitted(gate: Gate, trace: TaskTrace) -> VisibleAttempt:
    """In a run, no score means a fault, and the gate drops the attempt. In a log it is usual."""
    visible = gate.admit(replace(trace, native_score=trace.native_score or 0.0), holdout=False)
    assert visible is not None
    if trace.native_score is None:
        return visible.model_copy(update={"graded": False, "solved": False})
    return visible


def _scrubbed(conversation: Transcript, *texts: str) -> list[Any]:
    """Some secrets are known only by the name of the tool's argument that holds them."""
    steps = [_with_text_arguments(step) for step in conversation.steps]
    inputs = [step["tool_input"] for step in steps if "tool_input" in step]
    short = [(i, name) for i in inputs for name, text in i.items() if len(text) <= _SECRET_CHARS]
    named = [f'{name}="{arguments[name]}"' for arguments, name in short]
    parts = [vars(replace(conversation, steps=steps)), *texts]
    clean = scrubber_for([parts, named])
    for (arguments, name), assignment in zip(short, named, strict=True):
        if clean(assignment) == f'{name}="{MASK}"':
            arguments[name] = MASK
    return list(clean(parts))


def _with_text_arguments(step: Json) -> Json:
    if "tool_input" not in step:
        return step
    texts = {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in step["tool_input"].items()
    }
    return step | {"tool_input": texts}


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {well_formed(key): _shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item) for item in value]
    return (
        clip(well_formed(without_attachments(value)), _TEXT_CHARS) if type(value) is str else value
    )
