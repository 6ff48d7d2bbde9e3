-- Format 1. Each `body` is JSON, and each `crc` is the CRC-32 of the value before it.

CREATE TABLE threads (
    key     INTEGER PRIMARY KEY,
    graph   TEXT NOT NULL,
    name    TEXT NOT NULL,
    head    INTEGER NOT NULL,
    last    INTEGER NOT NULL,
    version INTEGER NOT NULL,
    -- The process that holds it, for as long as that lives.
    owner   INTEGER,
    status  TEXT NOT NULL,
    created INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    stop    TEXT,
    crc     INTEGER,
    -- A thread that is made ahead of its first run has an empty `graph`, and may be meant for this one.
    intended TEXT,
    metadata TEXT NOT NULL DEFAULT '{}',
    -- The token of the lease that wrote last.
    lease   INTEGER,
    UNIQUE (name, graph)
);
CREATE INDEX threads_by_created ON threads (created, key, graph, intended);
CREATE INDEX threads_by_updated ON threads (updated);
CREATE INDEX threads_by_status ON threads (status);

-- Each entry of each thread's metadata, for searching. Here and in `runs`, a thread is known by its name.
CREATE TABLE labels (
    thread TEXT NOT NULL,
    -- Digests of the entry's name, and of its name and value, since an index's rows must be short.
    label  BLOB NOT NULL,
    entry  BLOB NOT NULL,
    -- The thread's `created`, so that the threads with a label can be read in that order.
    since  INTEGER NOT NULL,
    PRIMARY KEY (thread, label)
) WITHOUT ROWID;
CREATE INDEX labels_by_entry ON labels (entry, since);

CREATE TABLE runs (
    thread    TEXT NOT NULL,
    id        TEXT NOT NULL,
    stage     TEXT NOT NULL,
    updated   INTEGER NOT NULL,
    ending    TEXT,
    before    TEXT,
    last_note INTEGER,
    -- The token of the run's latest lease.
    lease     INTEGER,
    body      TEXT NOT NULL,
    crc       INTEGER NOT NULL,
    PRIMARY KEY (thread, id)
);
CREATE INDEX open_runs ON runs (id) WHERE ending IS NULL;

CREATE TABLE checkpoints (
    thread INTEGER NOT NULL,
    id     INTEGER NOT NULL,
    parent INTEGER,
    leg    INTEGER NOT NULL,
    turn   INTEGER NOT NULL,
    body   TEXT NOT NULL,
    crc    INTEGER NOT NULL,
    PRIMARY KEY (thread, id)
);
CREATE INDEX inner_checkpoints ON checkpoints (thread, leg, id) WHERE leg < 0;

CREATE TABLE snapshots (
    thread INTEGER NOT NULL,
    id     INTEGER NOT NULL,
    body   TEXT NOT NULL,
    crc    INTEGER NOT NULL,
    PRIMARY KEY (thread, id)
);

CREATE TABLE notes (
    seq       INTEGER PRIMARY KEY,
    thread    INTEGER NOT NULL,
    leg       INTEGER NOT NULL,
    turn      INTEGER NOT NULL,
    slot      INTEGER NOT NULL,
    is_result INTEGER NOT NULL,
    body      TEXT NOT NULL,
    crc       INTEGER NOT NULL
);
CREATE INDEX notes_by_step ON notes (thread, leg, turn);

CREATE TABLE memory (
    namespace BLOB NOT NULL,
    key       BLOB NOT NULL,
    expires   INTEGER,
    body      TEXT NOT NULL,
    crc       INTEGER NOT NULL,
    created   INTEGER NOT NULL,
    updated   INTEGER NOT NULL,
    PRIMARY KEY (namespace, key)
);
CREATE INDEX expiring_memory ON memory (expires) WHERE expires IS NOT NULL;

CREATE TABLE cache (
    call    BLOB NOT NULL,
    -- The digest of `reads`.
    shape   BLOB NOT NULL,
    reads   TEXT NOT NULL,
    input   BLOB NOT NULL,
    thread  INTEGER NOT NULL,
    expires INTEGER,
    body    TEXT NOT NULL,
    crc     INTEGER NOT NULL,
    PRIMARY KEY (call, shape, input)
);
CREATE INDEX cache_by_thread ON cache (thread);

CREATE TABLE files (
    digest BLOB PRIMARY KEY,
    bytes  BLOB NOT NULL
);

CREATE TABLE uses (
    thread INTEGER NOT NULL,
    digest BLOB NOT NULL,
    PRIMARY KEY (thread, digest)
) WITHOUT ROWID;
CREATE INDEX uses_by_digest ON uses (digest);

CREATE TABLE swaps (
    graph TEXT PRIMARY KEY,
    body  TEXT NOT NULL,
    crc   INTEGER NOT NULL
);
