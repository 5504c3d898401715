"""The method for tokens and cost."""

from contextlib import suppress
from datetime import datetime

from gatewayd.api.call import Call
from gatewayd.api.table import Params, method
from gatewayd.codec import Model
from gatewayd.config import Duration
from gatewayd.control.usage.groups import UsageGroup
from gatewayd.control.usage.reporting import Grouping
from gatewayd.errors import InvalidParams
from gatewayd.tasks import now_ms


class UsageParams(Params, kw_only=True):
    since: int | str | None = None
    by: Grouping = "agent"


class UsageReport(Model):
    groups: list[UsageGroup]


@method("usage.get", changes=False)
async def get_usage(call: Call, params: UsageParams) -> UsageReport:
    """Tokens and cost, as the agents reported them, by `agent`, `cwd`, `day` or `session`."""
    since = _moment(params.since) if isinstance(params.since, str) else params.since or 0
    return UsageReport(await call.gateway.usage.groups(since, params.by, call.can_see if call.requester else None))


def _moment(text: str) -> int:
    """A bare number is refused, as it could be days, seconds, a year or a time."""
    if not text.strip().replace(".", "").isdigit():
        with suppress(ValueError):
            return now_ms() - int(Duration.parse(text) * 1000)
        with suppress(ValueError, OverflowError):
            return int(datetime.fromisoformat(text.strip()).timestamp() * 1000)
    raise InvalidParams(
        "invalid_params",
        f"`since` is a duration such as 30m, 24h or 7d, or a date such as 2026-01-31. {text[:100]!r} is neither.",
    )
