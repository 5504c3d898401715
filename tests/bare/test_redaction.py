"""Which words are taken for keys."""

import pytest

from gatewayd.control.agents.commands import command_without_keys, with_keys
from gatewayd.redaction import without_keys, words_without_keys

KEY = "made-up-0123456789"


@pytest.mark.parametrize(
    "words",
    [
        f"env API_KEY={KEY} agent",
        f"env API_KEY_WORK={KEY} agent",
        f"agent --header x-api-key:{KEY}",
        f"sh -c :;API_KEY={KEY};agent",
        f"agent --token={KEY}",
        f"agent --password {KEY} -v",
        f"agent https://me:{KEY}@host",
        f"env PAT={KEY} PAT={KEY}x a",
    ],
)
def test_a_key_is_cut_out_of_a_command_and_put_back(words):
    command, keys = command_without_keys(argv := tuple(words.split()), "/")
    assert KEY not in str(command)
    assert with_keys(command, keys) == argv
    assert words_without_keys(argv) == words_without_keys(words.replace(KEY, f"{KEY}-new").split())


def test_two_scripts_that_hold_a_key_are_still_told_apart():
    one, other = (words_without_keys(["sh", "-c", f"API_KEY={KEY} {agent}"]) for agent in ("one", "other"))
    assert one != other


@pytest.mark.parametrize(
    "words",
    [
        "env DEBUG=something agent",
        "a --max-tokens 10000000",
        "a --auth oauth",
        "a --key-file /etc/agent.key",
        "env A_KEY_FILE=/etc/agent.key a",
    ],
)
def test_a_command_with_no_key_is_stored_as_it_is(words):
    assert command_without_keys(tuple(words.split()), "/")[0].argv == tuple(words.split())


def test_an_error_keeps_its_words_and_loses_its_keys():
    assert (
        without_keys(f'token: required, "apiKey": "{KEY}" at line 12')
        == 'token: required, "apiKey": "[hidden]" at line 12'
    )


@pytest.mark.parametrize("unit", ["key:", "eyJ-", "://a:", "a"])
def test_text_that_nearly_matches_everywhere_is_no_trap(unit):
    """A pattern that backtracked would not finish within the test's time limit."""
    assert without_keys(unit * 200_000) == unit * 200_000
