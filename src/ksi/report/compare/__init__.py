"""Finds out whether one way of running beats another."""

from ksi.report.compare.arms import arms_of, controls_of

__all__ = ["arms_of", "controls_of"]
