"""Runtimes: how agents execute."""

from ksi.models import RuntimeResult

__all__ = ["RuntimeResult"]
