"""What a process passes on to the programs that it starts."""

from typing import Annotated

from msgspec import Meta, field

from gatewayd.codec import FrozenModel

# They differ between any two shells, and no program's behaviour should rest on them.
SHELL_NOISE = ("_", "SHLVL", "OLDPWD", "PWD")

_LimitName = Annotated[str, Meta(pattern="^RLIMIT_[A-Z]{1,20}$")]


class ProcessSettings(FrozenModel, kw_only=True, frozen=True, omit_defaults=True):
    """What is not given stays as the daemon has it."""

    umask: Annotated[int, Meta(ge=0, le=0o777)] | None = None
    nice: Annotated[int, Meta(ge=-20, le=20)] | None = None
    limits: dict[_LimitName, int] = field(default_factory=dict)  # soft ones, by names such as RLIMIT_NOFILE


class Environment(FrozenModel, frozen=True, weakref=True):
    variables: dict[str, str]
    settings: ProcessSettings = field(default_factory=ProcessSettings)

    def without_noise(self) -> Environment:
        return Environment(
            {name: value for name, value in self.variables.items() if name not in SHELL_NOISE}, self.settings
        )
