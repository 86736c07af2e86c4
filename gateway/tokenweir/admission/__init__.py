"""The stages that hold a tenant to its limits and budgets, over `tokenweir_budget`."""
