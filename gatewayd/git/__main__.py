"""`python -I -S __main__.py`: one order as JSON on stdin, and on stdout a line with its result or its error.

A diff's patch follows that line as it is.
"""

import json
import os
import signal
import sys

sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))

from gatewayd.errors import GatewayError
lazy from gatewayd.git import diffing, discarding, making, merging
lazy from gatewayd.git.files import remove_tree
lazy from gatewayd.shapes import Json


def _carry_out(action: str, temp: str, arguments: Json) -> Json:
    match action:
        case "make":
            return making.make(temp, **arguments)
        case "diff":
            return diffing.diff(temp, **arguments)
        case "merge":
            return merging.merge(temp, **arguments)
        case "settle":
            return merging.settle(temp, **arguments)
        case "unmerged":
            return discarding.unmerged(temp, **arguments)
        case "discard":
            return discarding.discard(temp, **arguments)
        case "expire":
            return discarding.expire(temp, **arguments)
    raise GatewayError("git_failed", "Another version of gatewayd has been installed. Run `gatewayd restart`.")


def main() -> None:
    # shutil would load these, for archives.
    sys.modules.update(dict.fromkeys(("zlib", "bz2", "lzma", "compression")))  # type: ignore[arg-type]
    order = json.load(sys.stdin.buffer)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that a merge is undone as soon as the daemon dies
    try:
        os.makedirs(order["temp"], mode=0o700)
        result = _carry_out(order["action"], order["temp"], order["arguments"])
    except GatewayError as error:
        result = {"error": error.to_wire()}
    except OSError as error:
        message = f"{error.filename2 or error.filename or 'A file'}: {error.strerror}."
        result = {"error": GatewayError("git_failed", message).to_wire()}
    finally:
        remove_tree(order["temp"])
    patch = result.pop("patch", b"")
    sys.stdout.buffer.write(b"%b\n%b\n" % (json.dumps(result).encode(), patch))
    sys.stdout.flush()
    os._exit(0)  # somebody waits, and nothing needs the interpreter's own clearing up


if __name__ == "__main__":
    main()
