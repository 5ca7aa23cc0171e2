"""The generation loop."""

from ksi.orchestrator.strategy import StrategySpec, register_strategy

__all__ = ["StrategySpec", "register_strategy"]
