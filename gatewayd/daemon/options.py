"""How the daemon was asked to run, and the command that runs the installed version in the same way."""

import os
import sys
from dataclasses import dataclass, field

from gatewayd.paths import Paths


def _own_program() -> tuple[str, ...]:
    """The script by the name that it was run by: an upgrade may point that link at another environment."""
    script = sys.argv[0]
    if os.path.basename(script) == "gatewayd" and os.path.isfile(script) and os.access(script, os.X_OK):
        return (os.path.abspath(script),)
    return (sys.executable, "-P", "-m", "gatewayd")


@dataclass(frozen=True)
class ServeOptions:
    paths: Paths
    listen: str | None
    background: bool
    log_level: str
    program: tuple[str, ...] = field(default_factory=_own_program)

    def command(self) -> list[str]:
        words = [*self.program, "serve", "--state-dir", self.paths.state_dir, "--log-level", self.log_level]
        words += ["--config", self.paths.chosen_config] if self.paths.chosen_config else []
        words += ["--listen", self.listen] if self.listen else []
        return [*words, "--background"] if self.background else words
