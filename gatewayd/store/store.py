"""The tables of one state directory, together."""

import os
import uuid

from gatewayd.paths import Paths
from gatewayd.store.database import Database
from gatewayd.store.erasing import Eraser
from gatewayd.store.index import SearchIndex
from gatewayd.store.journal import Journal
from gatewayd.store.leases import LeaseRows
from gatewayd.store.live import LiveRows
from gatewayd.store.runs import RunRows, SubagentRows
from gatewayd.store.sessions import SessionRows
from gatewayd.store.threads import ThreadRows
from gatewayd.store.tokens import TokenRows
from gatewayd.store.transfer import TransferRows
from gatewayd.store.usage import UsageRows
from gatewayd.store.worktrees import WorktreeRows


class Store:
    def __init__(self, path: str) -> None:
        self.database = Database(path)
        self.threads = ThreadRows(self.database)
        self.journal = Journal(self.database)
        self.sessions = SessionRows(self.database)
        self.index = SearchIndex(Paths(os.path.dirname(path)).search)
        self.eraser = Eraser(self.database)
        self.runs = RunRows(self.database)
        self.subagents = SubagentRows(self.database)
        self.live = LiveRows(self.database)
        self.leases = LeaseRows(self.database)
        self.tokens = TokenRows(self.database)
        self.usage = UsageRows(self.database)
        self.worktrees = WorktreeRows(self.database)
        self.transfer = TransferRows(self.database)
        self.transfer.abandon_unfinished()
        instance_id = self.database.recall("gatewayInstanceId")
        if instance_id is None:
            instance_id = str(uuid.uuid4()).encode()
            self.database.remember("gatewayInstanceId", instance_id)
        self.gateway_instance_id = instance_id.decode()
