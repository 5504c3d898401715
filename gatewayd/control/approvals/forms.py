"""Whether an answer fits a question's form. ACP allows only a flat object of strings, numbers, booleans and choices."""

import re
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from gatewayd.errors import InvalidParams
from gatewayd.shapes import Json, dig, objects

_MATCH_SECONDS = 0.05
_TYPES: dict[str, Any] = {"string": str, "number": float, "integer": int, "boolean": bool, "array": list[str]}
_LIMITS = {
    "string": {"minLength": "min_length", "maxLength": "max_length", "pattern": "pattern"},
    "number": {"minimum": "ge", "maximum": "le"},
    "integer": {"minimum": "ge", "maximum": "le"},
    "array": {"minItems": "min_length", "maxItems": "max_length"},
}
_FORMATS: dict[str, Callable[[str], object]] = {
    "email": re.compile(r"[^@\s]+@[^@\s]+").fullmatch,
    "uri": re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:\S+").fullmatch,
    "date": date.fromisoformat,
    "date-time": datetime.fromisoformat,
}


def check_content(schema: object, content: object, *, only_its_fields: bool = True) -> None:
    """Raises, with the field. What a schema says that cannot be understood refuses nothing."""
    fields, required = dig(schema, "properties"), dig(schema, "required")
    fields = fields if isinstance(fields, dict) else {}
    content = {} if content is None else content
    if not isinstance(content, dict):
        raise InvalidParams("invalid_answer", "An answer's `content` must be an object.")
    for name, value in content.items():
        if name not in fields and only_its_fields:
            raise _unfit(name, f"is not in this question, which has: {', '.join(fields) or 'no fields'}")
        if problem := _problem(fields[name] if isinstance(fields.get(name), dict) else {}, value):
            raise _unfit(name, problem)
    for name in map(str, required if isinstance(required, list) else ()):
        if name not in content and name in fields:
            raise _unfit(name, "is required")


def _unfit(name: str, problem: str) -> InvalidParams:
    return InvalidParams("invalid_answer", f"The field {name[:200]!r} {problem[:2000]}.", field=name)


def _problem(field: Json, value: object) -> str | None:
    kind = str(field.get("type"))
    limits = {ours: field[name] for name, ours in _LIMITS.get(kind, {}).items() if field.get(name) is not None}
    try:
        msgspec.convert(value, _TYPES.get(kind, Any))
        with _time_limit():
            msgspec.convert(value, Annotated[_TYPES.get(kind, Any), Meta(**limits)])
    except msgspec.ValidationError as error:
        return f"does not fit: {error}"
    except TypeError, ValueError, OverflowError, TimeoutError, re.error:
        pass
    allowed = _choices(field.get("items") if kind == "array" else field)
    if allowed and any(each not in allowed for each in (value if isinstance(value, list) else [value])):
        return f"must be one of: {', '.join(map(str, allowed))}"
    return None if _has_format(field.get("format"), value) else f"must be a valid {field['format']}"


@contextmanager
def _time_limit() -> Iterator[None]:
    """An agent's pattern may backtrack for hours, and only a signal stops a match."""

    def interrupt(*_: object) -> None:
        raise TimeoutError

    before = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, _MATCH_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def _choices(field: object) -> list[object]:
    titled, plain = objects(dig(field, "oneOf")) + objects(dig(field, "anyOf")), dig(field, "enum")
    return [each["const"] for each in titled if "const" in each] + (plain if isinstance(plain, list) else [])


def _has_format(name: object, value: object) -> bool:
    try:
        return not isinstance(value, str) or str(name) not in _FORMATS or bool(_FORMATS[str(name)](value))
    except ValueError:
        return False
