import pytest

from gatewayd.control.transcript.folding import Folder, read_update
from tests.folding.cases import CASES


def as_given(message):
    fields = {"role": message.role, "kind": message.kind, "text": message.text}
    if message.call is None:
        fields |= {"messageId": message.name, "entries": message.steps}
    else:
        fields |= {"toolCall": message.call_with_output(), "approval": message.approval}
    return {name: value for name, value in fields.items() if value is not None}


@pytest.mark.parametrize("name", CASES)
def test_the_daemon_folds(name):
    folder, messages = Folder(), []
    for entry in CASES[name]["entries"]:
        if entry["source"] == "end":
            folder.end_message()
        elif (part := read_update(entry["update"], entry["source"])) and folder.add(part) is part:
            messages.append(part)
    assert list(map(as_given, messages)) == CASES[name]["messages"]
