import asyncio
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from support.report_rig import FEEDBACK, LESSON, TASKS, ksi_on, run_story

import ksi
from ksi.errors import InputError


def test_the_official_client_searches_the_lessons_over_stdio(store):
    arguments = ["-m", "ksi.cli", "mcp", "--knowledge-db-path", str(store)]
    before = store.read_bytes()

    async def converse():
        async with Client(StdioServerParameters(command=sys.executable, args=arguments)) as client:

            async def ask(tool, **given):
                return (await client.call_tool(tool, given)).content[0].text

            tools = (await client.list_tools()).tools
            assert {each.name for each in tools} == {"search_lessons", "lessons_for_task"}
            assert all(each.annotations.read_only_hint for each in tools)
            found = await ask("search_lessons", query="linker")
            assert LESSON in found
            assert FEEDBACK not in found
            assert await ask("search_lessons", query="SECRET TAIL") == "No lesson matches."
            assert (await client.call_tool("search_lessons", {"query": "x", "limit": 0})).is_error
            assert LESSON in await ask("lessons_for_task", prompt="link a library")

    asyncio.run(asyncio.wait_for(converse(), 120))
    assert store.read_bytes() == before


def test_a_program_gets_the_text_that_an_agent_gets(store):
    assert ksi_on(store, "lessons", "add", "Drink tea.") == 0
    assert ksi_on(store, "export", "--bundle", "bundle.json") == 0
    prompt = TASKS["held-4"]
    from_store = ksi.load_knowledge(store).for_task(prompt)

    memories = run_story(knowledge_db_path=store, resume=True, num_generations=3).memories

    assert LESSON in from_store
    assert sorted(from_store.splitlines()) == sorted(memories[3, "held-4"].splitlines())
    assert ksi.load_knowledge("bundle.json").for_task(prompt) == from_store


def test_the_text_keeps_to_its_budget(store):
    for number in range(8):
        assert ksi_on(store, "lessons", "add", f"Rule {number} of baking: " + "knead " * 40) == 0

    text = ksi.load_knowledge(store, memory_tokens=200).for_task("link with the linker")

    assert LESSON in text
    assert len(text) < 1_000 < len(ksi.load_knowledge(store).for_task("link with the linker"))


def test_a_bad_path_or_size_is_named():
    Path("list.json").write_text("[1]")
    for path in ("absent.sqlite", "list.json"):
        with pytest.raises(InputError, match=path):
            ksi.load_knowledge(path)
    with pytest.raises(InputError, match="no experiment"):
        ksi.load_knowledge()
    with pytest.raises(InputError, match="memory_tokens"):
        ksi.load_knowledge(memory_tokens=-1)
