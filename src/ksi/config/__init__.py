"""The settings of a run, and what the machine allows."""
