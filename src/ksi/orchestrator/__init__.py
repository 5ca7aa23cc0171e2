"""The generation loop."""

from functools import partial

from ksi.registry import submodule

__getattr__ = partial(submodule, __name__)
