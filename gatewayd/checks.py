"""One finding of `gatewayd doctor`."""

from typing import Literal

from gatewayd.codec import Model


class Check(Model):
    name: str
    status: Literal["ok", "warning", "failed"]
    message: str
    reason: str | None = None  # stable, for scripts
