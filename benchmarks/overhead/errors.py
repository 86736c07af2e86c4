"""The one way a run fails."""


class BenchmarkError(Exception):
    """A server didn't start or gave a wrong answer, so its figures would mean nothing."""
