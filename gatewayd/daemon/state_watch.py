"""Notices when the daemon's files are deleted under it."""

import asyncio
import os

import structlog

from gatewayd.paths import Paths, file_id, is_gone
from gatewayd.rpc.unix import UnixListener

_LOOK_SECONDS = 0.5
_SETTLE_SECONDS = 0.1

log = structlog.get_logger()


class StateWatch:
    def __init__(self, paths: Paths, state_lock: int) -> None:
        self._vital = {paths.daemon_lock: file_id(state_lock), paths.database: file_id(paths.database)}

    async def until_lost(self, listener: UnixListener) -> None:
        """Keeps the socket in place. Returns once the lock keeps no other daemon out, or turns would be stored in
        a file that has no name.
        """
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if unlinked := listener.is_unlinked():
                await asyncio.sleep(_SETTLE_SECONDS)  # it may be the first file of an `rm -r`
            if lost := [path for path, identity in self._vital.items() if is_gone(path, identity)]:
                log.error("state.deleted", files=list(map(os.path.basename, lost)))
                return
            if unlinked:
                await self._listen_again(listener)

    async def _listen_again(self, listener: UnixListener) -> None:
        try:
            await listener.bind()
        except OSError as error:
            log.error("socket.listen_failed", error=str(error))
        else:
            log.warning("socket.restored")
