"""One import of sessions.json. Nothing of it can be seen until `commit` has ended, and it never starts a process."""

import asyncio
import sqlite3
import uuid
from collections import defaultdict
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import msgspec
from msgspec.structs import replace

from gatewayd.codec import Model, check_shape, decode, encode
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.control.agents.options import USAGE
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.transcript.entries import MIXED_KINDS, kinds_of
from gatewayd.errors import MAX_MESSAGE_BYTES, GatewayError, InvalidParams
from gatewayd.names import absolute_directory, clean_key, clean_name, clean_title
from gatewayd.shapes import Json, dig
from gatewayd.store.batch import Batch
from gatewayd.store.records import AcpSessionOwner, Identity, SessionAcpMeta, SessionRecord
from gatewayd.store.store import Store
from gatewayd.tasks import now_ms
from gatewayd.transfer.sessions_json import FileBatch, FileEntry, FileMeta, FileOptions, ImportLine, harmless

MAX_ANCESTORS = 100

_ROWS_PER_STEP = 100
_MAX_LINE_BYTES = 2 * MAX_MESSAGE_BYTES  # a batch is one message at most, and whatever was read along with it


@dataclass(frozen=True)
class ImportChoices:
    agent_id: str  # these two are for entries that name none
    cwd: str | None
    skip_taken: bool
    trust: bool


class ImportNote(Model):
    message: str
    keys: list[str]


@dataclass
class _Staged:
    row_id: int
    record: SessionRecord
    other_ids: set[str]
    usage: Json | None
    last_seq: int = 0

    @property
    def names(self) -> list[tuple[str, str]]:
        """What no two sessions may share."""
        record = self.record
        label = [("label", record.label)] if record.label else []
        return [("key", record.key), *label, *(("id", each) for each in (record.session_id, *self.other_ids))]


