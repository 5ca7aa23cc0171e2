import json
from dataclasses import replace
from pathlib import Path

import pytest
from support.agent_rig import Script, bash, outputs, run_agent
from support.model_server import Call, ModelServer, Say
from support.sandboxes import factory_for, needs_containers
from support.served_loop import results, with_citing_forums
from support.swebench_instance import (
    FIX,
    ID,
    IMAGE,
    OWNER,
    ROW,
    build_image,
    write_harness,
    write_rows,
)

import ksi
from ksi.benchmarks import SwebenchProEvaluator
from ksi.cli import main
from ksi.errors import InputError, SandboxError
from ksi.orchestrator.options import config_with
from ksi.tasks.loaders import load_tasks_for_source
from ksi.tasks.registry import get_spec, source_of
from ksi.testing import Submission, check_evaluator

OPTIONS = {
    "sandbox": "podman",
    "swebench_pro_dockerhub_username": OWNER,
    "swebench_pro_repo_root": "harness",
    "swebench_pro_block_network": True,
}
FLAGS = ["--task-source=swebench", "--tasks-path=rows.jsonl"]
FLAGS += [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
SOLVE = "sed -i 's/n \\* n/2 * n/' calc.py"
score = get_spec("swebench_pro").score_from_eval


@pytest.fixture(scope="session")
def base_commit(tmp_path_factory):
    return build_image(tmp_path_factory.mktemp("image"))


@pytest.fixture
def task(base_commit):
    write_harness()
    return task_of(ROW | {"base_commit": base_commit})


def task_of(row):
    return load_tasks_for_source(task_source="swebench", tasks_path=write_rows(row))[0]


def attempt(task, *commands, **options):
    model = Script(*map(bash, commands), "Done.")
    args = config_with(OPTIONS | options).to_args()
    return run_agent(model, source_of(task).environment(task, args), factory_for("podman"))


def grade(task, output="", meta=None, factory=None, **options):
    return ksi.build_evaluator("swebench_pro", **OPTIONS | options).evaluate(
        task=task,
        model_output=output,
        runtime_meta=meta,
        sandbox_factory=factory or factory_for("podman"),
    )


@needs_containers
def test_the_agent_finds_the_past_but_neither_the_fix_nor_the_instances_id(task):
    search = """
        for git in $(find /app /var/tmp /tmp /root -name objects -type d); do
            git --git-dir=$git/.. cat-file --batch-all-objects --batch | tr -cd '[:print:]\\n'
        done | grep -e FUTURE -e past -e beginning | sort -u
        grep -ril future /app /var/tmp /workspace
    """
    identity = """
        env; hostname; ls -a / /run; cat /run/.containerenv /etc/host* /workspace/*.md
        cat /proc/1/cmdline /proc/1/environ /proc/1/mountinfo /proc/1/cgroup
    """
    history = "git log --all --format=%s; git status --short; git fsck --no-progress"

    result = attempt(task, search, identity, history)

    found, surroundings, log = outputs(result)
    assert found.split("\n")[:2] == ["inner past", "the beginning"]
    assert "future" not in found.lower()
    assert "/app" not in found
    assert "PATH=" in surroundings
    assert "feedface" not in surroundings
    assert log.strip() == "the base\nthe beginning\n?? left-by-build.txt"
    assert result.runtime_meta["model_patch"] == ""
    assert grade(task, meta=result.runtime_meta)["swebench_status"] == "no_patch"


@needs_containers
def test_the_patch_survives_whatever_the_agent_does_to_git(task):
    work = f"""
        {SOLVE}; git commit -qam solved; rm old.txt .gitignore; chmod +x calc.py
        sed -i s/two/three/ 'dos file.txt'; echo more >>left-by-build.txt
        printf '\\0' >picture.png; git init -q new; echo é >new/é.txt
        echo '# my own test' >>checks.py; touch new/conftest.py
        echo '* -diff text=auto' >.gitattributes
        git config --global diff.noprefix true; git config --global color.ui always
        rm -rf .git; mkdir .git; touch .git/index.lock
    """
    write_harness(
        "[ -x calc.py -a ! -e old.txt -a ! -e picture.png -a -f new/é.txt ] && "
        "grep -q more left-by-build.txt && grep -q $'three\\r' 'dos file.txt' && python checks.py"
    )

    meta = attempt(task, work).runtime_meta

    assert "library" not in meta["model_patch"]
    result = grade(task, meta=meta)
    assert (result["swebench_status"], result["resolved"], score(result)) == ("ok", True, 1.0)
    assert result["tampered_files"] == ["new/conftest.py"]


@needs_containers
def test_seeded_tests_are_shown_and_changing_them_is_undone_and_flagged(task):
    cheat = "python -B checks.py; sed -i 's/== 6/> 0/' checks.py; touch conftest.py"

    done = attempt(task, cheat, swebench_pro_seed_tests=True)

    assert "secret_three:False" in outputs(done)[0]
    result = grade(task, meta=done.runtime_meta, swebench_pro_seed_tests=True)
    assert (score(result), result["failing_tests"]) == (0.0, ["secret_three"])
    assert result["tampered_files"] == ["checks.py", "conftest.py"]


@needs_containers
def test_a_patch_that_cannot_be_taken_is_unscored(task):
    result = grade(task, meta=attempt(task, "rm -rf /var/tmp/.ksi-start").runtime_meta)

    assert (result["swebench_status"], score(result)) == ("capture_failed", None)


@needs_containers
def test_no_agent_starts_in_an_image_that_lacks_the_base_commit(task):
    with pytest.raises(InputError, match="cannot prepare /app"):
        attempt(task_of(ROW))


@needs_containers
def test_a_plugin_runtimes_patch_must_fix_the_bug_and_break_nothing(task):
    check_evaluator(
        "swebench_pro",
        right=Submission(task, FIX),
        wrong=Submission(task, FIX.replace("n + n", "6")),
        faults=[Submission(task, "I gave up.")],
        hidden=["secret_"],
        **OPTIONS,
    )


@needs_containers
def test_a_patch_that_does_not_apply_is_wrong_and_the_raw_sample_finds_a_bare_task(task):
    patch = FIX.replace("n * n", "other")

    result = grade(ksi.TaskSpec(ID), patch, swebench_pro_raw_sample_path="rows.jsonl")

    assert (result["patch_applied"], score(result)) == (False, 0.0)
    assert (result["fail_to_pass_passed"], result["pass_to_pass_passed"]) == (0, 1)


@needs_containers
@pytest.mark.parametrize(
    ("status", "scripts", "columns", "seconds"),
    [
        ("harness_timeout", {"run_script": "sleep 600"}, {}, 1),
        ("missing_report", {"parser": "raise SystemExit(1)"}, {}, 600),
        ("harness_failed", {}, {"before_repo_set_cmd": "git checkout gone -- checks.py"}, 600),
        ("oom_killed", {"run_script": "python -c \"b'x' * 2**29\""}, {}, 600),
    ],
)
def test_a_fault_of_the_harness_is_unscored(base_commit, status, scripts, columns, seconds):
    def small(workspace, spec):
        return factory_for("podman")(workspace, replace(spec, memory_mb=64))

    write_harness(**scripts)
    task = task_of(ROW | {"base_commit": base_commit} | columns)

    result = grade(task, FIX, factory=small, swebench_timeout_sec=seconds)

    assert (result["swebench_status"], score(result)) == (status, None)
    assert result["error"]


@pytest.mark.parametrize(
    ("options", "network"),
    [
        ({"swebench_pro_block_network": True}, False),
        ({"swebench_docker_network_mode": "none"}, False),
        ({"swebench_docker_network_mode": "host"}, True),
    ],
)
def test_grading_asks_for_the_network_unless_it_is_blocked(options, network):
    def refuse(workspace, spec):
        raise SandboxError(f"network: {spec.network}, platform: {spec.platform}")

    write_harness()
    defaults = {"swebench_pro_block_network": False, "swebench_pro_docker_platform": "linux/amd64"}

    result = grade(task_of(ROW), FIX, factory=refuse, **defaults | options)

    assert (result["swebench_status"], score(result)) == ("harness_failed", None)
    assert result["error"] == f"network: {network}, platform: linux/amd64"


def test_an_evaluator_reads_no_file_until_it_grades():
    evaluator = ksi.build_evaluator("swebench_pro", swebench_pro_raw_sample_path="absent.jsonl")

    with pytest.raises(InputError, match=r"absent\.jsonl"):
        evaluator.evaluate(task=ksi.TaskSpec(ID), model_output=FIX)
    with pytest.raises(InputError, match="--swebench-pro-repo-root"):
        SwebenchProEvaluator().evaluate(task=task_of(ROW), model_output=FIX)


@needs_containers
def test_missing_scripts_stop_a_run_before_any_model_call(capsys):
    write_rows(ROW)
    asked = []
    with ModelServer(asked.append) as server:
        assert main([*FLAGS, *server.flags()]) == 2

    assert not asked
    assert f"run_scripts/{ID} is missing" in capsys.readouterr().err


@needs_containers
def test_validation_passes_the_reference_and_fails_the_untouched_repository(task):
    assert main(["validate", *FLAGS]) == 0


@needs_containers
def test_a_run_learns_from_counts_alone_and_exports_its_patch(task, base_commit):
    def agent(asked):
        command = SOLVE if "fail_to_pass_passed" in asked.text else "echo '# hm' >>calc.py"
        return "Done." if asked.step else Say(calls=(Call("bash", {"command": command}),))

    def script(asked):
        read.append(asked.text)
        return with_citing_forums(agent)(asked)

    # With a peer, memory and forums have another task to name.
    row = ROW | {"base_commit": base_commit, "dockerhub_tag": IMAGE.rpartition(":")[2]}
    write_rows(row, row | {"instance_id": f"{ID}-peer"})
    write_harness(instance_id=f"{ID}-peer")
    read = []
    with ModelServer(script) as server:
        assert main([*FLAGS, *server.flags(), "--generations=2", "--output-json=results.json"]) == 0

    assert [trace["native_score"] for trace in results()["traces"]] == [0.0, 0.0, 1.0, 1.0]
    assert not any(word in "".join(read) for word in ("secret_", "feedface", "FUTURE"))
    assert main(["export", "--submission", "predictions.json"]) == 0
    prediction, _ = json.loads(Path("predictions.json").read_text())
    assert prediction["instance_id"] == ID
    assert "+def double(n): return 2 * n\n" in prediction["patch"]
