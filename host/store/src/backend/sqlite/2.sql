-- Format 2.

-- Orders a thread's runs, whatever the clock says. Row ids give the order in which format 1 stored them.
ALTER TABLE runs ADD COLUMN position INTEGER NOT NULL DEFAULT 0;
UPDATE runs SET position = rowid;
CREATE INDEX runs_in_order ON runs (thread, position);

-- How many attempts at the run have begun since it last made progress or was stopped cleanly.
ALTER TABLE runs ADD COLUMN attempts INTEGER NOT NULL DEFAULT 0;
-- How many of the latest of those it made on its own, and not beside other runs that may have crashed the process.
ALTER TABLE runs ADD COLUMN solo_attempts INTEGER NOT NULL DEFAULT 0;
-- How far the thread had got when the latest attempt began.
ALTER TABLE runs ADD COLUMN attempted_at INTEGER NOT NULL DEFAULT 0;

-- For rolling a run back. A row's `version` is the one that its thread had when the lease that wrote it was taken,
-- so a run wrote the rows whose `version` is at least its `first_version`.
ALTER TABLE runs ADD COLUMN first_version INTEGER;
ALTER TABLE notes ADD COLUMN version INTEGER NOT NULL DEFAULT 0;
ALTER TABLE uses ADD COLUMN version INTEGER NOT NULL DEFAULT 0;

-- Older rows that a run has deleted, kept until it is closed. `deleted_at` is the version of the deleting lease.
CREATE TABLE deleted_notes (
    seq        INTEGER NOT NULL,
    thread     INTEGER NOT NULL,
    leg        INTEGER NOT NULL,
    turn       INTEGER NOT NULL,
    slot       INTEGER NOT NULL,
    is_result  INTEGER NOT NULL,
    body       TEXT NOT NULL,
    crc        INTEGER NOT NULL,
    version    INTEGER NOT NULL,
    deleted_at INTEGER NOT NULL
);
CREATE INDEX deleted_notes_by_thread ON deleted_notes (thread);

CREATE TABLE deleted_checkpoints (
    thread     INTEGER NOT NULL,
    id         INTEGER NOT NULL,
    parent     INTEGER,
    leg        INTEGER NOT NULL,
    turn       INTEGER NOT NULL,
    body       TEXT NOT NULL,
    crc        INTEGER NOT NULL,
    deleted_at INTEGER NOT NULL,
    PRIMARY KEY (thread, id)
);

-- Mark the notes of half-done runs. Format 1 recorded `last_note`, the last note before the run that was not a result.
-- On a thread with pending questions a run's first note is not a result either, so results before that are older.
CREATE TEMPORARY TABLE half_done AS
SELECT key, runs.thread, id, version, json_extract(before, '$.last') AS last,
    CASE WHEN before LIKE '%"pending":[{%'
        THEN (SELECT min(seq) - 1 FROM notes WHERE notes.thread = key AND is_result = 0 AND seq > last_note)
        ELSE last_note
    END AS last_note
FROM runs JOIN threads ON name = runs.thread AND threads.lease = runs.lease
WHERE ending IS NULL AND json_valid(before);

UPDATE runs SET first_version = half_done.version
FROM half_done WHERE runs.thread = half_done.thread AND runs.id = half_done.id;

UPDATE notes SET version = half_done.version
FROM half_done WHERE notes.thread = key AND (
    leg > last OR seq > last_note
    OR (leg < 0 AND (SELECT min(id) FROM checkpoints c WHERE c.thread = key AND c.leg = notes.leg AND c.leg < 0) > last)
);

DROP TABLE half_done;
ALTER TABLE runs DROP COLUMN last_note;

-- A search merges labels by `since`, which could differ among the labels of a name that threads of two graphs have.
UPDATE labels SET since = (SELECT min(since) FROM labels same WHERE same.thread = labels.thread)
WHERE thread IN (SELECT name FROM threads GROUP BY name HAVING count(*) > 1);

-- The embeddings of a value in `memory`, whose `expires` is repeated here. Without row ids, the vectors of one
-- namespace lie together.
CREATE TABLE memory_vectors (
    namespace BLOB NOT NULL,
    key       BLOB NOT NULL,
    expires   INTEGER,
    model     TEXT NOT NULL,
    dims      INTEGER NOT NULL,
    crc       INTEGER NOT NULL,
    vectors   BLOB NOT NULL,
    PRIMARY KEY (namespace, key)
) WITHOUT ROWID;
CREATE INDEX expiring_memory_vectors ON memory_vectors (expires) WHERE expires IS NOT NULL;

