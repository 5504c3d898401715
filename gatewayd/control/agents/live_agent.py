"""A session together with the agent process that is serving it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from gatewayd.backend import Runtime
from gatewayd.control.sessions.session import Session


@dataclass(eq=False)
class LiveAgent:
    session: Session
    runtime: Runtime
    env: Mapping[str, str] | None  # the client's environment that it was started with
    configured: bool = False  # the session's runtime options are in force in this process
    configuring: bool = False  # gatewayd is putting them in force, which is no part of the conversation
    logged_in: bool = False  # `authenticate` has run on this process
    wants_login: bool = False  # its last prompt was answered with -32000
    cancelling: bool = False
    stuck: bool = False  # it ignored a cancel; it gets no more answers, and is replaced when next needed
    spoke_at: float = -math.inf  # when it last sent output outside a turn
    next_background_check: float = -math.inf
