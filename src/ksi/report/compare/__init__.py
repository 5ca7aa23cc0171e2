"""Finds out whether one way of running beats another."""
