"""Real text for the benchmarks: the prose and the code of Python's standard library, which every machine has."""

import itertools
import json
import random
import re
import sysconfig
import uuid
from functools import cache
from pathlib import Path

PROSE, OUTPUT = "xPROSEx", "xOUTPUTx"  # in a recorded turn, where the real text goes


@cache
def sources():
    files = sorted(
        path for path in Path(sysconfig.get_path("stdlib")).rglob("*.py") if "site-packages" not in path.parts
    )
    texts = [path.read_text(errors="replace") for path in files]
    random.Random(1).shuffle(texts)
    return texts


def paragraphs():
    """Of docstrings, each once before any is repeated."""
    docstrings = (each for text in sources() for each in re.findall(r'"""(.*?)"""', text, re.DOTALL))
    found = (" ".join(each.split()) for docstring in docstrings for each in docstring.split("\n\n"))
    return itertools.cycle(list(dict.fromkeys(each for each in found if len(each) > 60)))


def excerpts(size):
    """Of code."""
    return itertools.cycle(text[start : start + size] for text in sources() for start in range(0, len(text), size))


def in_chunks(text, words=4):
    """As a model streams it."""
    return re.findall(rf"(?:\S+\s*){{1,{words}}}", text)


def turn_like(recorded, prose, output):
    """The updates of a recorded turn, with this text in them, and ids of their own."""
    text = json.dumps(recorded).replace(OUTPUT, json.dumps(output)[1:-1])
    for old_id in set(re.findall(r"(?:call|msg)_(\w{16})", text)):
        text = text.replace(old_id, uuid.uuid4().hex[:16])
    for update in json.loads(text):
        if update["sessionUpdate"] == "agent_message_chunk" and PROSE in update["content"]["text"]:
            yield from ({**update, "content": {"type": "text", "text": each}} for each in in_chunks(prose))
        else:
            yield update
