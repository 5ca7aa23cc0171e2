"""A runtime: the recipe by which KSI runs shell_agent.py in the sandbox, behind its model proxy."""

from pathlib import Path
from shlex import quote

from ksi.runtime.agents import Recipe
from ksi.sandbox.base import Mount


class ShellAgent(Recipe):
    protocols = ("chat",)

    def mounts(self):
        return (Mount(str(Path(__file__).with_name("shell_agent.py")), "shell_agent.py"),)

    def command(self, launch):
        return f"{launch.python} {quote(launch.sandbox.runtime_folder)}/shell_agent.py"
