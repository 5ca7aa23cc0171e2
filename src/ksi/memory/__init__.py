"""The store, search, and the gate between stored data and what a model reads."""
