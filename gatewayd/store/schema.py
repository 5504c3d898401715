"""The schema, as a list of migrations. `PRAGMA user_version` counts those applied. Never edit a released one."""

MIGRATIONS = (
    """
    CREATE TABLE meta (name TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;

    -- `record` is the whole SessionRecord; the other columns repeat what queries filter on.
    CREATE TABLE sessions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        key TEXT NOT NULL UNIQUE,
        label TEXT UNIQUE,
        agent TEXT NOT NULL,
        cwd TEXT NOT NULL,
        spawned_by TEXT,
        state TEXT NOT NULL,
        listed INTEGER NOT NULL,
        activity INTEGER NOT NULL,
        search TEXT NOT NULL,
        record BLOB NOT NULL
    );
    CREATE INDEX sessions_by_activity ON sessions (activity);
    CREATE INDEX sessions_by_agent ON sessions (agent, activity);
    CREATE INDEX sessions_by_cwd ON sessions (cwd, activity);
    CREATE INDEX sessions_by_state ON sessions (state, activity);
    CREATE INDEX sessions_by_spawner ON sessions (spawned_by, activity) WHERE spawned_by IS NOT NULL;

    CREATE TABLE session_ids (
        session_id TEXT PRIMARY KEY,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE
    ) WITHOUT ROWID;
    CREATE INDEX session_ids_by_session ON session_ids (session);

    -- One row for each session and each key whose tree it is in, its own included.
    CREATE TABLE trees (
        root TEXT NOT NULL,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        PRIMARY KEY (root, session)
    ) WITHOUT ROWID;
    CREATE INDEX trees_by_session ON trees (session);

    -- What the agent last said of its modes, config options, commands and usage.
    CREATE TABLE controls (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        name TEXT NOT NULL,
        value BLOB NOT NULL,
        UNIQUE (session, name)
    );

    -- `place` is session * 2^36 + the row's last seq, so that a commit writes to one b-tree and no index.
    -- A long journal is erased in steps, after its session, and `erasing` lists those under way.
    CREATE TABLE journal (
        place INTEGER PRIMARY KEY,
        role TEXT NOT NULL,
        mixed INTEGER NOT NULL,
        at INTEGER NOT NULL,
        entries BLOB NOT NULL
    );
    CREATE TABLE erasing (session INTEGER PRIMARY KEY);

    -- A turn writes only to `recent_runs`, which stays small and needs no index. Ended runs move on in bulk.
    CREATE TABLE recent_runs (
        id TEXT PRIMARY KEY,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        ended INTEGER NOT NULL,
        record BLOB NOT NULL
    ) WITHOUT ROWID;
    CREATE TABLE ended_runs (
        id TEXT PRIMARY KEY,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        record BLOB NOT NULL
    ) WITHOUT ROWID;
    CREATE INDEX ended_runs_by_session ON ended_runs (session);

    CREATE TABLE idempotency (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        key TEXT NOT NULL,
        run TEXT NOT NULL,
        PRIMARY KEY (session, key)
    ) WITHOUT ROWID;

    CREATE TABLE subagents (session INTEGER PRIMARY KEY REFERENCES sessions ON DELETE CASCADE, record BLOB NOT NULL);

    CREATE TABLE leases (id TEXT NOT NULL UNIQUE, state TEXT NOT NULL, settled_at INTEGER, body BLOB NOT NULL);
    CREATE INDEX leases_by_settling ON leases (settled_at);

    CREATE TABLE tokens (
        name TEXT PRIMARY KEY,
        hash BLOB NOT NULL UNIQUE,
        role TEXT NOT NULL,
        issuer TEXT REFERENCES tokens ON DELETE CASCADE,
        single_use INTEGER NOT NULL,
        created_at INTEGER NOT NULL,
        expires_at INTEGER
    );
    """,
    """
    ALTER TABLE sessions ADD COLUMN stopped INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX sessions_stopped ON sessions (activity) WHERE stopped;
    CREATE TEMP VIEW readable AS
        SELECT id, CAST(record AS TEXT) AS json FROM sessions WHERE json_valid(CAST(record AS TEXT));
    UPDATE sessions SET stopped = 1 WHERE id IN (SELECT id FROM readable WHERE json_extract(json, '$.abortedLastRun'));

    -- Only a run says that a session is running.
    UPDATE sessions SET record = CAST(json_set(CAST(record AS TEXT), '$.acp.state', 'idle') AS BLOB)
        WHERE state = 'running' AND id IN (SELECT id FROM readable);
    UPDATE sessions SET state = 'idle' WHERE state = 'running';

    -- Format 1 could hold the value of a boolean option as the mode's id. The option itself is in `config`.
    UPDATE sessions SET record = CAST(json_remove(CAST(record AS TEXT), '$.acp.runtimeOptions.modeId') AS BLOB)
        WHERE id IN (SELECT id FROM readable WHERE json_type(json, '$.acp.runtimeOptions.modeId') IN ('true', 'false'));
    DROP VIEW readable;

    -- The sessions whose journal may have tool calls or approvals that are still open, from this seq on.
    CREATE TABLE loose_ends (
        session INTEGER PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
        from_seq INTEGER NOT NULL
    );
    INSERT OR IGNORE INTO loose_ends
        SELECT session, json_extract(CAST(record AS TEXT), '$.firstSeq') FROM recent_runs
        WHERE NOT ended AND json_valid(CAST(record AS TEXT));
    """,
    """
    ALTER TABLE sessions ADD COLUMN draft INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX sessions_drafts ON sessions (activity) WHERE draft;

    -- The agents' own ids for sessions. One with no session is a tombstone, which keeps it out of lists.
    CREATE TABLE threads (id TEXT PRIMARY KEY, session INTEGER REFERENCES sessions ON DELETE SET NULL) WITHOUT ROWID;
    CREATE INDEX threads_by_session ON threads (session);
    INSERT OR IGNORE INTO threads
        SELECT json_extract(CAST(record AS TEXT), '$.acp.identity.acpxSessionId'), id FROM sessions
        WHERE json_valid(CAST(record AS TEXT));
    """,
    """
    -- A session's live agent, as of the same commit as the end of its journal. The rest is in that agent's spool.
    CREATE TABLE live_agents (session INTEGER PRIMARY KEY REFERENCES sessions ON DELETE CASCADE, record BLOB NOT NULL);

    -- That agent's requests, from when they are read until their answers have been written.
    CREATE TABLE open_requests (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        id BLOB NOT NULL,
        record BLOB NOT NULL,
        UNIQUE (session, id)
    );
    """,
    """
    -- From here on, `journal.entries` may be a zstd frame.
    """,
    """
    -- From here on, a row of `journal` may be a block of rows.
    """,
    """
    -- `record` is the whole WorktreeRecord, until its snapshot has expired. The session need not exist.
    CREATE TABLE worktrees (
        id TEXT PRIMARY KEY,
        session_id TEXT NOT NULL,
        cwd TEXT NOT NULL,
        origin TEXT NOT NULL,
        project TEXT NOT NULL,
        discarded_at INTEGER,
        record BLOB
    );
    """,
)
