"""What the stages learn about one request."""

from dataclasses import dataclass, field
from time import perf_counter

from tokenweir.request import Request
from tokenweir.telemetry.meter import Meter

# The label for whatever the config and the upstreams don't name.
OTHER = "other"


@dataclass(slots=True)
class Record:
    request_id: str
    route: str
    meter: Meter
    tenant: str = OTHER
    model: str = OTHER
    upstream: str | None = None
    request: Request | None = None
    stages: dict[str, float] = field(default_factory=dict)

    def stage(self, name: str) -> "_Stopwatch":
        return _Stopwatch(self.stages, name)


class _Stopwatch:
    __slots__ = ("_name", "_stages", "_started")

    def __init__(self, stages: dict[str, float], name: str) -> None:
        self._stages = stages
        self._name = name

    def __enter__(self) -> None:
        self._started = perf_counter()

    def __exit__(self, *raised: object) -> None:
        self._stages[self._name] = perf_counter() - self._started
