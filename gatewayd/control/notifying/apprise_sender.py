"""A program that sends one notification to one Apprise URL. Apprise is too large to be loaded into the daemon.

It reads {url, title, body} on stdin, and with no body only checks the URL. If that fails it prints a reason and a
sentence on one line, and exits with 1. Neither quotes Apprise, whose messages may hold parts of the URL.
"""

import io
import json
import logging
import re
import sys


def send(url: str, title: str | None, body: str | None) -> str | None:
    """What went wrong, if anything did."""
    try:
        import apprise
    except ImportError:
        return "apprise_missing Apprise is not installed. Install gatewayd with its extra, as `gatewayd[notify]`."
    logging.basicConfig(stream=(warnings := io.StringIO()), level=logging.WARNING)
    services = apprise.Apprise()
    if not services.add(url):
        return "bad_url Apprise does not accept this URL. `apprise --details` lists the forms that it knows."
    if body is None or services.notify(title=title or "", body=body, body_format=apprise.NotifyFormat.TEXT):
        return None
    if status := re.search(r"\berror=([1-5]\d\d)\b", warnings.getvalue()):
        return f"not_delivered The service answered with HTTP status {status[1]}."
    return "not_delivered The service could not be reached, or refused it. `apprise -vv -b test URL` says more."


if __name__ == "__main__":
    if problem := send(**json.load(sys.stdin.buffer)):
        print(f"\ngatewayd: {problem}")
        sys.exit(1)
