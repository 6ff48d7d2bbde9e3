-- Format 1. The tables up to `swaps` are those of a SQLite store, whose schema explains them.

DO $$ BEGIN
    IF current_setting('server_encoding') <> 'UTF8' THEN
        RAISE 'the database must have the encoding UTF8, and not %', current_setting('server_encoding');
    END IF;
    -- Not IF NOT EXISTS, which needs the right to make schemas even where one has been made for Osier.
    IF to_regnamespace('osier') IS NULL THEN
        CREATE SCHEMA osier;
    END IF;
END $$;

CREATE TABLE osier_store (
    format BIGINT NOT NULL,
    id     TEXT PRIMARY KEY
);
INSERT INTO osier_store VALUES (0, left(md5(gen_random_uuid()::text), 12));

CREATE TABLE threads (
    key     BIGINT PRIMARY KEY,
    graph   TEXT COLLATE "C" NOT NULL,
    name    TEXT COLLATE "C" NOT NULL,
    head    BIGINT NOT NULL,
    last    BIGINT NOT NULL,
    version BIGINT NOT NULL,
    owner   BIGINT,
    status  TEXT COLLATE "C" NOT NULL,
    created BIGINT NOT NULL,
    updated BIGINT NOT NULL,
    stop    TEXT,
    crc     BIGINT,
    intended TEXT,
    metadata TEXT NOT NULL DEFAULT '{}',
    lease   BIGINT,
    UNIQUE (name, graph)
);
CREATE INDEX threads_by_created ON threads (created, key);
CREATE INDEX threads_by_updated ON threads (updated);
CREATE INDEX threads_by_status ON threads (status);

CREATE TABLE labels (
    thread TEXT COLLATE "C" NOT NULL,
    label  BYTEA NOT NULL,
    entry  BYTEA NOT NULL,
    since  BIGINT NOT NULL,
    PRIMARY KEY (thread, label)
);
CREATE INDEX labels_by_entry ON labels (entry, since);

CREATE TABLE runs (
    thread    TEXT COLLATE "C" NOT NULL,
    id        TEXT COLLATE "C" NOT NULL,
    stage     TEXT NOT NULL,
    updated   BIGINT NOT NULL,
    ending    TEXT,
    before    TEXT,
    last_note BIGINT,
    lease     BIGINT,
    body      TEXT NOT NULL,
    crc       BIGINT NOT NULL,
    PRIMARY KEY (thread, id)
);
CREATE INDEX open_runs ON runs (id) WHERE ending IS NULL;

CREATE TABLE checkpoints (
    thread BIGINT NOT NULL,
    id     BIGINT NOT NULL,
    parent BIGINT,
    leg    BIGINT NOT NULL,
    turn   BIGINT NOT NULL,
    body   TEXT NOT NULL,
    crc    BIGINT NOT NULL,
    PRIMARY KEY (thread, id)
);
CREATE INDEX inner_checkpoints ON checkpoints (thread, leg, id) WHERE leg < 0;

CREATE TABLE snapshots (
    thread BIGINT NOT NULL,
    id     BIGINT NOT NULL,
    body   TEXT NOT NULL,
    crc    BIGINT NOT NULL,
    PRIMARY KEY (thread, id)
);

CREATE TABLE notes (
    seq       BIGINT GENERATED ALWAYS AS IDENTITY,
    thread    BIGINT NOT NULL,
    leg       BIGINT NOT NULL,
    turn      BIGINT NOT NULL,
    slot      BIGINT NOT NULL,
    is_result BIGINT NOT NULL,
    body      TEXT NOT NULL,
    crc       BIGINT NOT NULL
);
ALTER TABLE notes ADD PRIMARY KEY (thread, leg, turn, seq);

CREATE TABLE memory (
    namespace BYTEA NOT NULL,
    key       BYTEA NOT NULL,
    expires   BIGINT,
    body      TEXT NOT NULL,
    crc       BIGINT NOT NULL,
    created   BIGINT NOT NULL,
    updated   BIGINT NOT NULL,
    PRIMARY KEY (namespace, key)
);
CREATE INDEX expiring_memory ON memory (expires) WHERE expires IS NOT NULL;

CREATE TABLE cache (
    call    BYTEA NOT NULL,
    shape   BYTEA NOT NULL,
    reads   TEXT NOT NULL,
    input   BYTEA NOT NULL,
    thread  BIGINT NOT NULL,
    expires BIGINT,
    body    TEXT NOT NULL,
    crc     BIGINT NOT NULL,
    PRIMARY KEY (call, shape, input)
);
CREATE INDEX cache_by_thread ON cache (thread);

CREATE TABLE files (
    digest BYTEA PRIMARY KEY,
    bytes  BYTEA NOT NULL
);

CREATE TABLE uses (
    thread BIGINT NOT NULL,
    digest BYTEA NOT NULL,
    PRIMARY KEY (thread, digest)
);
CREATE INDEX uses_by_digest ON uses (digest);

CREATE TABLE swaps (
    graph TEXT COLLATE "C" PRIMARY KEY,
    body  TEXT NOT NULL,
    crc   BIGINT NOT NULL
);

-- The runs that workers carry out. A row outlives its run for a while, for clients that come back.
CREATE TABLE dispatches (
    run     TEXT COLLATE "C" PRIMARY KEY,
    thread  TEXT COLLATE "C" NOT NULL,
    graph   TEXT NOT NULL,
    -- Orders a thread's runs, whatever the clocks of the servers that took them.
    place   BIGINT NOT NULL,
    streams BIGINT NOT NULL,
    -- The one attempt that may write for the run, or 0 before the first.
    attempt BIGINT NOT NULL,
    -- 1 once the run has been told to stop, and 2 if it is also to be rolled back.
    halt    BIGINT NOT NULL,
    created BIGINT NOT NULL,
    is_temporary BIGINT NOT NULL,
    closed  BIGINT,
    result  TEXT
);
CREATE INDEX lines ON dispatches (thread, place) WHERE closed IS NULL;
CREATE INDEX closed_dispatches ON dispatches (closed) WHERE closed IS NOT NULL;

-- The recent parts of those runs' streams.
CREATE TABLE parts (
    run     TEXT COLLATE "C" NOT NULL,
    attempt BIGINT NOT NULL,
    number  BIGINT NOT NULL,
    time    BIGINT NOT NULL,
    body    TEXT NOT NULL,
    crc     BIGINT NOT NULL,
    PRIMARY KEY (run, attempt, number)
);
CREATE INDEX parts_by_time ON parts (time);
