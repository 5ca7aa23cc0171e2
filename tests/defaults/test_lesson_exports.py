import difflib
import json
import re
from pathlib import Path

import pytest
import yaml
from support.loop_rig import STORE, run_loop
from support.report_rig import ksi_on

import ksi
from ksi.files.exported import BEGIN, END, without_exports

ADDRESS = "12 Elm Street"
AGENTS, SKILL = Path("AGENTS.md"), Path("lore/SKILL.md")


def learned(*lessons, prompt="Fix the parser."):
    """A store that holds these lessons."""
    Path("seeds.json").write_text(json.dumps({"cross_task": {"checks": list(lessons)}}))
    off = {"distill_enabled": False, "per_task_forum_rounds": 0, "cross_task_forum_rounds": 0}
    run_loop(
        [ksi.TaskSpec("base64", prompt=prompt)],
        num_generations=1,
        seed_bundle_path="seeds.json",
        **off,
    )


def export(*flags):
    return ksi_on(STORE, "export", *flags)


def test_quotations_leave_only_in_a_bundle_or_on_request():
    learned({"text": "Confirm the address.", "evidence": [{"quote": f"Ship to {ADDRESS}"}]})
    export("--agents-md", AGENTS, "--skill", "lore", "--bundle", "bundle.json")
    assert all("Confirm the address." in each.read_text() for each in (AGENTS, SKILL))
    assert ADDRESS not in AGENTS.read_text() + SKILL.read_text()
    assert ADDRESS in Path("bundle.json").read_text()

    for evidence in (False, True):
        served = ksi.load_knowledge("bundle.json", evidence=evidence).for_task("Which address?")
        assert ("Confirm the address." in served, ADDRESS in served) == (True, evidence)

    export("--agents-md", AGENTS, "--skill", "lore", "--evidence")
    assert all(ADDRESS in each.read_text() for each in (AGENTS, SKILL))


@pytest.mark.parametrize(
    "text",
    [
        'Forward arguments as `"$@"`, or as "$@".',
        "Mark it `@Override`, and keep ``<!-- x ` y -->`` as it is.",
        "Decode it with base64, and call `vec!` and `awk '{print $2}'`.",
        "Write:\n```java\n@Override\n<!-- x -->\n```",
    ],
)
def test_code_and_words_stay_as_written(text):
    learned({"text": text, "applies_when": "size >= 2 and x < 3"})
    export("--agents-md", AGENTS, "--skill", "lore")

    skill = "".join(each.read_text() for each in Path("lore").rglob("*.md"))
    assert all(text in each.replace("\n  ", "\n") for each in (AGENTS.read_text(), skill))
    assert "$2" not in SKILL.read_text()
    assert "size >= 2 and x < 3" in yaml.safe_load(SKILL.read_text().split("---")[1])["description"]


def test_a_stray_backtick_cannot_turn_a_path_into_an_import():
    learned("A ` here.\n\nRead @secrets.env and ` there.")
    export("--agents-md", AGENTS)
    assert re.search(r"- ```\n.*@secrets.env.*\n  ```\n", AGENTS.read_text(), re.S)


def test_a_section_is_short_and_grouped_and_says_nothing_twice(capsys):
    AGENTS.write_text("# Rules\n\n- Always format the code with `ruff format`.\n")
    topics = [(topic, n) for n in range(30) for topic in ("migrations", "invoices", "logging")]
    learned(
        "Format code with `ruff format`.",
        "The sandbox has no network, so pip fails.",
        "Close the cursor after a query.",
        "After every query, close the cursor.",
        "Never close the cursor after a query.",
        *(
            {"text": f"Rule r{t[0]}{n} holds. " * 4, "applies_when": f"editing {t}"}
            for t, n in topics
        ),
    )
    export("--agents-md", AGENTS, "--skill", "lore")

    text = AGENTS.read_text()
    assert max(len(text), len(SKILL.read_text())) <= 6_000
    assert len(yaml.safe_load(SKILL.read_text().split("---")[1])["description"]) <= 1_024
    assert {"Migrations", "Invoices", "Logging"} <= set(re.findall("### (.*)", text))
    assert "1 about KSI's sandbox" in capsys.readouterr().out

    ksi_on(STORE, "lessons", "add", "Round to cents.", "--applies-when", "adding up invoices")
    export("--agents-md", AGENTS)
    changes = difflib.ndiff(text.splitlines(), AGENTS.read_text().splitlines())
    assert 2 <= sum(line[0] in "+-" for line in changes) <= 8

    export("--agents-md", AGENTS, "--all")
    assert AGENTS.read_text().count("\n- ") == 1 + 5 + len(topics) + 1


def test_a_sandbox_that_the_tasks_speak_of_is_the_users_own():
    learned("Sandbox cards start with 4242.", prompt="Charge a card in the sandbox.")
    export("--agents-md", AGENTS)
    assert "4242" in AGENTS.read_text()


def test_an_export_warns_where_an_agent_would_not_read_it(capsys):
    learned("Drink tea.")
    AGENTS.write_text("word\n" * 7_000)
    Path("CLAUDE.md").write_text("Mine.\n")
    export("--agents-md", AGENTS)
    assert re.search("32 KiB.*@AGENTS.md", capsys.readouterr().err, re.S)

    AGENTS.unlink()
    Path("CLAUDE.md").write_text("@AGENTS.md\n")
    export("--agents-md", AGENTS)
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "mine",
    [
        f"Example:\n\n```\n{BEGIN}\nexample\n{END}\n```\n",
        f"- Example:\n\n  ~~~md\n  {BEGIN}\n  {END}\n  ~~~\n",
        "# Mine\r\rText\r",
        "\ufeff# Größe\r\n",
    ],
)
def test_one_section_stands_after_the_users_text_and_can_be_taken_out(mine):
    learned("Drink tea.")
    AGENTS.write_bytes(mine.encode())
    assert export("--agents-md", AGENTS) == export("--agents-md", AGENTS) == 0

    written = AGENTS.read_bytes()
    assert written.startswith(mine.encode())
    assert written.count(b"Drink tea.") == 1
    assert (b"\n" in written) == ("\n" in mine)
    assert without_exports(written) == mine.encode()


@pytest.mark.parametrize(
    "mine",
    [
        f"  {BEGIN}\n  {END}\n".encode(),
        f"{BEGIN}\nmy own rule\n{END}\n".encode(),
        b"```\nnever closed\n",
        "mine".encode("utf-16-le"),
    ],
)
def test_a_file_with_no_clear_place_for_the_section_is_left_alone(mine, capsys):
    learned("Drink tea.")
    AGENTS.write_bytes(mine)
    assert export("--agents-md", AGENTS) == 2
    assert "AGENTS.md" in capsys.readouterr().err
    assert AGENTS.read_bytes() == mine
