"""Every option of a run, with its default and its help text."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from ksi.config.options import LOGGING_FLAGS, Option, flag_of, parse_csv
from ksi.errors import InputError

T = TypeVar("T")

TASKS, MODEL, ATTEMPTS, LEARNING, RUN = "tasks", "model", "attempts", "learning", "experiment"
BUDGET = "budget"
REASONING_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def _flag(group: str, default: T, help: str = "", **details: Any) -> T:
    metadata = {"group": group, "option": {"default": default, "help": help, **details}}
    return field(default=default, metadata=metadata)


def _list(group: str, help: str, **details: Any) -> list[str]:
    details |= {"help": help, "type": parse_csv}
    return field(default_factory=list, metadata={"group": group, "option": details})


def _path(group: str, help: str, **details: Any) -> str | Path | None:
    return _flag(group, None, help, type=Path, **details)


@dataclass
class GenerationConfig:
    """The settings of a run. Each field is a flag of `ksi run`, with the same default.

    There is one agent for each task, so `num_agents` is unused. `options` holds the values of
    options that task sources, evaluators, runtimes and strategies declare.
    """

    num_generations: int = _flag(
        RUN,
        10,
        "generations in total, also on resume",
        name="generations",
        minimum=1,
        on_resume="free",
        common=True,
    )
    num_agents: int | None = None

    task_source: str = _flag(TASKS, "custom", "what reads the tasks", common=True)
    tasks_path: str | Path | None = _path(
        TASKS, "the file or folder of tasks", on_resume="free", private=True, common=True
    )
    evals_path: str | Path | None = _path(
        TASKS, "a second file that the task source may need", private=True
    )
    task_ids: list[str] = _list(TASKS, "train on these tasks (comma-separated)")
    task_ids_file: str | Path | None = _path(TASKS, "train on the tasks listed in this file")
    task_map_path: str | Path | None = _path(TASKS, "train on the tasks of this task map")
    max_tasks: int | None = _flag(
        TASKS, None, "train on the first N tasks", type=int, minimum=0, common=True
    )
    holdout_task_ids: list[str] = _list(
        TASKS, "probe these tasks each generation, and learn nothing there"
    )
    holdout_task_ids_file: str | Path | None = _path(TASKS, "a file of hold-out task ids")
    holdout_fraction: float = _flag(
        TASKS,
        0.0,
        "hold out this share of the tasks, drawn by --holdout-seed",
        minimum=0,
        common=True,
    )
    holdout_seed: int = _flag(TASKS, 0, "seeds the draw of --holdout-fraction")
    by: list[str] = _list(
        TASKS, "also give results for each value of these columns or keys", on_resume="free"
    )
    validation_task_ids: list[str] = _list(
        TASKS, "keep a generation's lessons only if they do these tasks no harm"
    )
    validation_fraction: float = _flag(
        TASKS, 0.0, "set this share of the training tasks aside for that", minimum=0, common=True
    )
    evaluator: str | None = _flag(
        TASKS,
        None,
        "what grades attempts (default: the source's)",
        on_resume="regrade",
        common=True,
    )
    solved_threshold: float = _flag(
        TASKS, 1.0, "the score at which a task counts as solved", on_resume="regrade"
    )
    skip_task_check: bool = _flag(
        TASKS,
        False,
        "do not grade each task untouched and with its reference before the first model call",
        on_resume="free",
    )
    drop_solved: bool = _flag(TASKS, True, "leave solved tasks out of later generations")

    model: str | None = _flag(
        MODEL,
        None,
        "PROVIDER/NAME; providers: anthropic, bedrock, vertex, openai, openrouter, gemini, "
        "deepseek, azure, ollama, openai-compatible, embedded",
        on_resume="fixed",
        common=True,
    )
    base_url: str | None = _flag(MODEL, None, "the address of the provider's API", common=True)
    api_key_command: str | None = _flag(
        MODEL, None, "a command that prints a token, run again when that expires", on_resume="free"
    )
    service_tier: str | None = _flag(
        MODEL, None, "flex: slower, at half price", choices=("default", "flex"), on_resume="free"
    )
    reasoning_effort: str | None = _flag(
        MODEL, None, "how much models think (default: REASONING_EFFORT)", choices=REASONING_EFFORTS
    )
    provider_profile: str | Path | None = _path(
        MODEL,
        "a dotenv file with provider, model and key",
        on_resume="free",
        private=True,
        common=True,
    )
    context_tokens: int | None = _flag(
        MODEL, None, "the context window (default: the model's)", type=int, minimum=1024
    )
    max_output_tokens: int | None = _flag(
        MODEL,
        None,
        "the longest reply, thinking included (default: 8192, and more for a model that thinks)",
        type=int,
        minimum=16,
    )
    tool_protocol: str = _flag(
        MODEL,
        "auto",
        "text: the agent writes its tool calls as Markdown code blocks",
        choices=("auto", "text"),
    )
    agent_temperature: float = _flag(MODEL, 0.7, "the temperature of attempts", minimum=0)
    llm_temperature: float = _flag(MODEL, 0.0, "the temperature of knowledge calls", minimum=0)
    seed: int = _flag(MODEL, 0, "seeds sampling, where the model allows")

    runtime: str = _flag(ATTEMPTS, "sandbox", "what attempts the tasks", common=True)
    sandbox: str = _flag(
        ATTEMPTS,
        "auto",
        "where commands run; local has no isolation",
        choices=("auto", "bubblewrap", "docker", "podman", "local"),
        common=True,
    )
    container_image: str | None = _flag(ATTEMPTS, None, "the image for tasks that name none")
    toolchains: list[str] = _list(
        ATTEMPTS,
        "programs or folders to show sandboxes, such as cargo or .venv (comma-separated)",
        common=True,
    )
    allow_network: bool = _flag(ATTEMPTS, False, "let every sandbox reach the network")
    container_memory_mb: int | None = _flag(
        ATTEMPTS,
        None,
        "for one sandbox; by default 4096, and more under bubblewrap",
        type=int,
        minimum=16,
    )
    container_cpus: float = _flag(ATTEMPTS, 2.0, "unless the task sets its own", minimum=0.01)
    container_pids: int | None = _flag(
        ATTEMPTS,
        None,
        "for one sandbox; by default 1024, and more under bubblewrap",
        type=int,
        minimum=16,
    )
    max_steps: int = _flag(ATTEMPTS, 100, "model calls in one attempt", minimum=1, common=True)
    runtime_timeout_sec: float = _flag(
        ATTEMPTS, 1800.0, "seconds for one attempt; negative: the task's own limit"
    )
    max_concurrent_tasks: int = _flag(
        ATTEMPTS, 25, "attempts at a time", minimum=1, on_resume="free", common=True
    )
    executor: str = _flag(
        ATTEMPTS,
        "threads",
        "where attempts and grading run",
        choices=("threads", "ray"),
        on_resume="free",
    )
    ray_address: str | None = _flag(
        ATTEMPTS, None, "the Ray cluster (default: start one here)", on_resume="free"
    )
    max_task_retries: int = _flag(ATTEMPTS, 3, "retries after a transient fault", minimum=0)

    improvement_strategy: str = _flag(
        LEARNING, "knowledge", "how attempts become memory", on_resume="fixed", common=True
    )
    knowledge_model: str | None = _flag(
        LEARNING,
        None,
        "PROVIDER/NAME that writes posts and lessons (default: --model)",
        common=True,
    )
    knowledge_base_url: str | None = _flag(LEARNING, None, "the knowledge model's address")
    knowledge_provider_profile: str | Path | None = _path(
        LEARNING, "a dotenv file with the knowledge model's own key", on_resume="free", private=True
    )
    knowledge_context_tokens: int | None = _flag(
        LEARNING, None, "the knowledge model's context window", type=int, minimum=1024
    )
    knowledge_price: str | None = _flag(
        LEARNING, None, "as --price, for the knowledge model", on_resume="free"
    )
    per_task_forum_rounds: int = _flag(LEARNING, 1, "task forum rounds; 0: off", minimum=0)
    cross_task_forum_rounds: int = _flag(LEARNING, 2, "cross-task forum rounds; 0: off", minimum=0)
    max_concurrent_forum_tasks: int = _flag(
        LEARNING, 0, "knowledge calls at a time; 0: as for attempts", minimum=0, on_resume="free"
    )
    forum_timeout_sec: float = _flag(
        LEARNING, 900.0, "seconds of silence that end a task post", minimum=0
    )
    cross_task_forum_timeout_sec: float = _flag(
        LEARNING, 900.0, "seconds of silence that end a cross-task post", minimum=0
    )
    trial_tokens: int | None = _flag(
        LEARNING,
        None,
        "what the strategy tested may spend on proposals and trials in a generation (default: "
        "3 attempts for each training task, or 100,000 tokens if that is more)",
        type=int,
        minimum=0,
    )
    distill_enabled: bool = _flag(LEARNING, True, "distil lessons")
    distill_per_task_model: str | None = _flag(LEARNING, None, "another model for task lessons")
    distill_cross_task_model: str | None = _flag(
        LEARNING, None, "another model for cross-task lessons"
    )
    cross_task_distill_target_conditioning: bool = _flag(
        LEARNING, True, "choose cross-task lessons for each task, not once for all"
    )
    abort_on_distill_stall: int = _flag(
        LEARNING,
        0,
        "stop after N generations in a row of failed distillation; 0: only if all posts fail too",
        minimum=0,
    )
    memory_tokens: int | None = _flag(
        LEARNING, None, "the room for lessons (default: by context window)", type=int, minimum=32
    )
    most_lessons: int | None = _flag(
        LEARNING, None, "give a task at most so many lessons, by search", type=int, minimum=1
    )
    lesson_form: str | None = _flag(
        LEARNING,
        None,
        "how lessons are written (default: list)",
        choices=("list", "plain", "answer"),
    )
    memory_as_served: bool = _flag(
        LEARNING,
        False,
        "give agents only what load_knowledge would serve: no earlier attempts",
        on_resume="fixed",
    )
    seed_bundle_path: str | Path | None = _path(
        LEARNING, "start from this bundle, or folder of lessons", on_resume="free", common=True
    )
    seed_per_task_bundles_path: str | Path | None = _path(
        LEARNING, "start from these task bundles", on_resume="free"
    )
    no_memory: bool = _flag(
        LEARNING, False, "no forums, distillation or seeding", on_resume="fixed"
    )
    memory_seed_raw_attempts: bool = _flag(
        LEARNING, False, "MEMORY.md holds only the task's own earlier attempts", on_resume="fixed"
    )
    instructions: str = _flag(
        LEARNING, "", "text that every agent is given before its memory", on_resume="fixed"
    )
    background: str = _flag(LEARNING, "", "what the learner should know about the domain")
    learner_context_share: float = _flag(
        LEARNING, 0.2, "the share of its window that the learner fills with attempts", minimum=0.01
    )
    prompts_dir: str | Path | None = _path(
        LEARNING, "a folder of templates that replace KSI's own prompts", on_resume="free"
    )
    transfer_memo: bool = _flag(
        LEARNING, False, "have one call turn the lessons into a memo for each unseen task"
    )
    learn_from_references: bool = _flag(
        LEARNING, False, "let the learner read training tasks' known solutions", on_resume="fixed"
    )
    verbatim_examples: bool = _flag(
        LEARNING, False, "let lessons quote your tasks, if these hold nothing private"
    )
    measure_final_lessons: bool = _flag(
        LEARNING,
        False,
        "try the last generation's lessons on the hold-outs",
        on_resume="free",
        common=True,
    )
    require_vector: bool = _flag(LEARNING, False, "search by embeddings instead of by words")
    learn_from_hidden_output: bool = _flag(
        LEARNING,
        False,
        "let forums read what an agent said after it saw hidden test output",
        on_resume="fixed",
    )

    max_cost_usd: float | None = _flag(
        BUDGET,
        None,
        "stop when the experiment has cost this much",
        type=float,
        minimum=0,
        on_resume="free",
        common=True,
    )
    max_tokens: int | None = _flag(
        BUDGET,
        None,
        "stop when the experiment has used this many tokens",
        type=int,
        minimum=0,
        on_resume="free",
    )
    max_attempt_cost_usd: float | None = _flag(
        BUDGET, None, "end and grade an attempt that has cost this much", type=float, minimum=0
    )
    price: str | None = _flag(
        BUDGET, None, "dollars for a million tokens: INPUT,OUTPUT[,CACHE_READ[,CACHE_WRITE]]"
    )
    dry_run: bool = _flag(
        BUDGET,
        False,
        "check everything and print the plan, with no model call",
        on_resume="reset",
        common=True,
    )

    plugin: list[str] = _list(RUN, "load this module or file first (repeatable)")
    observer: list[str] = _list(
        RUN, "tell this observer what the run does: MODULE:NAME or FILE.py:NAME", on_resume="free"
    )
    experiment_name: str = _flag(
        RUN,
        "ksi",
        "a name that is taken becomes NAME_2, NAME_3, ...",
        on_resume="free",
        common=True,
    )
    resume: bool = _flag(RUN, False, "continue the experiment", on_resume="reset", common=True)
    add_tasks: bool = _flag(
        RUN, False, "with --resume: also train on the tasks that are new", on_resume="reset"
    )
    knowledge_db_path: str | Path | None = _path(
        RUN,
        "the store (default: runtime_state/knowledge/NAME/NAME_knowledge.sqlite)",
        on_resume="free",
        private=True,
        output=True,
    )
    output_json: str | Path | None = _path(
        RUN,
        "write the results here after each generation",
        on_resume="free",
        private=True,
        output=True,
        common=True,
    )

    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check(self.flags(), attribute_of)
        for attribute, _, option in declared_options():
            if option.parser is parse_csv:
                ids = getattr(self, attribute) or []
                setattr(self, attribute, parse_csv(ids) if isinstance(ids, str) else list(ids))

    @classmethod
    def from_flags(cls, values: dict[str, Any]) -> "GenerationConfig":
        """Build a config from values keyed by flag name. Other keys go into `options`."""
        _check(values, flag_of)
        attributes = {option.name: attribute for attribute, _, option in declared_options()}
        own = {attributes[name]: value for name, value in values.items() if name in attributes}
        others = {name: value for name, value in values.items() if name not in attributes}
        return cls(**own, options=others)

    @classmethod
    def from_args(cls, args: Namespace) -> "GenerationConfig":
        """The typed settings behind what a factory receives."""
        return cls.from_flags(vars(args))

    def flags(self) -> dict[str, Any]:
        """Every value by the name of its flag, as `from_flags` takes them."""
        own = {option.name: getattr(self, attribute) for attribute, _, option in declared_options()}
        return self.options | own

    def to_args(self) -> Namespace:
        """The flags as a plugin's factories and hooks receive them."""
        return Namespace(**LOGGING_FLAGS | self.flags())

    def is_solved(self, score: float | None) -> bool:
        return score is not None and score >= self.solved_threshold


def attribute_of(name: str) -> str:
    """Return the field of `GenerationConfig` that holds the option with this name."""
    return "num_generations" if name == "generations" else name


def _check(flags: dict[str, Any], called: Callable[[str], str]) -> None:
    """Refuse wrong values. `called` gives an option's name as the user has typed it."""
    for _, _, option in declared_options():
        if option.name in flags and option.parser is not parse_csv:
            option.check(flags[option.name], called(option.name))
    for name in ("base_url", "provider_profile", "context_tokens", "price"):
        if flags.get(f"knowledge_{name}") and not flags.get("knowledge_model"):
            raise InputError(f"{called(f'knowledge_{name}')} needs {called('knowledge_model')}")
    if (share := flags.get("learner_context_share", 0)) > 0.5:
        raise InputError(f"{called('learner_context_share')} must be at most 0.5: got {share!r}")


@cache
def declared_options() -> tuple[tuple[str, str, Option], ...]:
    """The attribute, the help group and the option of each field that is a flag."""
    flags = ((each.name, each.metadata) for each in fields(GenerationConfig) if each.metadata)
    return tuple(
        (name, it["group"], Option(**{"name": name, **it["option"]})) for name, it in flags
    )
