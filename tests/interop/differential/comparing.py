"""Where two normalised records differ."""

import difflib
import json

from tests.interop.differential.normalising import with_numbered_ids

_ABSENT = "(absent)"
_SHOWN = 300


def differences(bare, through):
    """One line for each."""
    return list(_between(_comparable(bare), _comparable(through), ""))


def _comparable(record):
    steps = {name: step for name, step in record.items() if name != "reports"}
    return {
        **{name: {**step, "editor": with_numbered_ids(step["editor"])} for name, step in steps.items()},
        "reports": {about: sorted(sent, key=_text) for about, sent in record["reports"].items() if sent},
    }


def _between(left, right, path):
    if _text(left) == _text(right):
        return
    if isinstance(left, dict) and isinstance(right, dict):
        for name in {**left, **right}:
            yield from _between(left.get(name, _ABSENT), right.get(name, _ABSENT), f"{path}/{name}")
    elif isinstance(left, list) and isinstance(right, list):
        matcher = difflib.SequenceMatcher(None, list(map(_text, left)), list(map(_text, right)), autojunk=False)
        for change, start, end, right_start, right_end in matcher.get_opcodes():
            if change != "equal" and end - start == right_end - right_start:
                for index in range(start, end):
                    yield from _between(left[index], right[right_start + index - start], f"{path}/{index}")
            elif change != "equal":
                yield from (_line(f"{path}/{index}", left[index], _ABSENT) for index in range(start, end))
                yield from (_line(f"{path}/{index}", _ABSENT, right[index]) for index in range(right_start, right_end))
    else:
        yield _line(path, left, right)


def _line(path, left, right):
    left, right = _text(left), _text(right)
    same = next((index for index, pair in enumerate(zip(left, right, strict=False)) if pair[0] != pair[1]), 0)
    start = max(0, same - 40)
    return f"{path}: {left[start : start + _SHOWN]} -> {right[start : start + _SHOWN]}"


def _text(value):
    return json.dumps(value, sort_keys=True)
