"""The namespace for response caching. It exports nothing."""

__all__: list[str] = []
