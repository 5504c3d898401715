"""A session's messages, oldest first, with only a few pages in memory."""

from collections.abc import Iterator
from typing import Any

from gatewayd.client.rpc import RpcClient
from gatewayd.shapes import Json

_PAGE_MESSAGES = 2000


class History:
    """`sessions.get` pages backwards. So this goes back for the cursors, and then asks for each page again."""

    def __init__(self, client: RpcClient, key: str, limit: int | None) -> None:
        self._client, self._key = client, key
        self._between: list[dict[str, Any]] = []  # the params of the pages that are not kept
        page = client.call("sessions.get", key=key, limit=min(limit or _PAGE_MESSAGES, _PAGE_MESSAGES))
        self.last_seq: int = page["lastSeq"]
        self._newest: list[Json] = page["messages"]  # the one page that has no cursor to hold it still
        self._oldest: list[Json] = []
        whole = _count_whole(page)
        while (cursor := page.get("nextCursor")) and (limit is None or whole < limit):
            params = {"cursor": cursor, "limit": min(limit - whole, _PAGE_MESSAGES) if limit else _PAGE_MESSAGES}
            page = client.call("sessions.get", key=key, **params)
            self._between.append(params)
            self._oldest = page["messages"]
            whole += _count_whole(page)
        del self._between[-1:]
        self.next_cursor: str | None = cursor

    def __iter__(self) -> Iterator[Json]:
        """A message that was too long for one page is whole again."""
        held: Json | None = None
        texts: list[str] = []
        for page in self._pages():
            for message in page:
                if held is None or not message.get("partial"):
                    if held is not None:
                        yield held | {"text": "".join(texts)}
                    held, texts = message, []
                texts.append(message["text"])
        if held is not None:
            yield held | {"text": "".join(texts)}

    def _pages(self) -> Iterator[list[Json]]:
        yield self._oldest
        for params in reversed(self._between):
            yield self._client.call("sessions.get", key=self._key, **params)["messages"]
        yield self._newest


def _count_whole(page: Json) -> int:
    """The messages that begin on it."""
    return sum(not message.get("partial") for message in page["messages"])
