"""An agent's question as fields: how each reads, and what typed text means for it. No I/O."""

import math
import re
import textwrap
from dataclasses import dataclass
from typing import NamedTuple

from gatewayd.cli.display.text import one_line
from gatewayd.errors import InvalidParams
from gatewayd.shapes import Json, dig, objects
lazy from gatewayd.control.approvals.forms import check_content  # msgspec is slow to import

YES_OR_NO = dict.fromkeys(("y", "yes", "true", "on", "1"), True) | dict.fromkeys(
    ("n", "no", "false", "off", "0"), False
)

_NOUNS = {"number": "a number", "integer": "a whole number", "boolean": "yes or no", "array": "words, with commas"}
_FORMATS = {
    "email": "an email address",
    "uri": "a URL",
    "date": "a date such as 2030-01-31",
    "date-time": "a time such as 2030-01-31T09:00:00Z",
}
_LIMITS = {
    "minimum": "at least {}",
    "maximum": "at most {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "minItems": "at least {}",
    "maxItems": "at most {}",
    "pattern": "matching {}",
}


class Choice(NamedTuple):
    value: object
    title: str
    description: object = None

    @property
    def label(self) -> str:
        return one_line(self.title if self.title == str(self.value) else f"{self.title} ({self.value})")


@dataclass
class Field:
    name: str
    schema: Json
    is_required: bool

    @property
    def title(self) -> str:
        return one_line(self.schema.get("title") or self.name)

    @property
    def kind(self) -> str:
        return str(self.schema.get("type"))

    @property
    def default(self) -> object:
        return self.schema.get("default")

    @property
    def choices(self) -> list[Choice]:
        holder = self.schema.get("items") if self.kind == "array" else self.schema
        titled = [each for name in ("oneOf", "anyOf") for each in objects(dig(holder, name)) if "const" in each]
        plain = dig(holder, "enum")
        return [
            *(
                Choice(each["const"], str(each.get("title") or each["const"]), each.get("description"))
                for each in titled
            ),
            *(Choice(value, str(value)) for value in (plain if isinstance(plain, list) else ())),
        ]

    @property
    def takes(self) -> str:
        if self.choices:
            noun = f"{'any' if self.kind == 'array' else 'one'} of {', '.join(each.label for each in self.choices)}"
        else:
            noun = _NOUNS.get(self.kind) or _FORMATS.get(str(self.schema.get("format")), "text")
        return "; ".join([noun, *self._limits()])

    def described(self, heading: str) -> str:
        how = [self.takes]
        if self.choices:
            how = ["any of these, with commas" if self.kind == "array" else "one of these", *self._limits()]
        if self.default is not None:
            how.append(f"default: {spelt(self.default)}")
        elif not self.is_required:
            how.append("optional")
        lines = [str(self.schema.get("description") or "")]
        for number, choice in enumerate(self.choices, 1):
            mark = f"[{number}]" if self._is_numbered else "-"
            lines.append(f"{mark} {choice.label}" + (f": {one_line(choice.description)}" if choice.description else ""))
        below = textwrap.indent("\n".join(filter(None, lines)), "  ")
        return f"{one_line(heading)} ({one_line('; '.join(how))})\n{below}".rstrip()

    def read(self, texts: list[str]) -> object:
        """The value that was typed, once or several times. With no text it is the default, or None."""
        if not texts:
            if self.default is None and self.is_required:
                raise self._misfit("is required")
            return self.default
        if self.kind == "array":
            items = [self._item(word) for text in texts for word in self._words(text)]
            value: object = [item for index, item in enumerate(items) if item not in items[:index]]
        elif len(texts) > 1:
            raise self._misfit("was given more than once")
        else:
            value = self._item(texts[0])
        try:
            check_content({"properties": {self.name: self.schema}}, {self.name: value})
        except InvalidParams:
            raise self._misfit(f"cannot be {', '.join(texts)[:200]!r}") from None
        return value

    @property
    def _is_numbered(self) -> bool:
        """Not among choices such as 2, 4 and 8, where "2" would mean two things."""
        return not any(str(word).isdigit() for each in self.choices for word in (each.value, each.title))

    def _limits(self) -> list[str]:
        return [words.format(self.schema[name]) for name, words in _LIMITS.items() if self.schema.get(name) is not None]

    def _words(self, text: str) -> list[str]:
        """A choice may itself hold a comma."""
        return [text] if self._chosen(text) else [word.strip() for word in text.split(",") if word.strip()]

    def _chosen(self, text: str) -> Choice | None:
        choices, word = self.choices, text.strip().casefold()
        matches = [each for each in choices if str(each.value) == text]
        matches += [each for each in choices if word in (each.title.casefold(), str(each.value).casefold())]
        matches += [each for number, each in enumerate(choices, 1) if self._is_numbered and word == str(number)]
        return matches[0] if matches else None

    def _item(self, text: str) -> object:
        """What cannot be read stays text, for the check to refuse."""
        if choice := self._chosen(text):
            return choice.value
        if self.kind == "boolean":
            return YES_OR_NO.get(text.strip().lower(), text)
        return _number(text) if self.kind in ("number", "integer") else text

    def _misfit(self, problem: str) -> InvalidParams:
        message = f"The field {self.name!r} {problem}. It takes {one_line(self.takes)}."
        return InvalidParams("invalid_answer", message, field=self.name)


def _number(text: str) -> object:
    try:
        number = int(text) if re.fullmatch(r"\s*[+-]?\d+\s*", text) else float(text)
        return number if math.isfinite(number) else text
    except ValueError, OverflowError:
        return text


def spelt(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(spelt, value))
    return ("yes" if value else "no") if isinstance(value, bool) else one_line(value)


def fields_of(question: Json) -> list[Field]:
    properties, required = dig(question, "schema", "properties"), dig(question, "schema", "required")
    return [
        Field(name, schema if isinstance(schema, dict) else {}, isinstance(required, list) and name in required)
        for name, schema in (properties.items() if isinstance(properties, dict) else ())
    ]


def whole_form(question: Json) -> str:
    """Under the names that `approvals answer` takes."""
    described = (
        field.described(field.name if field.title == field.name else f"{field.name}: {field.title}")
        for field in fields_of(question)
    )
    return textwrap.indent("\n".join(described), "  ")


def read_answer(question: Json, given: list[tuple[str, str]]) -> Json:
    """The `content` for these pairs of a field, by its name or its title, and a text."""
    fields = fields_of(question)
    texts: dict[str, list[str]] = {field.name: [] for field in fields}
    for name, text in given:
        named = [name] if name in texts else [each.name for each in fields if each.title.casefold() == name.casefold()]
        if len(named) != 1:
            message = f"The field {name!r} is not in this question, which has: {', '.join(texts) or 'no fields'}."
            raise InvalidParams("invalid_answer", message, field=name)
        texts[named[0]].append(text)
    values = {field.name: field.read(texts[field.name]) for field in fields}
    return {name: value for name, value in values.items() if value is not None}
