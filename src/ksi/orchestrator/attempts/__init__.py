"""Attempting tasks and grading them."""
