"""Writes lessons, attempts and solutions in the forms that other programs read."""
