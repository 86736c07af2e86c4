"""The namespace for prompt compression. It exports nothing."""

__all__: list[str] = []
