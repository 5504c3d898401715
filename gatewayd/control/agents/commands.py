"""An agent that is given as `-- COMMAND`: what may be stored of it, and its id."""

import hashlib
import os
from dataclasses import dataclass

from gatewayd.codec import encode
from gatewayd.control.sessions.registry import Sessions
from gatewayd.errors import GatewayError
from gatewayd.redaction import keys_in_command, may_be_a_key, words_without_keys
from gatewayd.store.database import Database
from gatewayd.store.records import Command
from gatewayd.tasks import unless_store_fails


@dataclass(eq=False)
class CommandIds:
    sessions: Sessions
    database: Database

    def agent_id(self, argv: tuple[str, ...]) -> str:
        """The same for the same command, whatever key it holds, so that an editor finds its threads again."""
        agent_id, as_typed = _id_of(words_without_keys(argv)), _id_of(argv)
        if agent_id == as_typed:
            return agent_id
        name = f"agentOfCommand:{agent_id}"
        if as_typed in self.sessions.agent_ids():  # 0.1.0 stored its sessions under this
            with unless_store_fails():
                self.database.remember(name, as_typed.encode())
            return as_typed
        return (self.database.recall(name) or agent_id.encode()).decode()


def command_without_keys(argv: tuple[str, ...], cwd: str) -> tuple[Command, dict[str, str]]:
    """The command as it may be stored, and its keys as variables."""
    words, places, keys = list(argv), [], {}
    for index, before, key in keys_in_command(argv):
        # Under its own name where it has one, so that a login shell can give it again.
        name = before[:-1]
        if not name.isidentifier() or name in keys or not may_be_a_key(name, key):
            name = f"GATEWAYD_KEY_{index}"
        words[index], keys[name] = before, key
        places.append((index, name))
    return Command(argv=tuple(words), cwd=cwd, keys=tuple(places)), keys


def with_keys(command: Command, variables: dict[str, str]) -> tuple[str, ...]:
    """The command as it was typed. Its keys travel in the environment, which is never stored."""
    argv = list(command.argv)
    for index, name in command.keys:
        if name not in variables:
            message = f"The agent's command held a key ({name}), which is not stored. Open the session in its editor."
            raise GatewayError("environment_missing", message)
        argv[index] += variables[name]
    return tuple(argv)


def _id_of(argv: tuple[str, ...]) -> str:
    digest = hashlib.sha256(encode(argv)).hexdigest()[:8]
    return f"{os.path.basename(argv[0])[:40].encode(errors='replace').decode()}-{digest}"
