"""Whole runs in which each task's agent runs one given command."""

from ksi.cli import main
from support.model_server import Call, ModelServer
from support.sandboxes import flags_for
from support.served_loop import results, with_citing_forums, write_tasks


def commanding_server(commands):
    """`commands` maps a task's prompt to what its agent runs."""

    def agent(asked):
        if asked.step:
            return "Done."
        command = next(it for prompt, it in commands.items() if asked.last.endswith(prompt))
        return Call("bash", {"command": command})

    return ModelServer(with_citing_forums(agent))


def run_commands(backend, tasks, commands, *flags):
    """The last trace of each task, and all that the model read. `commands` are by task id."""
    with commanding_server({task["prompt"]: commands[task["task_id"]] for task in tasks}) as server:
        common = ["--generations", "1", "--output-json", "results.json", *flags_for(backend)]
        assert main([*write_tasks(tasks), *server.flags(), *common, *flags]) == 0
    traces = {trace["task_id"]: trace for trace in results()["traces"]}
    return traces, server.requests


def printed(trace):
    return "\n".join(step.get("tool_output", "") for step in trace["tool_trace"])
