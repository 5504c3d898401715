"""Which words are taken for keys."""

import pytest

from gatewayd.control.agents.launching import command_without_keys, with_keys
from gatewayd.redaction import without_keys

KEY = "made-up-0123456789"


@pytest.mark.parametrize(
    "words",
    [
        f"env API_KEY={KEY} agent",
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


@pytest.mark.parametrize(
    "words", ["env DEBUG=something agent", "a --max-tokens 10000000", "a --auth oauth", "a --key-file /etc/agent.key"]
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
