"""The console's files, and the headers that keep what agents write inert."""

from functools import cache
from pathlib import Path

_STATIC = Path(__file__).with_name("static")
# Not `mimetypes`: its answers vary with the machine, and a browser refuses a module of the wrong type.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
}

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types dompurify"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


@cache
def _files() -> dict[str, Path]:
    """A request's path is only ever looked up here, so it cannot lead anywhere else."""
    return {f"/{path.relative_to(_STATIC).as_posix()}": path for path in _STATIC.rglob("*") if path.is_file()}


def console_file(path: str) -> tuple[bytes, str] | None:
    """The content and its type."""
    file = _files().get("/index.html" if path == "/" else path)
    if file is None:
        return None
    return file.read_bytes(), f"{_TYPES.get(file.suffix, 'text/plain')}; charset=utf-8"
