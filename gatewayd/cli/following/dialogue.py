"""Asking a person one approval, line by line, for `prompt` and `attach`. No I/O."""

import textwrap

from gatewayd.cli.display.forms import YES_OR_NO, fields_of, whole_form
from gatewayd.cli.display.narrator import Narrator
from gatewayd.cli.display.questions import answer_text, choices, chosen_option, is_question, option_name, request_text
from gatewayd.errors import InvalidParams
from gatewayd.shapes import Json

_DECLINE = "/decline"


class Dialogue:
    def __init__(self, approval: Json, narrator: Narrator) -> None:
        self.approval = approval
        self.id: str = approval["approvalId"]
        self._narrator = narrator
        self._unanswered = fields_of(approval)
        self._content: Json = {}

    @property
    def hint(self) -> str:
        """One line that says what to type now."""
        if not is_question(self.approval):
            return choices(self.approval)
        if not self._unanswered:
            return "[y] Accept  [n] Decline"
        field = self._unanswered[0]
        skips = "" if field.is_required else "Enter skips it"
        enter = skips if field.default is None else "Enter takes the default"
        return " · ".join(filter(None, [field.title, enter, f"{_DECLINE} declines the question"]))

    def introduce(self, asker: str) -> None:
        whole = self.approval | {"toolCall": self._narrator.known_tool_call(self.approval["toolCall"])}
        self._narrator.say("question", request_text(whole, asker))

    def refer_to(self, commands: tuple[str, str]) -> None:
        """In place of asking, where nobody can type."""
        if form := whole_form(self.approval):
            self._narrator.say("question", form)
        advice = "" if is_question(self.approval) else " To answer in advance, use --permissions."
        self._narrator.notice("\n  ".join([f"Waiting for one of these.{advice}", *commands]))

    def begin(self) -> None:
        if self._unanswered:
            self._narrator.say("output", f"  Enter skips a field, or takes its default. {_DECLINE} declines.")
        self._ask()

    def _ask(self) -> None:
        text = self._unanswered[0].described(self._unanswered[0].title) if self._unanswered else self.hint
        self._narrator.say("question", textwrap.indent(text, "  "))

    def takes(self, line: str) -> bool:
        """Whether the line is meant for this, and not for the agent."""
        return is_question(self.approval) or chosen_option(self.approval, line) is not None

    def enter(self, line: str) -> Json | None:
        """The params of `approvals.resolve` once the answer is whole. Until then it asks on."""
        word = line.strip()
        if not is_question(self.approval):
            if option := chosen_option(self.approval, word):
                return self._answer(option_name(option), optionId=option.get("optionId"))
        elif word == _DECLINE or (not self._unanswered and YES_OR_NO.get(word.lower()) is False):
            return self._answer("Declined", action="decline")
        elif self._unanswered:
            return self._fill(word)
        elif word.lower() in ("y", "yes"):
            return self._answer("Accepted", action="accept")
        self._ask()
        return None

    def _fill(self, text: str) -> Json | None:
        field = self._unanswered[0]
        try:
            value = field.read([text] if text else [])
        except InvalidParams as error:
            self._narrator.say("failure", f"  {error.message}")
            return None
        if value is not None:
            self._content[field.name] = value
        del self._unanswered[0]
        if self._unanswered:
            self._ask()
            return None
        return self._answer(answer_text(self._content) or "No answer", action="accept", content=self._content)

    def _answer(self, echo: str, **params: object) -> Json:
        self._narrator.say("question", f"  → {echo}")
        return {"approvalId": self.id, **params}
