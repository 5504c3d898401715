"""A report over all sessions. No turn keeps accounts: a report reads what the journals gained since the last."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from datetime import date
from functools import partial
from itertools import chain
from typing import Literal

from gatewayd.control.usage.digesting import digest_batch, forget_copied
from gatewayd.control.usage.groups import Tally, UsageGroup
from gatewayd.store.records import SessionRecord
from gatewayd.store.store import Store
from gatewayd.store.usage import Digest, DigestRow
from gatewayd.tasks import unless_store_fails

Grouping = Literal["agent", "cwd", "day", "session"]

_SLICE_SECONDS = 0.003
_SPENDINGS_IN_A_COMMIT = 500


class _Pace:
    def __init__(self) -> None:
        self._due = time.monotonic() + _SLICE_SECONDS

    async def give_way(self) -> None:
        if time.monotonic() >= self._due:
            await asyncio.sleep(0)
            self._due = time.monotonic() + _SLICE_SECONDS


class Usage:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._one_at_a_time = asyncio.Lock()  # so that slices do not add up, and no journal is read twice

    async def groups(self, since: int, by: Grouping, sees: Callable[[SessionRecord], bool] | None) -> list[UsageGroup]:
        """Days in order, and anything else with the most tokens first. With no `sees`, all sessions count."""
        async with self._one_at_a_time:
            pace, groups = _Pace(), []
            for tally in await self._tallies(since, by, sees, pace):
                groups.append(tally.group())
                await pace.give_way()
        if by == "day":
            return sorted(groups, key=lambda group: group.key)
        return sorted(groups, key=lambda group: group.total_tokens or 0, reverse=True)

    async def _tallies(
        self, since: int, by: Grouping, sees: Callable[[SessionRecord], bool] | None, pace: _Pace
    ) -> list[Tally]:
        tallies: dict[str, Tally] = {}
        async for row in self._current_rows(pace):
            if not (spendings := [each for each in row.digest.spendings if each.at >= since]):
                continue
            key = name = row.agent if by == "agent" else row.cwd
            if sees or by == "session":
                stored = self._store.sessions.get(row.key)
                if stored is None or stored.id != row.session or (sees and not sees(stored.record)):
                    continue
                if by == "session":
                    key, name = row.key, stored.record.name
            for spending in spendings:
                if by == "day":
                    key = name = date.fromtimestamp(spending.at / 1000).isoformat()
                if key not in tallies:
                    tallies[key] = Tally(key, name)
                tallies[key].add(row.session, spending)
                await pace.give_way()
        return list(tallies.values())

    async def _current_rows(self, pace: _Pace) -> AsyncIterator[DigestRow]:
        journal, session, weight = self._store.journal, 0, 0
        unsaved: dict[int, Digest] = {}
        while row := self._store.usage.next_after(session):
            session, digest = row.session, row.digest
            if digest.through < (head := journal.last_seq(session)) and (stored := self._store.sessions.get(row.key)):
                usage_of_run = partial(self._usage_of_run, row.key)
                for batch in chain.from_iterable(journal.forward(session, digest.through, head)):
                    digest_batch(digest, batch, usage_of_run)
                    if batch.last_seq <= stored.record.copied_through:
                        forget_copied(digest, stored.record)
                    await pace.give_way()
                if self._is_committed(session, digest.through):
                    unsaved[session] = digest
                    weight += len(digest.spendings) + 1
            if weight >= _SPENDINGS_IN_A_COMMIT:
                self._save(unsaved)
                unsaved, weight = {}, 0
            await pace.give_way()
            yield row
        self._save(unsaved)

    def _usage_of_run(self, key: str, run_id: str) -> object:
        """An imported transcript may name the runs of the session that it is a copy of."""
        run = self._store.runs.get(run_id)
        return run.response.get("usage") if run and run.key == key else None

    def _is_committed(self, session: int, seq: int) -> bool:
        """A power cut may lose a tail, and other entries then get its numbers."""
        tail = self._store.journal.tails.get(session)
        return not (tail and tail.batches and tail.batches[0].first_seq <= seq)

    def _save(self, digests: dict[int, Digest]) -> None:
        """It only spares the next report some reading, so it neither waits for a lock nor minds a full disk."""
        if digests and not self._store.database.gate.is_shut():
            with unless_store_fails():
                self._store.usage.save(digests)
