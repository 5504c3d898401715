"""What a notification says. It may pass through a public service, so of a session it has only the name and the key."""

import re
from urllib.parse import urlencode

from gatewayd.codec import Model
from gatewayd.control.sessions.attention import Event
from gatewayd.environment import Environment
from gatewayd.names import clean_title
from gatewayd.redaction import keys_of, without_keys, without_known_keys
from gatewayd.store.records import SessionRecord

_NAME_LENGTH = 80
_CUT_WORD = re.compile(r"[\w.~+/=-]{8,}…$", re.ASCII)  # a title may end in the start of a key, which nothing would know
_TEXTS: dict[Event, str] = {
    "waiting": "The agent is waiting for your answer.",
    "ended": "The agent's turn has ended.",
    "held": "The queue is held, as turns have failed.",
}


class Notification(Model):
    event: str
    key: str
    name: str
    text: str
    url: str | None  # None: the console is off

    @property
    def body(self) -> str:
        return f"{self.text}\n{self.url}" if self.url else self.text


def about(event: Event, record: SessionRecord, env: Environment | None, console_url: str | None) -> Notification:
    name = without_keys(without_known_keys(record.name, keys_of(env.variables.items() if env else ())))
    name = clean_title(_CUT_WORD.sub("…", name), _NAME_LENGTH) or "gatewayd"
    url = console_url and f"{console_url}/#/session?{urlencode({'key': record.key})}"
    return Notification(event, record.key, name, _TEXTS[event], url)


def for_a_test(console_url: str | None) -> Notification:
    url = console_url and f"{console_url}/"
    return Notification("test", "", "gatewayd", "This is a test from gatewayd doctor.", url)
