"""A generation of the strategy `tested`: rounds that propose candidates, and race them.

Each step follows from stored proposals and stored attempts, so a resumed search takes the same
path, and pays only for what is new.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from random import Random
from statistics import fmean
from typing import Any

from ksi.attempts.cancellation import run_all
from ksi.errors import ModelError
from ksi.knowledge import candidates, feedback
from ksi.knowledge.author import Author, Refusal
from ksi.knowledge.candidates import Candidate
from ksi.knowledge.cases import Case, group_cases
from ksi.knowledge.learner import PresentLessons
from ksi.knowledge.lesson_set import LessonSet
from ksi.knowledge.limits import interleaved
from ksi.knowledge.operations import Operation
from ksi.knowledge.race import Entry, Race
from ksi.knowledge.versions import lessons_after, presented, set_presentation
from ksi.memory.records import Lesson, Trial, TriedChange, VisibleAttempt
from ksi.memory.steps import stalled_key, trials_key
from ksi.memory.tasks import StoredTask
from ksi.orchestrator.learning.distillation import present_lessons
from ksi.orchestrator.learning.state import DISTILLER, GenerationState
from ksi.text import counted

log = logging.getLogger(__name__)

_TRIALS_FOR_A_TASK, _LEAST_TRIAL_TOKENS = 3, 100_000
_UNREPORTED_TOKENS = 500
_LATER_TEMPERATURE = 0.7
_SAMPLE_TASKS, _FEWEST_COMPARED = 48, 4
_FEWEST_READ, _ENOUGH_READ, _FEWEST_UNREAD = 3, 12, 4
_PROPOSALS_IN_A_ROUND, _WIDE_ROUNDS, _IDLE_ROUNDS = 2, 3, 4


def try_lessons(state: GenerationState) -> bool:
    """Commit the best lessons that the budget finds. Returns whether more trials could gain."""
    search = _Search(state)
    search.run()
    search.commit()
    return search.is_stalled or (search.budget.is_spent and search.has_gained)


def allowance(trial_tokens: int | None, tasks: int) -> tuple[int, int]:
    """Return the tokens and the attempts that trials may take. They end when both are used up."""
    if trial_tokens is None:
        return _LEAST_TRIAL_TOKENS, _TRIALS_FOR_A_TASK * tasks
    return trial_tokens, 0


class _Budget:
    """Counts what proposals and trials take, whether a call is made or found in the store."""

    def __init__(self, given: int | None, tasks: int, attempts: Sequence[VisibleAttempt]) -> None:
        self.tokens = 0
        self.is_spent = False
        self._most_tokens, self._attempts_left = allowance(given, tasks)
        self._counted = {each.key for each in attempts}
        self._usual_tokens = fmean([_tokens(each) for each in attempts] or [0])

    def covers(self, attempts: int) -> bool:
        fits = self.tokens + attempts * self._usual_tokens <= self._most_tokens
        self.is_spent |= not (fits or attempts <= self._attempts_left)
        return not self.is_spent

    def count(self, attempts: Iterable[VisibleAttempt]) -> None:
        if new := {e.key: _tokens(e) for e in attempts if e.key not in self._counted}:
            self._counted.update(new)
            self.tokens += sum(new.values())
            self._attempts_left = max(self._attempts_left - len(new), 0)
            self._usual_tokens = fmean(new.values())


class _Search:
    """`present` is the best set so far, and `latest` has each task's last attempt with one."""

    def __init__(self, state: GenerationState) -> None:
        self._state, self._run = state, state.run
        experiment, generation = self._run.experiment, state.generation
        self._random = Random(f"trials {self._run.config.seed} {generation}")
        self._usual = presented(experiment, 0, ())
        active = (each for each in state.lessons.values() if each.active)
        self.present = presented(experiment, generation - 1, active)
        self._latest = {
            each.task_id: each
            for each in experiment.attempts.visible(through_generation=generation)
        }
        own = list(state.attempts.values())
        self.budget = _Budget(self._run.config.trial_tokens, len(self._latest), own)
        served = lessons_after(experiment, generation - 1).version
        self._made = {(each.task_id, served, each.repeat) for each in own}
        self.tried: list[TriedChange] = []
        self._refusals: list[Refusal] = []
        self._raced: set[tuple[str, str]] = set()
        self._asked = self._answered = 0
        cases = [state.case_of(each, whole=False) for each in self._latest.values()]
        self._has_labels = feedback.has_labels([each for each in cases if each.failed])
        self._failures = {key: each for key, each in self._latest.items() if not each.solved}
        self._waiting = [self._checked(each) for each in candidates.quoted(cases)]
        self._offered = list(self._waiting)

    @property
    def has_gained(self) -> bool:
        return any(each.trial.kept for each in self.tried)

    @property
    def is_stalled(self) -> bool:
        """Whether the model gave no usable reply, and nothing else was kept."""
        return self._asked > 0 and not (self._answered or self.has_gained)

    def run(self) -> None:
        race, idle = self._new_race(), 0
        while race and idle < _IDLE_ROUNDS and self.budget.covers(race.first_block):
            if not any(not each.solved or each.turns > 1 for each in race.baseline.values()):
                return
            if self._round(race, idle):
                race, idle = self._new_race(), 0
            else:
                idle += 1

    def commit(self) -> None:
        state, steps = self._state, self._run.experiment.steps
        kept = {each.id: each for each in self.present.lessons}
        retired = {"active": False, "operation": "retire", "generation": state.generation}
        versions = [
            each.model_copy(update={**retired, "reason": "trials did as well without it"})
            for each in state.lessons.values()
            if each.active and each.id not in kept
        ]
        versions += [e for e in kept.values() if e.trials[-1:] != _trials_of(state, e.id)[-1:]]
        key = trials_key(state.generation)
        with self._run.experiment.database.transaction():
            state.commit(key, versions)
            form = {"most_lessons": self.present.most_lessons, "form": self.present.form}
            set_presentation(self._run.experiment, state.generation, **form)
            steps.delete(key)
            steps.put(key, [each.model_dump() for each in self.tried])
            if self.is_stalled:
                steps.put(stalled_key(state.generation), True)

    # Trials

    def _new_race(self) -> Race | None:
        """Attempt a sample with the present lessons. Failures get up to half of its places."""
        ids = self._random.sample(sorted(self._latest), len(self._latest))
        failed, solved = ([e for e in ids if self._latest[e].solved == s] for s in (False, True))
        some_failed = failed[: max(_SAMPLE_TASKS // 2, _SAMPLE_TASKS - len(solved))]
        sample = some_failed + solved[: _SAMPLE_TASKS - len(some_failed)]
        results = self._attempt(sample, [self.present], 0)
        baseline = {each.task_id: each for each in chain(*results or ()) if each.graded}
        if not baseline:
            return None
        self._latest |= baseline
        self._failures |= {key: each for key, each in baseline.items() if not each.solved}
        failing = sum(
            len(stratum) * fmean([not baseline[e].solved for e in stratum if e in baseline] or [0])
            for stratum in (failed, solved)
        )
        return Race(self.present, baseline, failing / len(ids), self._attempt)

    def _attempt(
        self, task_ids: Sequence[str], sets: Sequence[LessonSet], repeat: int
    ) -> list[list[VisibleAttempt]] | None:
        wanted = {(task_id, each.version, repeat) for task_id in task_ids for each in sets}
        if not self.budget.covers(len(wanted - self._made)):
            return None
        self._made |= wanted
        run, tasks = self._run, [self._run.experiment.tasks.by_id[each] for each in task_ids]

        def attempt(lessons: LessonSet) -> list[VisibleAttempt]:
            return run.attempt(tasks, partial(self._as_for_a_new_task, lessons), repeat + 1)

        results = run_all(attempt, sets, len(sets), run.cancellation)
        self.budget.count(chain(*results))
        return [list(map(_with_tokens, own[repeat :: repeat + 1])) for own in results]

    def _as_for_a_new_task(self, lessons: LessonSet, task: StoredTask) -> LessonSet:
        situation = self._state.task_data.situation_of(task)
        return candidates.without_own_words(lessons, task.id, situation)

    def _round(self, race: Race, idle: int) -> bool:
        """Race new candidates and waiting ones. Returns whether one was kept."""
        read = self._reading(race)
        written = self._proposals(read, self._right_answers(race))
        entrants = [*written, *self._waiting, *self._removals()[idle - 1 : idle]]
        self._waiting = []
        entries = {}
        for candidate in entrants:
            lessons = candidate.applied_to(self.present, self._usual, self._state.generation)
            pair = self.present.version, lessons.version
            if candidate.operations and pair[0] != pair[1] and pair not in self._raced:
                self._raced.add(pair)
                entries[candidate] = Entry(lessons, frozenset(candidate.read))
        race.run(list(entries.values()), self._order(race, read))
        for candidate, entry in sorted(entries.items(), key=lambda item: item[1].is_kept):
            self._settle(candidate, entry)
        return any(each.is_kept for each in entries.values())

    def _order(self, race: Race, read: Sequence[VisibleAttempt]) -> list[str]:
        """First failures, read and unread. Then solved tasks, beside failures that nobody read."""
        ids = self._random.sample(sorted(race.baseline), len(race.baseline))
        aimed_at = [each.task_id for each in read if not each.solved]
        unread = [e for e in ids if e not in aimed_at and not race.baseline[e].solved]
        solved = [each for each in ids if race.baseline[each].solved]
        first = interleaved(unread, aimed_at)[: race.first_block]
        rest = interleaved(solved, [each for each in unread + aimed_at if each not in first])
        return first + rest

    def _settle(self, candidate: Candidate, entry: Entry) -> None:
        trial = entry.trial(self._state.generation, self.present.version)
        before = {each.id: each for each in self.present.lessons}
        new = [each for each in entry.lessons.lessons if each != before.get(each.id)]
        self._record(candidate.form, new, entry.lessons, trial)
        if entry.is_kept:
            tried = {e.id: e.model_copy(update={"trials": (*e.trials, trial)}) for e in new}
            lessons = [tried.get(each.id, each) for each in entry.lessons.lessons]
            self.present = replace(entry.lessons, lessons=lessons)
            log.info("kept %s: %s", counted(len(new), "new lesson"), trial.reason)
        elif entry.outcome == "behind" and entry.gain > 0:
            self._waiting.append(candidate)
        elif entry.outcome != "unfinished":
            if trial.worse:
                self._waiting += candidate.halves()
            if candidate.read:
                worst = min(entry.pairs.values(), key=lambda pair: pair.gain, default=None)
                case = worst and self._state.case_of(worst.candidate)
                self._refusals.append(Refusal(new, trial.reason, case or None))

    def _record(self, form: str, new: Sequence[Lesson], after: LessonSet, trial: Trial) -> None:
        texts = {each.text for each in after.lessons}
        change = TriedChange(
            form=form,
            added=tuple(each.text for each in new),
            removed=tuple(each.text for each in self.present.lessons if each.text not in texts),
            trial=trial,
            tokens_spent=self.budget.tokens,
        )
        self.tried.append(change)
        self._run.observers.on_trial(change=change, lessons=after)

    # Candidates

    def _reading(self, race: Race) -> list[VisibleAttempt]:
        """Choose what the authors read. The rest show whether a candidate holds beyond that."""
        attempts = self._random.sample(list(race.baseline.values()), len(race.baseline))
        if all(each.solved for each in attempts):
            by_cost = sorted(attempts, key=lambda each: -each.tokens)
            return [*by_cost[:-1][:_FEWEST_READ], by_cost[-1]]
        chosen = self._worth_reading(attempts)
        failed = sum(not each.solved for each in attempts)
        # Only a failure can show a gain, so a quarter of them stay unread.
        left_unread = [each for each in chosen if not each.solved][failed - failed // 4 :]
        return [each for each in chosen if each not in left_unread]

    def _worth_reading(self, attempts: Sequence[VisibleAttempt]) -> list[VisibleAttempt]:
        """Choose half of a sample, or more of a small one."""
        most = min(len(attempts) - _FEWEST_UNREAD, _ENOUGH_READ)
        size = max(len(attempts) // 2, most, _FEWEST_READ)
        cases = [self._state.case_of(each, whole=False) for each in attempts]
        # The first rounds look at all that goes wrong, and later ones at related failures.
        is_early = self._asked < _WIDE_ROUNDS * _PROPOSALS_IN_A_ROUND
        if is_early and all(each.turns <= 1 for each in attempts):
            return [attempts[each] for each in feedback.most_varied(cases, size)]
        room = self._run.learner.limits.cases
        group = group_cases(cases, room, size=size, build_index=self._run.build_index)[0]
        return [attempts[each] for each in group[:size]]

    def _right_answers(self, race: Race) -> dict[str, str]:
        """It takes a few failures to see the grader's usual wording, so mended ones fill up."""
        ids = [key for key, each in race.baseline.items() if not each.solved]
        mended = [key for key in race.baseline if key in self._failures and key not in ids]
        ids = (ids + mended)[: max(len(ids), _FEWEST_COMPARED)]
        cases = [self._state.case_of(self._failures[each], whole=False) for each in ids]
        return dict(zip(ids, feedback.right_answers(cases), strict=True))

    def _proposals(
        self, read: Sequence[VisibleAttempt], answers: Mapping[str, str]
    ) -> list[Candidate]:
        cases = [self._state.case_of(each) for each in read]
        present = present_lessons(self._state, self.present.lessons)
        numbers = range(self._asked, self._asked + _PROPOSALS_IN_A_ROUND)
        propose = partial(self._proposal, cases, present, answers)
        stored = self._run.phase("distill", propose, numbers, self._run.knowledge_workers)
        written = [Candidate(**each["candidate"]) for each in stored if each["candidate"]]
        self._asked, self._answered = numbers.stop, self._answered + len(written)
        self.budget.tokens += sum(each["tokens"] for each in stored)
        checked = [self._checked(each) for each in written]
        self._offered += checked
        return [*checked, *chain(*map(self._variants, checked))]

    def _variants(self, candidate: Candidate) -> list[Candidate]:
        """Return other ways to use new examples than adding them to the lessons."""
        if candidate.form != "examples" or not candidate.operations:
            return []
        if kept := [each for each in self.present.cross_task if each.id not in self._state.lessons]:
            return [candidates.in_place_of(kept, candidate)]
        return candidates.with_rules(self._offered, candidate)

    def _proposal(
        self,
        cases: Sequence[Case],
        present: PresentLessons,
        answers: Mapping[str, str],
        number: int,
    ) -> Any:
        """Return a stored candidate, or None where its call failed, with the tokens it took."""
        run, generation = self._run, self._state.generation
        key = f"distill/{generation}/proposal/{number}/{self.present.version}"
        meter = run.meter(generation, "distill", DISTILLER)

        def ask() -> Candidate:
            caller = run.structured_caller(meter, model=run.config.distill_cross_task_model)
            if number >= _PROPOSALS_IN_A_ROUND:  # Asked again, a model must be free to differ.
                temperature = max(caller.temperature, _LATER_TEMPERATURE)
                caller = replace(caller, temperature=temperature, seed=caller.seed + number)
            data = self._state.task_data
            author = Author(
                cases, present, self._refusals, run.learner, caller, data, answers, self._has_labels
            )
            return author.candidate(number)

        def outcome() -> dict[str, Any]:
            try:
                candidate = run.refitting(ask).model_dump()
            except ModelError as error:
                log.warning("dropped a proposal: %s", error)
                run.experiment.steps.drop(key, generation, "distill", str(error))
                candidate = None
            return {"candidate": candidate, "tokens": meter.usage.total}

        return run.experiment.steps.once(key, outcome)

    def _checked(self, candidate: Candidate) -> Candidate:
        """Leave out, untried, each lesson that holds a task's own data."""
        data, operations = self._state.task_data, []
        for operation in candidate.operations:
            read = [*candidate.read, *(each.task_id or "" for each in operation.evidence)]
            attempts = [self._latest[each] for each in read if each in self._latest]
            attempts += [
                self._state.attempts[each] for each in read if each in self._state.attempts
            ]
            problem = operation.op != "retire" and data.problem(operation, attempts)
            if not problem:
                operations.append(data.with_sources(operation, read))
            elif candidate.read:
                trial = Trial(generation=self._state.generation, kept=False, reason=problem)
                lesson = Lesson(id="", text=operation.text)
                self._record(candidate.form, [lesson], self.present, trial)
                self._refusals.append(Refusal([lesson], problem))
        return candidate.model_copy(update={"operations": tuple(operations)})

    def _removals(self) -> list[Candidate]:
        """A lesson may have come in with better ones, or have been overtaken by them."""
        lessons = [each for each in self.present.cross_task if not each.pinned]
        return [
            Candidate(
                form="removal", operations=(Operation(op="retire", text="", targets=(e.id,)),)
            )
            for e in self._random.sample(lessons, len(lessons) if len(lessons) > 1 else 0)
            if self.present.most_lessons == self._usual.most_lessons
        ]


def _trials_of(state: GenerationState, lesson_id: str) -> tuple[Trial, ...]:
    return state.lessons[lesson_id].trials if lesson_id in state.lessons else ()


def _tokens(attempt: VisibleAttempt) -> int:
    """An application need not report its usage, and its trials must still end."""
    return attempt.tokens or _UNREPORTED_TOKENS


def _with_tokens(attempt: VisibleAttempt) -> VisibleAttempt:
    return attempt.model_copy(update={"tokens": _tokens(attempt)})
