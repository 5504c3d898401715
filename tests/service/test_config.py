"""The config file: the example, the manual, and what a mistake in it is told."""

import re
import tomllib

import msgspec
import pytest

from gatewayd.config import AgentConfig, Config, Section, load_config
from gatewayd.errors import StartupError
from gatewayd.paths import Paths
from tests.service.rig import REPOSITORY

EXAMPLE = (REPOSITORY / "config/config.example.toml").read_text()


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "config.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(Paths(str(tmp_path), str(tmp_path / "config.toml")))

    return load


def keys_of(section, prefix=""):
    for field in msgspec.structs.fields(section):
        if field.name == "agents":
            yield from keys_of(AgentConfig, "agents.ID.")
        elif isinstance(field.type, type) and issubclass(field.type, Section):
            yield from keys_of(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name


def switched_on(text):
    return re.sub(r"(?m)^#(?=\S)", "", text)


def test_the_example_changes_nothing_as_it_is(load):
    assert load(EXAMPLE) == Config()


def test_the_example_sets_every_key_once_its_lines_are_switched_on(load):
    assert load(switched_on(EXAMPLE)).agents["claude"].argv == ["claude-agent-acp"]
    for key in keys_of(Config):
        table = tomllib.loads(switched_on(EXAMPLE))
        for name in key.replace("ID", "claude").split("."):
            assert name in table, key
            table = table[name]


def test_the_example_shows_the_real_defaults(load):
    defaults = re.sub(r"(?m)^.*# example$", "", switched_on(EXAMPLE))

    assert load(defaults) == Config(agents={"claude": AgentConfig()})


def test_the_manual_has_a_row_for_every_key_and_for_no_other():
    keys = (REPOSITORY / "docs/config.md").read_text().partition("## Keys")[2].partition("\n## ")[0]

    assert sorted(re.findall(r"(?m)^\| `([\w.]+)` \|", keys)) == sorted(keys_of(Config))


@pytest.mark.parametrize(
    ("text", "key", "expectation"),
    [
        ("defualt_agent = 'x'", "defualt_agent", "default_agent"),
        ("[runtime]\nidle = 5", "runtime: Unknown key `idle`", "idle_ttl"),
        ("[runtime]\nidle_ttl = 'soon'", "runtime.idle_ttl", '"30m"'),
        ("[runtime]\nkill_grace = -1", "runtime.kill_grace", "seconds"),
        ("[runtime]\nkill_grace = true", "runtime.kill_grace", "seconds"),
        ("[runtime]\nmax_runtimes = 0", "runtime.max_runtimes", ">= 1"),
        ("[sessions]\nmax = '5'", "sessions.max", "`int`"),
        ("[sessions]\nretention = 0", "sessions.retention", "for ever"),
        ("[sessions]\nretention = 90", "sessions.retention", "with its unit"),
        ("[sessions]\nretention = 7776000", "sessions.retention", "with its unit"),
        ("[sessions]\nretention = '6m'", "sessions.retention", "is minutes"),
        ("[sessions]\nretention = '23h'", "sessions.retention", "at least a day"),
        ("listen = '7437'", "listen", "HOST:PORT"),
        ("listen = 'localhost:70000'", "listen", "HOST:PORT"),
        ("[tools]\nvisibility = 'everything'", "tools.visibility", "tree"),
        ("[tools]\na2a = { allow = 'claude' }", "tools.a2a.allow", "`array`"),
        ("[agents.mine]\npermissions = 'yes'", "agents.mine.permissions", "approve-reads"),
        ("[agents.mine]\ncommand = []", "agents.mine", "name a program"),
        ("[agents.mine]\ncommand = 'a \"b'", "agents.mine", "quotation"),
        ("[agents.mine]\nenv = { PORT = 1 }", "agents.mine.env", "`str`"),
        ("[agents.mine]\nargs = []", "agents.mine: Unknown key `args`", "command"),
        ("[agents]\nmine = 'x'", "agents.mine", "Expected"),
        ("[web]\ntls_key = 'k'", "tls_key", "tls_cert"),
        ("\nlisten = off", "line 2", "Invalid value"),
        (b"# \xe9", "not UTF-8", "save it as UTF-8"),
    ],
)
def test_a_mistake_is_told_with_the_file_the_key_and_what_was_expected(load, tmp_path, text, key, expectation):
    with pytest.raises(StartupError) as failure:
        load(text)

    file, _, problem = failure.value.message.partition(": ")
    assert file == str(tmp_path / "config.toml")
    assert key in problem
    assert expectation in problem


def test_a_file_saved_on_windows_means_the_same(load):
    text = switched_on(EXAMPLE)

    assert load(text.replace("\n", "\r\n").encode("utf-8-sig")) == load(text)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"default_agent": "nobody"}, "default_agent: Expected one of scripted"),
        ({"agents": {"mine": {"warm": False}}}, "agents.mine: Expected a `command`"),
        ({"limits": {"connections": 0}}, "limits.connections: Expected `int` >= 1"),
    ],
)
async def test_a_mistake_stops_the_start(daemon, settings, words):
    daemon.configure(**settings)

    status, _, err = await daemon.cli("serve")

    assert status == 1
    assert err.startswith(f"gatewayd: {daemon.config}: {words}")
    assert not daemon.socket.exists()
