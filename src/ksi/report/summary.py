"""The summary that closes a run, and the plan that a dry run prints."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ksi.memory.attempts import stop_in_words
from ksi.memory.ledger import Spend
from ksi.memory.store import Experiment
from ksi.memory.summary import GenerationSummary, Summary, model_labelled, summarise
from ksi.models import NO_SINGLE_ANSWER
from ksi.report.status import comparison_arguments
from ksi.report.terminal import command_line, experiment_flags, say, say_table
from ksi.text import counted, dollars, share
from ksi.text.redaction import scrub

if TYPE_CHECKING:
    from ksi.config.settings import GenerationConfig
    from ksi.llm.chat import ChatModel
    from ksi.orchestrator.plan import Forecast, Plan
    from ksi.report.verdict import Verdict

_CHANCE = "The training rate counts each task's best try, so chance alone makes it rise."


def print_summary(experiment: Experiment, output_json: str | Path | None = None) -> None:
    """Print the rates, the spend, what went wrong, and where the results are."""
    summary = summarise(experiment)
    if summary.generations:
        _print_rates(summary, experiment)
    if summary.judged_by:
        say(f"\n{model_labelled(summary.judged_by)}")
    if summary.tries > 1 and not summary.holdouts:
        say(f"\n{_CHANCE}")
    say()
    spends = [*summary.spend_by_phase.items(), ("total", summary.spend)]
    say_table(("phase", "calls", "tokens", "cost"), (_spend_row(*each) for each in spends))
    say()
    for reason, count in summary.early_stops.items():
        say(f"Cut short:  {counted(count, 'attempt')} {stop_in_words(reason)}")
    if count := experiment.attempts.count_with_status(NO_SINGLE_ANSWER):
        say(f"No answer:  {counted(count, 'attempt')} failed, having given no single answer")
    for generation, reason in summary.failed_learning.items():
        say(f"No lessons: in generation {generation}, knowledge calls failed: {scrub(reason)}")
    if summary.dropped_calls:
        say(f"Dropped:    {summary.dropped_calls} unusable knowledge replies")
    lessons = "" if experiment.is_evaluation else f", with {counted(summary.lessons, 'lesson')}"
    say(f"Experiment: {summary.experiment}{lessons}")
    say(f"Store:      {summary.store_path}")
    if output_json:
        say(f"Results:    {output_json}")


def next_step(experiment: Experiment, verdict: Verdict) -> str | None:
    """The command that most users want after this verdict, with its purpose."""
    if experiment.is_evaluation:
        return None
    where = experiment_flags(experiment.name, experiment.database.path)
    if verdict.contrast is None:
        arguments = comparison_arguments(experiment) if summarise(experiment).tries > 1 else None
        purpose = "To see whether lessons help"
    elif verdict.is_gain:
        arguments, purpose = ["export", *where, "--lessons", "lessons"], "To keep the lessons"
    else:
        arguments, purpose = ["report", *where], "To read the lessons and the attempts"
    return f"{purpose}, run:\n  {command_line(*arguments)}" if arguments else None


def print_plan(plan: Plan) -> None:
    left = plan.generations_left
    say(f"Experiment:  {plan.experiment}")
    say("\n".join(price_lines(plan)))
    say(f"Evaluator:   {plan.config.evaluator}")
    say(f"Tasks:       {plan.tasks} to train on, {plan.holdouts} held out")
    say(f"Generations: {left} of {plan.config.num_generations} still to run")
    if plan.spend.calls:
        say(f"Spent:       {plan.spend.usage.total:,} tokens, cost {dollars(plan.spend.cost_usd)}")
    say()
    say_table(
        ("phase", "calls in a generation", "in all, if no task gets solved"),
        (
            (phase.replace("_", " "), _span(low, high), _span(low * left, high * left))
            for phase, (low, high) in plan.calls.items()
        ),
    )
    say("\nThe counts are estimates, without retries, repairs or rewordings.")
    say("No model was called, and nothing was stored.")


def price_lines(plan: Plan) -> list[str]:
    """The model, the cap and the typical cost: what a user should know before paying."""
    config = plan.config
    lines = [f"Model:       {plan.model.name if plan.model else 'none'}"]
    if plan.model:
        lines.append(f"Window:      {window_text(plan.model)}")
    if (writer := plan.knowledge_model) and writer is not plan.model:
        lines.append(f"Lessons by:  {writer.name}, with {window_text(writer)}")
    lines.append(cap_line(config))
    if plan.forecast and plan.generations_left:
        first, *rest = _typical_cost(plan.forecast, plan.generations_left, config.price)
        lines += [f"Cost:        {first}", *(f"             {line}" for line in rest)]
    return lines


def cap_line(config: GenerationConfig) -> str:
    caps = [f"${config.max_cost_usd:g}"] if config.max_cost_usd is not None else []
    caps += [f"{config.max_tokens:,} tokens"] if config.max_tokens is not None else []
    return f"Cap:         {', '.join(caps) or 'none; set one with --max-cost-usd'}"


def window_text(model: ChatModel) -> str:
    note = f" ({model.window_note})" if model.window_note else ""
    return f"{model.context_tokens:,} tokens{note}"


def _typical_cost(forecast: Forecast, generations: int, price: str | None) -> Iterator[str]:
    cost, tokens = forecast.cost_usd, forecast.tokens
    if cost == 0:
        yield "$0.00"
        return
    if cost is None:
        yield f"unknown without --price; typically {tokens:,} tokens a generation"
    else:
        total = f"{dollars(cost * generations)} for {counted(generations, 'generation')}"
        yield f"typically {total} if no task gets solved ({dollars(cost)} each)"
    yield f"That assumes {forecast.assumptions}."
    yield "Long attempts, or a model that thinks, can cost several times as much."
    if price and price.count(",") < 2:
        yield "--price has no CACHE_READ rate, so cached tokens count at the full input price."


def _print_rates(summary: Summary, experiment: Experiment) -> None:
    has_ended = experiment.state == "finished"
    last = (
        experiment.finished_generations if has_ended else experiment.settings["args"]["generations"]
    )

    def row(each: GenerationSummary) -> list[object]:
        holdouts = [_holdout_rate(each, summary.holdouts)] if summary.holdouts else []
        if holdouts and each.generation > last:
            return ["final lessons", *holdouts, ""]
        count = min(each.generation, summary.tries)
        tries = f"best of {count} tries" if count > 1 else "1 try"
        training = _rate(each.solved, each.tasks, each.unscored)
        return [each.generation, *holdouts, training and f"{training}, {tries}"]

    holdout_title = ["hold-out, one try each"] if summary.holdouts else []
    say_table(
        ["generation", *holdout_title, "training, solved so far"], map(row, summary.generations)
    )


def _span(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _rate(solved: int, total: int, unscored: int) -> str:
    if not total:
        return ""
    return share(solved, total) + (f", {unscored} unscored" if unscored else "")


def _holdout_rate(generation: GenerationSummary, holdouts: int) -> str:
    if generation.holdouts_waiting:
        return f"{generation.holdouts_solved} solved, {generation.holdouts_waiting} still to try"
    return _rate(generation.holdouts_solved, holdouts, generation.holdouts_unscored)


def _spend_row(phase: str, spend: Spend) -> tuple[object, ...]:
    tokens = f"{spend.usage.total:,}" + (" (partly estimated)" if spend.estimated_calls else "")
    if spend.unreported:
        tokens = f"at least {tokens}" if spend.usage.total else "unknown"
    calls = "unknown" if spend.unreported and not spend.calls else spend.calls
    return phase.replace("_", " "), calls, tokens, dollars(spend.cost_usd)
