"""An experiment's lessons, for use outside a run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ksi.errors import InputError
from ksi.knowledge.bundles import read_bundle
from ksi.knowledge.library import LessonLibrary
from ksi.knowledge.limits import MemoryLimits
from ksi.knowledge.render import memory_markdown
from ksi.knowledge.select import choose
from ksi.memory.records import Lesson
from ksi.memory.tasks import StoredTask
from ksi.redaction import scrub
from ksi.report.choosing import open_chosen
from ksi.text import USUAL_CONTEXT_TOKENS

_SQLITE_MAGIC = b"SQLite format 3\0"


class Knowledge:
    """The active lessons of an experiment or a bundle, held in memory. See `load_knowledge`."""

    def __init__(
        self,
        lessons: Sequence[Lesson],
        limits: MemoryLimits,
        tasks: Mapping[str, StoredTask] | None = None,
        choose_for_each_task: bool = True,
        *,
        evidence: bool = False,
    ) -> None:
        self.lessons = list(lessons)
        self._library = LessonLibrary(lessons, tasks)
        self._limits = limits
        self._choose_for_each_task = choose_for_each_task
        self._evidence = evidence

    def for_task(self, prompt: str) -> str:
        """The `MEMORY.md` that an agent would get for a new task. No model is called."""
        if not isinstance(prompt, str):
            raise InputError(f"the prompt must be text, not {type(prompt).__name__}")
        lessons = choose(self._library, prompt if self._choose_for_each_task else "", self._limits)
        text = self.text_of(lessons, plain=self._limits.plain)
        while self._evidence and len(lessons) > 1 and len(text) > self._limits.chars:
            lessons = lessons[:-1]
            text = self.text_of(lessons, plain=self._limits.plain)
        return text

    def text_of(self, lessons: Sequence[Lesson], *, plain: bool = False) -> str:
        """The lessons as Markdown for a prompt, without secrets."""
        return scrub(memory_markdown(lessons, plain=plain, evidence=self._evidence))

    def search(self, query: str, limit: int = 10) -> list[Lesson]:
        """The lessons that match, best first. Those about a single task are among them."""
        return self._library.search(query, limit)


def load_knowledge(
    path: str | Path | None = None,
    *,
    experiment: str | None = None,
    context_tokens: int | None = None,
    memory_tokens: int | None = None,
    evidence: bool = False,
) -> Knowledge:
    """Read the lessons of a store, or of a file that `ksi export --bundle` wrote.

    Without a path it looks in the current folder, and without `experiment` it takes the latest.
    `context_tokens` and `memory_tokens` size the text, as the flags of those names do. They default
    to the experiment's own, and for a bundle to those of a large model. `evidence` adds the
    lessons' quotations to the text, although they may hold the data of other tasks.
    """
    for name, size in {"context_tokens": context_tokens, "memory_tokens": memory_tokens}.items():
        if size is not None and not (isinstance(size, int) and size > 0):
            raise InputError(f"{name} must be a whole number above zero: got {size!r}")
    path = Path(path).expanduser() if path else None
    if path and not _is_store(path):
        limits = MemoryLimits.for_window(context_tokens or USUAL_CONTEXT_TOKENS, memory_tokens)
        return Knowledge(read_bundle(path), limits, evidence=evidence)
    with open_chosen(experiment, path) as stored:
        args = stored.settings["args"]
        window = context_tokens or stored.settings.get("context_tokens") or USUAL_CONTEXT_TOKENS
        return Knowledge(
            stored.lessons.active(),
            MemoryLimits.for_window(window, memory_tokens or args["memory_tokens"]),
            stored.tasks.by_id,
            args["cross_task_distill_target_conditioning"],
            evidence=evidence,
        )


def _is_store(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
