"""Token counting."""

from tokenweir_budget.estimate import estimate_tokens

__all__ = ["estimate_tokens"]
