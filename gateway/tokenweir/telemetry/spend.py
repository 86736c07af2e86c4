"""The tokens and money that a finished request used."""

import asyncio
from dataclasses import dataclass

from tokenweir.config.schema import Price
from tokenweir.request import Request
from tokenweir.telemetry.meter import Meter
from tokenweir_budget import estimate_tokens

_COUNT_OFF_LOOP_OVER_BYTES = 16 * 1024


@dataclass(slots=True)
class Spend:
    """The `estimated_` counts are the parts that the upstream didn't report."""

    input: int = 0
    cached_input: int = 0
    output: int = 0
    estimated_input: int = 0
    estimated_output: int = 0
    usd: float | None = None


async def spend_of(request: Request | None, meter: Meter) -> Spend:
    if not (request and request.dialect.metered and meter.upstream_worked):
        return Spend()
    spend = Spend(meter.reported.input, meter.reported.cached_input, meter.output)
    spend.estimated_output = meter.estimated_output
    if not spend.input:
        if len(request.raw) > _COUNT_OFF_LOOP_OVER_BYTES:
            spend.input = await asyncio.to_thread(_estimate_prompt, request)
        else:
            spend.input = _estimate_prompt(request)
        spend.estimated_input = spend.input
    if request.model.price:
        spend.usd = _cost(spend, request.model.price)
    return spend


def _estimate_prompt(request: Request) -> int:
    leaves = request.dialect.prompt(request.body)
    return sum(estimate_tokens(leaf) if isinstance(leaf, str) else leaf for leaf in leaves)


def _cost(spend: Spend, price: Price) -> float:
    cached_price = price.input if price.cached_input is None else price.cached_input
    prompt = (spend.input - spend.cached_input) * price.input + spend.cached_input * cached_price
    return (prompt + spend.output * price.output) / 1_000_000
