"""Helps to test plugins without a model or a key."""

from ksi.testing.scripted import Prompt, ScriptedModel, citing_reply

__all__ = ["Prompt", "ScriptedModel", "citing_reply"]
