"""Attempts tasks and grades them, as jobs that have no access to the store."""
