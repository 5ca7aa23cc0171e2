"""Runtimes that run a command-line agent inside the sandbox, behind the model proxy."""

from ksi.runtime.agents.recipe import Ending, Launch, NpmPackage, PipPackage, Recipe

__all__ = ["Ending", "Launch", "NpmPackage", "PipPackage", "Recipe"]
