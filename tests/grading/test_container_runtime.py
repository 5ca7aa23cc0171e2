import pytest
from support.sandboxes import TEST_IMAGE, needs_containers
from support.scripted_runs import commanding_server, printed, run_commands

import ksi
from ksi.errors import InputError, ProviderConfigError
from ksi.runtime import KsiContainerExecutor

# Bubblewrap shows no /var/lib, and so this tells a container from it.
IN_A_CONTAINER = "test -d /var/lib/dpkg && test -d /workspace"
TASK = ksi.TaskSpec("t", prompt="Go.", metadata={"eval_command": f"{IN_A_CONTAINER} && ls made"})


@needs_containers
def test_an_executor_object_attempts_and_is_graded_in_containers():
    config = ksi.GenerationConfig(1, no_memory=True, container_image=TEST_IMAGE)
    with commanding_server({"Go.": f"{IN_A_CONTAINER} && touch made"}) as server:
        runtime = KsiContainerExecutor(env=server.environment(), timeout_sec=600, working_dir=".")
        (trace,) = ksi.run(config, [TASK], runtime=runtime, evaluator="command")
    assert trace.native_score == 1.0


@needs_containers
def test_a_task_that_names_an_image_gets_a_container_by_itself():
    task = {
        "task_id": "t",
        "prompt": "Go.",
        "image": TEST_IMAGE,
        "passes_untouched": True,
        "eval": {"command": IN_A_CONTAINER},
    }
    traces, _ = run_commands("auto", [task], {"t": f"{IN_A_CONTAINER} && echo inside"})
    assert traces["t"]["native_score"] == 1.0 and "inside" in printed(traces["t"])


def test_it_refuses_a_sandbox_that_is_no_container():
    config = ksi.GenerationConfig(no_memory=True, runtime="container", sandbox="local")
    with pytest.raises(InputError, match=r"local names no container engine.*--runtime sandbox"):
        ksi.run(config, [TASK])


def test_it_can_be_built_without_a_key_but_not_run():
    runtime = ksi.build_runtime("container", knowledge_db_path="store.sqlite")
    assert isinstance(runtime, KsiContainerExecutor)
    with pytest.raises(ProviderConfigError):
        ksi.run(ksi.GenerationConfig(no_memory=True), [TASK], runtime=runtime)
