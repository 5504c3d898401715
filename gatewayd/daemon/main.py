"""`gatewayd serve`. It does without the CLI library, which would stay in the daemon's memory."""

import shlex
import sys
from importlib import import_module
from importlib.util import find_spec

from gatewayd.client.options import parse_serve
from gatewayd.errors import ALREADY_RUNNING_STATUS, StartupError
from gatewayd.paths import Paths
lazy from gatewayd.api.tokens import console_link as make_link
lazy from gatewayd.config import Address
lazy from gatewayd.daemon.options import ServeOptions
lazy from gatewayd.daemon.preflight import check_taking_over
lazy from gatewayd.daemon.serve import serve
lazy from gatewayd.gateway import Gateway

# Libraries load these if they can, and do as well without them. rich, for tracebacks, would take a fifth of the
# daemon's start-up time, and the others 1 MB.
_NEVER_USED = ("rich", "greenlet", "bz2", "lzma", "_bz2", "_lzma", "typing_extensions")
_PARTLY_USED = ("structlog", "websockets.version", "logging.handlers", "msgspec")


def main(arguments: list[str]) -> None:
    _import_libraries_sparingly()
    given = parse_serve(arguments, Address.parse)
    options = ServeOptions(Paths(given.state_dir, given.config), given.listen, given.background, given.log_level)
    try:
        if given.check_restart:
            check_taking_over(options, sys.stdin.buffer.read())
        else:
            serve(options, lambda gateway: _print_how_to_connect(gateway, given.state_dir, given.console_link))
    except StartupError as error:
        print(f"gatewayd: {error.message}", file=sys.stderr)
        sys.exit(ALREADY_RUNNING_STATUS if error.reason == "already_running" else 1)


def _import_libraries_sparingly() -> None:
    """Not gatewayd's own modules: one that was loaded late could be from a version that has been installed since."""
    sys.modules.update(dict.fromkeys(_NEVER_USED))  # type: ignore[arg-type]
    if find_spec("_sha1") and find_spec("_sha2"):  # then OpenSSL's digests, which take 1.5 MB, are not needed
        sys.modules["_hashlib"] = None  # type: ignore[assignment]
    mode = sys.get_lazy_imports()
    sys.set_lazy_imports("all")
    for library in _PARTLY_USED:
        import_module(library)
    sys.set_lazy_imports(mode)


def _print_how_to_connect(gateway: Gateway, state_dir: str | None, console_link: bool) -> None:
    program = shlex.quote(sys.argv[0]) if sys.argv[0].endswith("gatewayd") else "gatewayd"
    where = f" --state-dir {shlex.quote(gateway.paths.state_dir)}" if state_dir else ""
    ways = {
        "editor": f"{program} acp{where}   (`gatewayd setup zed` prints the settings)",
        "shell": f"{program} prompt{where} hello",
        "socket": gateway.paths.socket,
    }
    if gateway.web_url:
        ways["WebSocket"] = f"{gateway.web_url.replace('http', 'ws', 1)}/acp   (token in {gateway.paths.token})"
        # A link works once and for ten minutes, but it still does not belong in a service's log.
        with_link = console_link or sys.stdout.isatty()
        ways["console"] = make_link(gateway, "operator", None).url if with_link else f"{program} console{where}"
    print("gatewayd is ready.", *(f"  {name:<10} {way}" for name, way in ways.items()), sep="\n", flush=True)
