"""Provider profiles: dotenv files that name a model and hold its key."""

from ksi.errors import ProviderConfigError
from ksi.llm.settings import load_provider_profile

__all__ = ["ProviderConfigError", "load_provider_profile"]
