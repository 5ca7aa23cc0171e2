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


def test_quotations_leave_only_on_request():
    learned({"text": "Confirm the address.", "evidence": [{"quote": f"Ship to {ADDRESS}"}]})
    export("--agents-md", AGENTS, "--skill", "lore", "--bundle", "bundle.json")
    assert all("Confirm the address." in each.read_text() for each in (AGENTS, SKILL))
    assert ADDRESS not in AGENTS.read_text() + SKILL.read_text()
    assert ADDRESS not in Path("bundle.json").read_text()

    export("--bundle", "bundle.json", "--evidence")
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


def test_no_guess_drops_a_lesson_and_what_has_no_room_is_listed(capsys):
    alike = ["Migrate before seeding.", "Migrate after seeding.", "Test without network access."]
    many = [
        {"text": f"Rule {n} of {topic} holds. " * 6, "heading": topic, "confidence": "low"}
        for n in range(60)
        for topic in ("Invoices", "Logging")
    ]
    learned(*alike, *many)
    export("--agents-md", AGENTS, "--skill", "lore")

    text, said = AGENTS.read_text(), capsys.readouterr().out
    assert all(each in text for each in alike)
    assert max(len(text), len(SKILL.read_text())) <= 13_500
    assert len(yaml.safe_load(SKILL.read_text().split("---")[1])["description"]) <= 1_024
    assert re.findall("### (.*)", text) == ["Invoices", "Logging"]
    assert all((each["text"][:25] in text) != (each["text"][:25] in said) for each in many)

    ksi_on(STORE, "lessons", "add", "Round to cents.")
    export("--agents-md", AGENTS)
    changes = difflib.ndiff(text.splitlines(), AGENTS.read_text().splitlines())
    assert 2 <= sum(line[0] in "+-" for line in changes) <= 8

    export("--agents-md", AGENTS, "--all")
    assert AGENTS.read_text().count("\n- ") == len(alike) + len(many) + 1


def test_names_are_code_and_formatting_is_no_edit():
    learned("Export it in pkg/__init__.py, as for *.ts and _hidden.", "It is *very* slow.")
    export("--agents-md", AGENTS)
    text = AGENTS.read_text()
    assert "in `pkg/__init__.py`, as for `*.ts` and `_hidden`." in text

    AGENTS.write_text(text.replace("*very* ", "_very_\n  ").replace("\n- ", "\n\n* "))
    assert export("--agents-md", AGENTS) == 0
    AGENTS.write_text(text.replace("slow", "fast"))
    assert export("--agents-md", AGENTS) == 2


@pytest.mark.parametrize(
    ("target", "other", "content", "warning"),
    [
        ("app/AGENTS.md", "CLAUDE.md", "Mine.", "@app/AGENTS.md"),
        ("app/AGENTS.md", "CLAUDE.md", "@app/AGENTS.md", None),
        ("AGENTS.md", "CLAUDE.local.md", "See `@AGENTS.md`", "CLAUDE.local.md instead"),
        ("AGENTS.md", "AGENTS.override.md", "Mine.", "AGENTS.override.md instead"),
        (".cursor/rules/a.mdc", ".cursor/rules/a.mdc", "Mine.", "alwaysApply: true"),
        (".cursor/rules/a.mdc", ".cursor/rules/b.mdc", "Mine.", None),
    ],
)
def test_a_section_is_loaded_or_the_export_says_why_not(capsys, target, other, content, warning):
    learned("Drink tea.")
    Path(other).parent.mkdir(parents=True, exist_ok=True)
    Path(other).write_text(content)
    capsys.readouterr()
    assert export("--agents-md", target) == 0

    said = capsys.readouterr().err
    assert warning in said if warning else not said
    is_new_rule = target.endswith(".mdc") and not warning
    assert Path(target).read_text().startswith("---\nalwaysApply: true\n---\n") == is_new_rule


def test_the_text_is_what_every_task_is_served_and_names_what_it_lacks(capsys):
    learned({"text": "Never DROP.", "always": True}, *(f"Use table {n}." for n in range(9)))
    export("--text", "lessons.txt", "--lessons", "lessons")
    assert Path("lessons.txt").read_text() == ksi.load_knowledge("lessons").for_task("Which?")

    settings = Path("lessons/.ksi/settings.yaml")
    settings.write_text(settings.read_text().replace("most_lessons: null", "most_lessons: 1"))
    assert ksi_on("lessons", "export", "--text", "lessons.txt") == 0
    assert Path("lessons.txt").read_text().endswith("tasks\n- Never DROP.")
    assert "leaves out 9 lessons that a search adds" in capsys.readouterr().out

    Path("lessons.txt").write_text("Mine.")
    assert export("--text", "lessons.txt") == 2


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
