"""Seeded wrong values, and what must hold whatever gatewayd was sent."""

import json
from collections import Counter

_OUT_OF_RANGE = "<1e999>"  # valid JSON that Python cannot write
STRINGS = ["", " ", "a", "\0", "a\0b", "\ud800", "/\udfff", "/\udc80", "é\u2028\n", "%s%b{0}'\"\\", "-1", "x" * 5000]
NUMBERS = [0, -1, 1, 0.5, -0.0, 2**31, 2**63, -(2**63) - 1, 2**64, 10**400, 1e308, _OUT_OF_RANGE]


def junk(rng, depth=2):
    match rng.randrange(11 if depth else 7):
        case 0 | 1 | 2:
            return rng.choice(STRINGS)
        case 3 | 4:
            return rng.choice(NUMBERS)
        case 5 | 6:
            return rng.choice([None, True, False, [], {}])
        case 7:
            return json.loads("[" * 200 + "]" * 200)
        case 8:
            return [junk(rng, depth - 1) for _ in range(rng.randint(1, 3))]
    return {rng.choice(STRINGS): junk(rng, depth - 1) for _ in range(rng.randint(1, 3))}


def spoil(rng, value):
    """A copy with one part replaced, dropped or added."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        # Mostly of the right type, which gets past the first check.
        return rng.choice(STRINGS) if isinstance(value, str) and rng.random() < 0.5 else junk(rng)
    copy = value.copy()
    part = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if (roll := rng.random()) < 0.1:
        del copy[part]
    elif roll < 0.2 and isinstance(copy, dict):
        copy[rng.choice([*STRINGS, "_meta"])] = junk(rng)
    else:
        copy[part] = spoil(rng, copy[part])
    return copy


def dumps(value):
    return json.dumps(value).replace(f'"{_OUT_OF_RANGE}"', "1e999").encode()


def garble(rng, data):
    start = rng.randrange(len(data))
    inserted = rng.choice([b"", b"\0", b"\xff", b"\xe2\x80", b"\r", b"\n", b'"', b"\\", b"\\ud800", b"}", b"NaN"])
    return data[:start] + inserted + data[start + rng.choice([0, 1, 5, len(data)]) :]


def pieces(rng, data):
    start = 0
    while start < len(data):
        end = start + rng.choice([1, 2, 7, 100, 3000])
        yield data[start:end]
        start = end


def response_counts(client):
    return Counter(message["id"] for message in client.received if "method" not in message)


def check_messages(client):
    for message in client.received:
        assert message["jsonrpc"] == "2.0"
        assert sum(name in message for name in ("method", "result", "error")) == 1, message
        if error := message.get("error"):
            assert (type(error.get("code")), type(error.get("message"))) == (int, str), message


def check_log(daemon):
    """Every `internal_error` is logged, also that of a notification or a background task."""
    signs = ("internal_error", "Traceback", "IllegalMove")
    faults = {line[-1200:] for line in daemon.log().splitlines() if any(sign in line for sign in signs)}
    assert not faults, "\n\n".join(faults)
