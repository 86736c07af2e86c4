"""Opens each request's record and, at its end, turns it into metrics and one log line."""

import random
from datetime import UTC, datetime
from time import perf_counter

from pydantic_core import to_json

from tokenweir.reply import Reply
from tokenweir.request import Request
from tokenweir.telemetry.logs import LineWriter
from tokenweir.telemetry.meter import Meter
from tokenweir.telemetry.metrics import Metrics
from tokenweir.telemetry.record import Record
from tokenweir.telemetry.spend import Spend, spend_of


class Recorder:
    def __init__(self, metrics: Metrics, log: LineWriter) -> None:
        self._metrics = metrics
        self._log = log

    def begin(self, route: str) -> Record:
        self._metrics.in_flight.inc()
        return Record(f"req_{random.randbytes(16).hex()}", route, Meter(perf_counter()))

    def routed(self, record: Record, request: Request, upstream: str, model_known: bool) -> None:
        record.request, record.upstream = request, upstream
        if model_known:
            record.model = request.model.name
        if request.stream:
            record.meter.observe_ttft = self._metrics.ttft[record.model, upstream].observe
            record.meter.observe_gap = self._metrics.itl[record.model, upstream].observe

    async def finish(self, record: Record, reply: Reply) -> None:
        seconds = perf_counter() - record.meter.arrived_at
        with record.stage("settle"):
            record.meter.flush()
            spend = await spend_of(record.request, record.meter)
            self._count(record, reply, spend)
            self._log.write(_log_line(record, reply, spend, seconds))
        self._time(record, reply, seconds)

    def _count(self, record: Record, reply: Reply, spend: Spend) -> None:
        metrics, tenant, model = self._metrics, record.tenant, record.model
        metrics.in_flight.dec()
        metrics.requests[tenant, model, str(reply.status), "bypass"].inc()
        if spend.input or spend.output:
            metrics.tokens[tenant, model, "input"].inc(spend.input)
            metrics.tokens[tenant, model, "cached_input"].inc(spend.cached_input)
            metrics.tokens[tenant, model, "output"].inc(spend.output)
        if spend.estimated_input or spend.estimated_output:
            metrics.estimated_tokens[tenant, model, "input"].inc(spend.estimated_input)
            metrics.estimated_tokens[tenant, model, "output"].inc(spend.estimated_output)
        if spend.usd is not None:
            metrics.cost[tenant, model].inc(spend.usd)

    def _time(self, record: Record, reply: Reply, seconds: float) -> None:
        for stage, spent in record.stages.items():
            self._metrics.stage[stage,].observe(spent)
        if record.upstream:
            labels = (record.model, record.upstream)
            self._metrics.request[labels].observe(seconds)
            per_token = record.meter.time_per_output_token
            if per_token is not None and not reply.error:
                self._metrics.time_per_output_token[labels].observe(per_token)


def _log_line(record: Record, reply: Reply, spend: Spend, seconds: float) -> bytes:
    """No field holds text that a client or an upstream chose."""
    request = record.request
    line = {
        "time": datetime.now(UTC),
        "request_id": record.request_id,
        "route": record.route,
        "tenant": record.tenant,
        "model": record.model,
        "upstream": record.upstream,
        "stream": bool(request and request.stream),
        "status": reply.status,
        "error": reply.error,
        "input_tokens": spend.input,
        "cached_input_tokens": spend.cached_input,
        "output_tokens": spend.output,
        "estimated": bool(spend.estimated_input or spend.estimated_output),
        "output_cap": request and request.dialect.output_cap(request.body),
        "usd": spend.usd,
        "ttft_ms": _milliseconds(record.meter.ttft),
        "time_per_output_token_ms": _milliseconds(record.meter.time_per_output_token),
        "total_ms": _milliseconds(seconds),
    }
    return to_json(line)


def _milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 100_000) / 100
