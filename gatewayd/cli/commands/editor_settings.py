"""Each editor's settings for a list of agents. No I/O."""

import json
import re
from typing import NamedTuple

# CodeCompanion's own limit is 20 s. The daemon gives up first, after `runtime.start_timeout`, and says why.
_NEOVIM_TIMEOUT_MS = 600_000

BLANKED_KEY_ADVICE = (
    "Like Zed's own Claude entry, this blanks ANTHROPIC_API_KEY, so that an exported key is not billed in the place "
    "of your subscription. To use the key, remove that line."
)


class Entry(NamedTuple):
    agent_id: str | None  # None: whichever is the gateway's default
    argv: list[str]
    is_local: bool

    @property
    def name(self) -> str:
        """What an editor shows."""
        return f"gatewayd ({self.agent_id})" if self.agent_id else "gatewayd"

    @property
    def key(self) -> str:
        return f"gatewayd_{self.agent_id}" if self.agent_id else "gatewayd"

    @property
    def zed_variables(self) -> dict[str, str]:
        """A remote agent does not get the bridge's environment."""
        return {"ANTHROPIC_API_KEY": ""} if self.agent_id == "claude" and self.is_local else {}


def zed(entries: list[Entry]) -> str:
    return _agent_servers({each.name: {"type": "custom", **_server(each, each.zed_variables)} for each in entries})


def jetbrains(entries: list[Entry]) -> str:
    return _agent_servers({each.name: _server(each, {}) for each in entries})


def _server(entry: Entry, env: dict[str, str]) -> dict[str, object]:
    return {"command": entry.argv[0], "args": entry.argv[1:], "env": env}


def _agent_servers(servers: dict[str, dict[str, object]]) -> str:
    return json.dumps({"agent_servers": servers}, indent=2, ensure_ascii=False) + "\n"


def neovim(entries: list[Entry]) -> str:
    return f"""\
require("codecompanion").setup({{
  adapters = {{
    acp = {{
{"".join(map(_neovim_adapter, entries))}\
    }},
  }},
  interactions = {{ chat = {{ adapter = {_lua_string(entries[0].key)} }} }},
}})
"""


def _neovim_adapter(entry: Entry) -> str:
    # CodeCompanion's adapter for OpenCode is the one to extend: it is plain ACP, and forces no log-in.
    key = entry.key if re.fullmatch(r"\w+", entry.key, re.ASCII) else f"[{_lua_string(entry.key)}]"
    return f"""\
      {key} = function()
        return require("codecompanion.adapters").extend("opencode", {{
          name = {_lua_string(entry.key)},
          formatted_name = {_lua_string(entry.name)},
          commands = {{ default = {{ {", ".join(map(_lua_string, entry.argv))} }} }},
          defaults = {{ timeout = {_NEOVIM_TIMEOUT_MS} }},
        }})
      end,
"""


def _lua_string(text: str) -> str:
    return '"' + re.sub(r'[\x00-\x1f"\\]', lambda match: f"\\{ord(match[0]):03d}", text) + '"'


def emacs(entries: list[Entry]) -> str:
    """`add-to-list` puts each in front, so the default agent goes in last."""
    return f"(with-eval-after-load 'agent-shell{''.join(map(_emacs_config, reversed(entries)))})\n"


def _emacs_config(entry: Entry) -> str:
    return f"""
  (add-to-list
   'agent-shell-agent-configs
   (agent-shell-make-agent-config
    :identifier (intern {_lisp_string(entry.key)})
    :mode-line-name {_lisp_string(entry.name)}
    :buffer-name {_lisp_string(entry.name)}
    :shell-prompt "gatewayd> "
    :shell-prompt-regexp "gatewayd> "
    :client-maker (lambda (buffer)
                    (acp-make-client
                     :command {_lisp_string(entry.argv[0])}
                     :command-params '({" ".join(map(_lisp_string, entry.argv[1:]))})
                     :context-buffer buffer))))"""


def _lisp_string(text: str) -> str:
    return '"' + re.sub(r'[\x00-\x1f"\\]', lambda match: f"\\{ord(match[0]):03o}", text) + '"'
