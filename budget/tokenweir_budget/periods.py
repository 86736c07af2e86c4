"""Budget periods and the ledger's time buckets, in UTC, as Unix seconds."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal

Period = Literal["hour", "day", "month", "total"]

MINUTE, HOUR, DAY = 60, 3600, 86_400
# Up to each age, how wide a bucket is. All that is older shares bucket 0.
_RESOLUTIONS = ((2 * HOUR, MINUTE), (7 * DAY, HOUR), (400 * DAY, DAY))


def period_starts(now: float) -> dict[Period, int]:
    return _starts(int(now) // HOUR * HOUR)


@lru_cache(maxsize=4)
def _starts(hour: int) -> dict[Period, int]:
    month = datetime.fromtimestamp(hour, UTC).replace(day=1, hour=0)
    return {"hour": hour, "day": hour // DAY * DAY, "month": int(month.timestamp()), "total": 0}


def period_end(period: Period, now: float) -> int | None:
    start = period_starts(now)[period]
    if period == "month":
        return period_starts(start + 31 * DAY)["month"]
    return {"hour": start + HOUR, "day": start + DAY}.get(period)


def bucket_of(moment: float, now: float) -> int:
    """The start of the bucket that holds `moment`. Older buckets are wider, to bound the ledger."""
    for oldest, width in _RESOLUTIONS:
        if now - moment < oldest:
            return int(moment) // width * width
    return 0
