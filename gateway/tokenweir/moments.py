"""Times as operators type them, and as the gateway prints them."""

import re
import time
from datetime import UTC, datetime

from pydantic import TypeAdapter, ValidationError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_YEAR_3000 = 32_503_680_000


def parse_moment(given: str | float, *, ahead: bool) -> float:
    """Unix seconds. A span such as `7d` counts from now, `ahead` or back. Raises ValueError."""
    if span := re.fullmatch(r"([0-9]{1,9})([smhd])", str(given).strip()):
        seconds = int(span[1]) * _SECONDS[span[2]]
        moment = time.time() + (seconds if ahead else -seconds)
    else:
        try:
            parsed = TypeAdapter(datetime).validate_python(given)
        except ValidationError:
            message = "must be like 2027-01-31, 2027-01-31T12:00:00Z, Unix seconds, or 30d, 12h, 5m"
            raise ValueError(message) from None
        moment = parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    return min(max(moment, 0), _YEAR_3000)


def iso(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}"
