"""The store, search, and the gate between stored data and what a model reads."""

from functools import partial

from ksi.registry import submodule

__getattr__ = partial(submodule, __name__)
