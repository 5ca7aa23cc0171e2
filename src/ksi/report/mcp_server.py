"""Serves lessons to MCP clients. Lessons are made only of what passed the gate."""

from typing import Annotated

from mcp.server import MCPServer
from mcp.types import ToolAnnotations
from pydantic import Field

from ksi.report.knowledge import Knowledge

_INSTRUCTIONS = (
    "Lessons that were distilled from graded attempts at earlier tasks. Call lessons_for_task "
    "before you start a task, and search_lessons when you meet an error or an unknown name."
)
_READ_ONLY = ToolAnnotations(read_only_hint=True, idempotent_hint=True, open_world_hint=False)


def server_for(knowledge: Knowledge) -> MCPServer:
    server = MCPServer("ksi", instructions=_INSTRUCTIONS, log_level="WARNING")

    @server.tool(annotations=_READ_ONLY)
    def search_lessons(query: str, limit: Annotated[int, Field(ge=1, le=50)] = 10) -> str:
        """Find lessons by keywords, such as an error message, a command or an API's name."""
        return knowledge.text_of(knowledge.search(query, limit)) or "No lesson matches."

    @server.tool(annotations=_READ_ONLY)
    def lessons_for_task(prompt: str) -> str:
        """Get the lessons that are most relevant to a task, given its whole statement."""
        return knowledge.for_task(prompt) or "There are no lessons."

    return server
