"""Aider Polyglot."""
