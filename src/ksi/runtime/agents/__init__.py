"""Runtimes that run a command-line agent inside the sandbox, behind the model proxy."""

from ksi.runtime.agents.packages import NpmPackage, PipPackage
from ksi.runtime.agents.recipe import Ending, Launch, Recipe

__all__ = ["Ending", "Launch", "NpmPackage", "PipPackage", "Recipe"]
