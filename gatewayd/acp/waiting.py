"""The sentences that tell an editor's user what waits, and where to answer what the editor cannot show."""

import shlex

from gatewayd.control.sessions.session import Session
from gatewayd.shapes import Json, dig

_TITLE_CHARACTERS = 200


def what_waits(kind: str, asked: Json, others: int = 0) -> str:
    about = " ".join(str(asked.get("message") or dig(asked, "toolCall", "title") or "").split())[:_TITLE_CHARACTERS]
    what = "A question" if kind == "question" else "A permission request"
    more = f" and {others} more are" if others else " is"
    return f"{what}{f' ({about})' if about else ''}{more} waiting for you."


def where_to_answer(session: Session) -> str:
    command = shlex.join(["gatewayd", "attach", session.key])
    return f"This editor cannot show a question: run `{command}`, or use the console."
