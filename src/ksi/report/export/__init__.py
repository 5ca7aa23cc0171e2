"""Writes lessons, attempts and solutions in the forms that other programs read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ExportOptions:
    force: bool = False
    """Replace what the user wrote or changed."""
    evidence: bool = False
    """Give lessons with their quotations, which may hold the data of other tasks."""
    everything: bool = False
    """Keep the lessons that a short file leaves out."""
    all_arms: bool = False
    """The user named a comparison, and not one of its runs."""
