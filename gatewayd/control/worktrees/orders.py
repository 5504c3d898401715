"""Has gatewayd/git carry out an order: in a process under a lease, since git's filters and a set-up start others."""

import os
import shutil
import sys
import uuid
from dataclasses import dataclass
from functools import partial

from gatewayd import git
from gatewayd.backend import Backend, Launch
from gatewayd.codec import encode
from gatewayd.control.agents.environments import Environments
from gatewayd.environment import Environment
from gatewayd.errors import GatewayError, RemoteError
from gatewayd.redaction import keys_of, without_keys, without_known_keys
from gatewayd.shapes import Json
from gatewayd.stdlib_json import loads
from gatewayd.tasks import in_thread

ORDER_SECONDS = 30 * 60
_PROGRAM = (sys.executable, "-I", "-S", os.path.join(os.path.dirname(git.__file__), "__main__.py"))


class Unfinished(GatewayError):
    """The process did not get to say what came of the order."""


@dataclass(eq=False)
class Orders:
    backend: Backend
    environments: Environments
    scratch_dir: str
    under_way: int = 0

    async def give(self, action: str, env: Environment | None, **arguments: object) -> Json:
        """`env` is the user's, in which git finds its config and its filters."""
        temp = os.path.join(self.scratch_dir, uuid.uuid4().hex)
        self.under_way += 1
        try:
            env = env or await self.environments.of_nobody() or Environment(dict(os.environ))
            order = {"action": action, "temp": temp, "arguments": arguments}
            captured = await self.backend.capture(Launch("git", _PROGRAM, "/", env, {}), ORDER_SECONDS, encode(order))
        finally:
            self.under_way -= 1
        if captured.status != 0:
            await in_thread(partial(shutil.rmtree, temp, ignore_errors=True))
        if captured.status is None:
            raise Unfinished("git_failed", f"The {action} took over {ORDER_SECONDS // 60} minutes, and was ended.")
        if captured.status:
            said = captured.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise Unfinished("git_failed", f"The {action} ended with status {captured.status}. {said}".strip())
        line, _, patch = captured.stdout.partition(b"\n")
        result: Json = loads(line.decode())
        if error := result.get("error"):  # a set-up's output may quote a key
            raise RemoteError(without_keys(without_known_keys(error, keys_of(env.variables.items()))))
        return result | {"patch": patch.decode()}