-- A thread's own TTL, in milliseconds from its last change. It is not looked at again before the time `due`.
CREATE TABLE thread_ttls (
    thread       TEXT PRIMARY KEY,
    ttl          INTEGER NOT NULL,
    keeps_latest INTEGER NOT NULL,
    due          INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX due_thread_ttls ON thread_ttls (due);

-- The keys of deleted threads that still have rows in other tables.
CREATE TABLE dropped_threads (thread INTEGER PRIMARY KEY);

CREATE INDEX expiring_cache ON cache (expires) WHERE expires IS NOT NULL;

-- The questions of runs that are still going on. A row counts only while its `lease` is its thread's latest.
CREATE TABLE questions (
    thread INTEGER NOT NULL,
    id     TEXT NOT NULL,
    lease  INTEGER NOT NULL,
    body   TEXT NOT NULL,
    crc    INTEGER NOT NULL,
    PRIMARY KEY (thread, id)
);
-- 1 once the run ahead of this one has taken its answers.
ALTER TABLE runs ADD COLUMN answered INTEGER NOT NULL DEFAULT 0;

-- Something to do at the time `due`. A run that has one, of the kind `run`, is scheduled or has parked.
-- `user_name` is empty for the operator's.
CREATE TABLE timers (
    kind      TEXT NOT NULL,
    id        TEXT NOT NULL,
    graph     TEXT NOT NULL,
    user_name TEXT NOT NULL,
    thread    TEXT,
    due       INTEGER NOT NULL,
    data      TEXT NOT NULL,
    PRIMARY KEY (kind, id)
);
CREATE INDEX timers_by_due ON timers (graph, kind, due, id);
CREATE INDEX timers_by_user ON timers (graph, kind, user_name, due, id);
CREATE INDEX timers_by_thread ON timers (thread, due) WHERE thread IS NOT NULL;
-- 1 if the run was asked to wake, so that it is due at once if it parks.
ALTER TABLE runs ADD COLUMN wakes_early INTEGER NOT NULL DEFAULT 0;

-- `body` is the whole cron, and the other columns are for finding it. `user_name` is empty for the operator's, and
-- `labels` has a digest of each entry of its metadata.
CREATE TABLE crons (
    id          TEXT PRIMARY KEY,
    graph       TEXT NOT NULL,
    thread      TEXT,
    user_name   TEXT NOT NULL,
    is_declared INTEGER NOT NULL,
    version     INTEGER NOT NULL,
    created     INTEGER NOT NULL,
    updated     INTEGER NOT NULL,
    next_due    INTEGER,
    end_time    INTEGER,
    is_enabled  INTEGER NOT NULL,
    labels      TEXT NOT NULL,
    crc         INTEGER NOT NULL,
    body        TEXT NOT NULL,
    assistant   TEXT
);
CREATE INDEX crons_by_assistant ON crons (assistant) WHERE assistant IS NOT NULL;
CREATE INDEX crons_by_user ON crons (user_name);
CREATE INDEX crons_by_thread ON crons (thread) WHERE thread IS NOT NULL;

-- As in `crons`, `body` is the whole assistant, with its current version. `folded_name` is `name` in lower case.
CREATE TABLE assistants (
    id          TEXT PRIMARY KEY,
    graph       TEXT NOT NULL,
    user_name   TEXT NOT NULL,
    is_shared   INTEGER NOT NULL,
    revision    INTEGER NOT NULL,
    name        TEXT NOT NULL,
    folded_name TEXT NOT NULL,
    created     INTEGER NOT NULL,
    updated     INTEGER NOT NULL,
    labels      TEXT NOT NULL,
    crc         INTEGER NOT NULL,
    body        TEXT NOT NULL
);
CREATE INDEX assistants_by_user ON assistants (user_name);
CREATE INDEX shared_assistants ON assistants (is_shared);

CREATE TABLE assistant_versions (
    assistant TEXT NOT NULL,
    version   INTEGER NOT NULL,
    labels    TEXT NOT NULL,
    crc       INTEGER NOT NULL,
    body      TEXT NOT NULL,
    PRIMARY KEY (assistant, version)
);

-- A webhook that has yet to be delivered. `ending`, `crc` and `body` are copies of its run's.
CREATE TABLE webhooks (
    run       TEXT PRIMARY KEY,
    graph     TEXT NOT NULL,
    user_name TEXT,
    url       TEXT NOT NULL,
    started   INTEGER NOT NULL,
    ended     INTEGER NOT NULL,
    attempts  INTEGER NOT NULL,
    ending    TEXT NOT NULL,
    crc       INTEGER NOT NULL,
    body      TEXT NOT NULL,
    output    TEXT
);
CREATE INDEX webhooks_by_user ON webhooks (graph, user_name);

-- The user whose thread it is. The operator's have none. All the threads of one name have the same.
ALTER TABLE threads ADD COLUMN user_name TEXT;
CREATE INDEX threads_by_user ON threads (user_name) WHERE user_name IS NOT NULL;

-- The TTL of a value whose expiry has been put off, in milliseconds. For the others it is `expires - updated`.
ALTER TABLE memory ADD COLUMN refreshed_ttl INTEGER;
