"""Finds out whether one way of running beats another."""

from ksi.report.compare.arms import arms_of, controls_of
from ksi.report.compare.comparison import Comparison, compare

__all__ = ["Comparison", "arms_of", "compare", "controls_of"]