class Import:
    def __init__(self, store: Store, sessions: Sessions, catalogue: Catalogue, choices: ImportChoices) -> None:
        self.staged: dict[str, _Staged] = {}
        self.skipped: list[str] = []
        self._store = store
        self._sessions = sessions
        self._catalogue = catalogue
        self._choices = choices
        self._notes: dict[str, set[str]] = defaultdict(set)
        self._holders: dict[tuple[str, str], str] = {}  # a name -> the key, as the file spells it, that has it
        self._unfinished = bytearray()
        self._spelling = ""  # of the session whose lines are coming
        self._current: _Staged | None = None  # None: it is being skipped

    @property
    def notes(self) -> list[ImportNote]:
        notes = (ImportNote(message, sorted(keys & self.staged.keys())) for message, keys in self._notes.items())
        return [note for note in notes if note.keys]

    def write(self, text: str) -> None:
        """Lines of JSON, each an `ImportLine`, cut anywhere."""
        *lines, rest = text.encode().split(b"\n")
        with self._store.database:
            for line in lines:
                self._unfinished += line
                self._take(bytes(self._unfinished))
                self._unfinished.clear()
        self._unfinished += rest
        if len(self._unfinished) > _MAX_LINE_BYTES:
            raise self._invalid(f"One item is larger than {_MAX_LINE_BYTES >> 20} MiB")

    async def commit(self) -> None:
        """The rows are added in steps, so that other sessions go on, and then shown all at once."""
        if self._unfinished:
            raise self._invalid("The last line is cut short")
        self._trace_lineages()
        store, everything = self._store, list(self.staged.values())
        store.sessions.hidden.update(self.row_ids)
        for start in range(0, len(everything), _ROWS_PER_STEP):
            self._insert_all(everything[start : start + _ROWS_PER_STEP])
            await asyncio.sleep(0)
            await store.database.gate.opened()
        with store.database:
            store.transfer.claim_all(self.row_ids)
            for staged in everything:
                store.sessions.claim_thread(staged.row_id, staged.record)
        store.sessions.hidden.difference_update(self.row_ids)
        for row_id in self.row_ids:  # until now there was no session to pack or index
            store.journal.note_growth(row_id)

    @property
    def row_ids(self) -> list[int]:
        return [staged.row_id for staged in self.staged.values()]

    def _insert_all(self, some: list[_Staged]) -> None:
        try:
            with self._store.database:
                for staged in some:
                    self._insert(staged)
        except sqlite3.IntegrityError:
            for staged in some:
                if problem := self._taken_here(staged):  # since it was staged
                    raise _collision(staged.record.key, problem) from None
            raise

    def _insert(self, staged: _Staged) -> None:
        record, rows = staged.record, self._store.sessions
        record.context_from = record.context_from and min(record.context_from, staged.last_seq)
        record.copied_through = min(record.copied_through, staged.last_seq)
        rows.insert(record, staged.row_id)
        for session_id in staged.other_ids:
            rows.add_session_id(staged.row_id, session_id)
        if staged.usage:
            rows.set_control(staged.row_id, USAGE, staged.usage)

    def _take(self, data: bytes) -> None:
        try:
            line = msgspec.convert(decode(data), ImportLine)
            if line.key is not None:
                self._spelling = line.key
                self._stage(clean_key(line.key), msgspec.convert(line.entry, FileEntry))
            elif self._current:
                self._append(self._current, msgspec.convert(line.batch, FileBatch))
            elif not self._spelling:
                raise ValueError("A transcript must follow its session")
        except (ValueError, msgspec.ValidationError, RecursionError) as error:
            raise self._invalid(str(error).replace("`$.", "`")) from None
        except GatewayError as error:
            raise error if error.reason == "import_collision" else self._invalid(error.message) from None

    def _stage(self, key: str, entry: FileEntry) -> None:
        if (first := self._holders.get(("key", key))) is not None:
            message = f"The keys {first!r} and {self._spelling!r} collide: keys are compared without case."
            raise InvalidParams("import_collision", message)
        record = self._record(key, entry)
        other_ids = {clean_name(each, "session id") for each in entry.other_session_ids or ()} - {record.session_id}
        staged = _Staged(0, record, other_ids, entry.usage)
        self._drop_repeated_names(staged)
        if problem := self._taken_here(staged):
            if not self._choices.skip_taken:
                raise _collision(key, problem)
            self._current, self._holders["key", key] = None, self._spelling
            self.skipped.append(key)
            return
        staged.row_id = self._store.transfer.reserve()
        self._current = self.staged[key] = staged
        self._holders.update(dict.fromkeys(staged.names, self._spelling))

    def _taken_here(self, staged: _Staged) -> str | None:
        rows = self._store.sessions
        holder_of = {"key": rows.is_taken, "label": rows.key_of_label, "id": rows.key_of_session_id}
        taken = (
            f"its {what} {name!r} is taken on this gateway" for what, name in staged.names if holder_of[what](name)
        )
        return next(taken, None)

    def _drop_repeated_names(self, staged: _Staged) -> None:
        """OpenClaw gives each run of a scheduled job the job's label, and the job its last run's id."""
        record = staged.record
        if ("label", record.label) in self._holders:
            record.label = None
            self._note(record.key, "An earlier session in the file has their label, so they get none")
        repeated = {each for each in (record.session_id, *staged.other_ids) if ("id", each) in self._holders}
        if repeated:
            staged.other_ids -= repeated
            self._note(record.key, "An earlier session in the file has their id, so they get another")
        if record.session_id in repeated:
            record.session_id = str(uuid.uuid4())

    def _record(self, key: str, entry: FileEntry) -> SessionRecord:
        meta, backend = entry.acp or FileMeta(), self._sessions.backend_name
        agent_id = self._agent(key, meta)
        spawned_by, parent = (
            clean_key(name) if name else None for name in (entry.spawned_by, entry.parent_session_key)
        )
        activity = next((at for at in (meta.last_activity_at, entry.updated_at) if at is not None), now_ms())
        record = SessionRecord(
            owner=AcpSessionOwner(
                session_key=key,
                owner_session_key=spawned_by or parent or key,
                spawned_by=spawned_by,
                parent_session_key=parent or spawned_by,
                agent_id=agent_id,
                backend=backend,
                gateway_instance_id=entry.gateway_instance_id or self._store.gateway_instance_id,
                created_at=self._milliseconds(key, activity if entry.created_at is None else entry.created_at),
            ),
            acp=SessionAcpMeta(
                backend=backend,
                agent=agent_id,
                runtime_session_name=meta.runtime_session_name or key,
                identity=meta.identity or Identity(),
                mode=meta.mode or "persistent",
                runtime_options=(meta.runtime_options or FileOptions()).chosen(),
                state="error" if meta.state == "error" else "idle",
                last_activity_at=self._milliseconds(key, activity),
                last_error=meta.last_error,
            ),
            session_id=clean_name(entry.session_id, "session id"),
            cwd=self._cwd(key, entry, meta),
            additional_directories=tuple(
                absolute_directory(path, "additionalDirectories") for path in entry.additional_directories or ()
            ),
            system_prompt=entry.system_prompt,
            label=clean_name(entry.label, "label") if entry.label else None,
            title=clean_title(entry.title or entry.display_name or ""),
            title_is_users=bool(entry.title_is_users),
            sandboxed=bool(entry.sandboxed),
            had_turn=entry.had_turn,
            aborted_last_run=bool(entry.aborted_last_run),
            closed=bool(entry.closed) or meta.state == "closed",
            must_resume=bool(entry.must_resume),
            context_from=entry.context_from,
            needs_recap=bool(entry.needs_recap),
            forked_from=clean_key(entry.forked_from) if entry.forked_from else None,
            copied_through=entry.copied_through or 0,
            cost_starts_anew=bool(entry.cost_starts_anew),
        )
        check_shape(encode([entry.system_prompt, entry.usage]))
        if not self._choices.trust:
            self._withhold_rights(record)
        return record

    def _agent(self, key: str, meta: FileMeta) -> str:
        if not meta.agent:
            self._note(key, f"No agent is named, so they get {self._choices.agent_id!r} (see --agent)")
            return self._choices.agent_id
        agent_id = self._catalogue.resolve(clean_name(meta.agent, "agent id"))
        if agent_id not in self._catalogue.ids():
            self._note(key, f"They can be read, and prompted once the config has an agent {agent_id!r}")
        return agent_id

    def _cwd(self, key: str, entry: FileEntry, meta: FileMeta) -> str:
        chosen = meta.runtime_options and meta.runtime_options.cwd
        if cwd := entry.cwd or chosen or meta.cwd or entry.spawned_cwd or entry.spawned_workspace_dir:
            return absolute_directory(cwd)
        if self._choices.cwd is None:
            raise ValueError("It names no directory; give one with --cwd")
        self._note(key, f"No directory is named, so they get {self._choices.cwd} (see --cwd)")
        return self._choices.cwd

    def _milliseconds(self, key: str, time: float) -> int:
        if 10**9 <= time < 10**10:  # as milliseconds it would be early in 1970, and retention would delete it
            self._note(key, "Times in seconds were converted to milliseconds")
            time *= 1000
        return int(time)

    def _withhold_rights(self, record: SessionRecord) -> None:
        options = harmless(record.acp.runtime_options)
        withheld = {
            "A mode or option that may switch approvals off": options != record.acp.runtime_options,
            "Access to additional directories": bool(record.additional_directories),
            "A system prompt": record.system_prompt is not None,
        }
        for what in filter(withheld.get, withheld):
            self._note(record.key, f"{what} was left out (--trust keeps it)")
        record.acp.runtime_options, record.additional_directories, record.system_prompt = options, (), None

    def _append(self, staged: _Staged, batch: FileBatch) -> None:
        entries = list(map(_journal_entry, batch.updates))
        staged.last_seq += len(entries)
        mixed = not MIXED_KINDS.isdisjoint(kinds_of(entries))
        at = self._milliseconds(staged.record.key, batch.at)
        self._store.journal.append(staged.row_id, [Batch(staged.last_seq, batch.role, mixed, at, entries)])

    def _trace_lineages(self) -> None:
        owners = {key: each.record.owner for key, each in self.staged.items() if each.record.owner.parent_session_key}
        parents = {key: set(filter(None, (each.spawned_by, each.parent_session_key))) for key, each in owners.items()}
        lineages: dict[str, tuple[str, ...]] = {}
        missing = set()
        for outsider in set().union(*parents.values()) - self.staged.keys():
            if session := self._sessions.get(outsider):
                # An earlier import may have named, as its parent, a session that only comes now.
                lineages[outsider] = session.record.owner.lineage
                parents[outsider] = session.record.owner.tree_roots - {outsider}
            else:
                missing.add(outsider)
        orphans = {key for key in owners if parents[key] & missing}
        self._notes["Their parent is neither in the file nor on this gateway"] = orphans
        try:
            order = [key for key in TopologicalSorter(parents).static_order() if key in owners]
        except CycleError as error:
            raise InvalidParams("import_cycle", f"These sessions form a cycle: {' → '.join(error.args[1])}.") from None
        for key in order:
            parent = owners[key].owner_session_key
            lineage = lineages[key] = () if parent == key else (*lineages.get(parent, ()), parent)
            if len(lineage) > MAX_ANCESTORS:
                raise InvalidParams("invalid_import", f"Session {key!r} has more than {MAX_ANCESTORS} ancestors.")
            self.staged[key].record.owner = replace(owners[key], lineage=lineage)

    def _note(self, key: str, message: str) -> None:
        self._notes[message].add(key)

    def _invalid(self, problem: str) -> InvalidParams:
        return InvalidParams("invalid_import", f"Session {self._spelling[:200]!r}: {problem.rstrip('.')}.")


def _collision(key: str, problem: str) -> InvalidParams:
    return InvalidParams("import_collision", f"Session {key!r}: {problem}. --skip-taken leaves such sessions out.")


def _journal_entry(params: Json) -> bytes:
    """Encoded afresh, because entries are spliced into clients' messages unread."""
    if not isinstance(dig(params, "update", "sessionUpdate"), str):
        raise ValueError("Each of a transcript's `updates` needs an `update` with a `sessionUpdate`")
    params.pop("sessionId", None)
    data = encode({"update": params.pop("update"), **params})
    check_shape(data)
    return data[len(b'{"update":') : -1]
