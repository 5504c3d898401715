"""Reading JSON that came from outside, and may have any shape. Commands import this, so it stays light."""

from typing import Any

Json = dict[str, Any]
RequestId = int | str | None


def dig(value: object, *path: str) -> Any:
    """The value at `path` in JSON that came from outside, or None wherever its shape differs."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def objects(value: object) -> list[Json]:
    """The objects in what should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
