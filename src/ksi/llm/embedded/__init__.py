"""A small model that runs on this machine's CPU, with no key and no server to set up."""

from ksi.llm.embedded.model import EmbeddedModel as EmbeddedModel
