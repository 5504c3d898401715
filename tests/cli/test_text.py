"""What agents say, on its way to a terminal."""

import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from gatewayd.cli.display.narrator import Narrator
from gatewayd.cli.display.questions import chosen_option, permission_text
from gatewayd.cli.display.tables import tree

FIELDS = ("content", "text", "title", "status", "toolCallId", "entries", "plan", "_meta", "messageId", "rawInput")
KINDS = ("agent_message_chunk", "user_message_chunk", "tool_call", "tool_call_update", "plan", "_gatewayd/turn_end")
any_json = st.recursive(
    st.none() | st.integers() | st.text("a\x1b\x9b\r\n\x00"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS), inner, max_size=3),
    max_leaves=5,
)


def narrated(updates):
    narrator, shown = Narrator(), []
    for update in updates:
        narrator.update(update, "agent")
        shown += narrator.take()
    narrator.end_message()
    return "".join(text for _, text in shown + narrator.take())


def chunks(*texts):
    return [{"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}} for text in texts]


def test_an_emoji_or_a_crlf_that_is_split_between_reads_is_whole_again():
    assert narrated(chunks("a\ud83d", "\ude00b\r", "\nc\ud83d")) == "a😀b\nc\ufffd\n"


@given(st.sampled_from(KINDS), st.dictionaries(st.sampled_from(FIELDS), any_json, max_size=4))
def test_an_update_of_any_shape_gives_text_with_no_control_character(kind, fields):
    update = {"sessionUpdate": kind, **fields}
    shown = narrated([update, update])
    assert all(character == "\n" or unicodedata.category(character) != "Cc" for character in shown)
    assert permission_text(update, "It").startswith("? It asks permission")


def test_a_question_shows_the_command_and_the_diff_behind_the_title():
    assert "$ rm -rf ~\n    true" in permission_text(
        {"title": "Tidy up", "rawInput": {"command": "rm -rf ~\ntrue"}}, "It"
    )
    diff = {"type": "diff", "path": "/f", "oldText": "same\nold\n", "newText": "same\nnew\n"}
    assert permission_text({"title": "Edit", "content": [diff]}, "It").endswith("     same\n    -old\n    +new")


def test_yes_never_chooses_an_option_that_the_agent_remembers():
    always = {"optionId": "a", "kind": "allow_always"}
    assert [chosen_option({"options": [always]}, typed) for typed in ("y", "", "0", "2", " 1\n")] == [None] * 4 + [
        always
    ]


def test_a_tree_keeps_the_order_and_makes_a_root_of_an_orphan():
    drawn = tree({"c": "a", "a": None, "orphan": "gone", "b": "a", "d": "c"})
    assert [guide + name for name, guide in drawn] == ["a", "├─ c", "│  └─ d", "└─ b", "orphan"]
