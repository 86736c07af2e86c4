"""Turns readings into the figures that are reported, and holds them against the targets."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from benchmarks.overhead.contenders import BARE, TOKENWEIR, Contender
from benchmarks.overhead.measure import Readings, Sample, Start
from benchmarks.overhead.scenarios import Scenario


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        return cls(median(values), min(values), max(values))


@dataclass(frozen=True)
class Figures:
    """One contender in one scenario."""

    cpu_ms: Spread | None
    times_bare: Spread | None
    times_tokenweir: Spread | None
    peak_memory_mb: float
    rounds: list[Sample]


@dataclass(frozen=True)
class Verdict:
    scenario: str
    contender: str
    target: str
    measured: float | None  # None where the bare relay didn't run.
    met: bool | None


@dataclass(frozen=True)
class Summary:
    starts: dict[str, Start]
    scenarios: dict[str, dict[str, Figures]]
    targets: list[Verdict]

    @property
    def missed(self) -> bool:
        return any(verdict.met is False for verdict in self.targets)


def summarise(readings: Readings) -> Summary:
    summary = Summary({each.name: start for each, start in readings.starts.items()}, {}, [])
    for scenario, samples in readings.samples.items():
        for contender in samples:
            figures = _figures(scenario, contender, samples)
            summary.scenarios.setdefault(scenario.name, {})[contender.name] = figures
            if contender.held_to_targets:
                summary.targets.extend(_verdicts(scenario, contender, figures))
    return summary


def _figures(
    scenario: Scenario, contender: Contender, samples: dict[Contender, list[Sample]]
) -> Figures:
    own = samples[contender]
    memory_mb = max(sample.peak_memory_mb for sample in own)
    if scenario.all_at_once:
        return Figures(None, None, None, memory_mb, own)

    def times(other: Contender) -> Spread | None:
        if other is contender or other not in samples:
            return None
        # Round by round, so that a slow minute weighs on both sides of the ratio.
        pairs = zip(own, samples[other], strict=True)
        return Spread.of([ours.cpu_ms / theirs.cpu_ms for ours, theirs in pairs])

    cpu_ms = Spread.of([sample.cpu_ms for sample in own])
    return Figures(cpu_ms, times(BARE), times(TOKENWEIR), memory_mb, own)


def _verdicts(scenario: Scenario, contender: Contender, figures: Figures) -> Iterator[Verdict]:
    names = scenario.name, contender.name
    if limit := scenario.max_cpu_ratio and (contender.max_cpu_ratio or scenario.max_cpu_ratio):
        ratio = figures.times_bare.median if figures.times_bare else None
        met = None if ratio is None else ratio <= limit
        yield Verdict(*names, f"at most {limit} times the bare relay's CPU", ratio, met)
    if limit := scenario.max_memory_mb:
        peak = figures.peak_memory_mb
        yield Verdict(*names, f"under {limit} MB", peak, peak < limit)
