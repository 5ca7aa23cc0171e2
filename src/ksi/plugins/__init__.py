"""Registering, loading and calling plugins."""
