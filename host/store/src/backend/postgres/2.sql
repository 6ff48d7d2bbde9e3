-- Format 2. The schema of a SQLite store explains the columns and tables that both have.

-- Format 1 ordered the open runs of a cluster by `dispatches.place`, and all other runs by id.
ALTER TABLE runs ADD COLUMN position BIGINT NOT NULL DEFAULT 0;
UPDATE runs SET position = ordered.position
FROM (
    SELECT runs.thread, id, row_number() OVER (PARTITION BY runs.thread ORDER BY place NULLS FIRST, id) AS position
    FROM runs LEFT JOIN dispatches ON run = id AND closed IS NULL
) ordered
WHERE runs.thread = ordered.thread AND runs.id = ordered.id;
CREATE INDEX runs_in_order ON runs (thread, position);

ALTER TABLE runs
    ADD COLUMN attempts      BIGINT NOT NULL DEFAULT 0,
    ADD COLUMN solo_attempts BIGINT NOT NULL DEFAULT 0,
    ADD COLUMN attempted_at  BIGINT NOT NULL DEFAULT 0,
    ADD COLUMN first_version BIGINT;
ALTER TABLE notes ADD COLUMN version BIGINT NOT NULL DEFAULT 0;
ALTER TABLE uses ADD COLUMN version BIGINT NOT NULL DEFAULT 0;

CREATE TABLE deleted_notes (
    seq        BIGINT NOT NULL,
    thread     BIGINT NOT NULL,
    leg        BIGINT NOT NULL,
    turn       BIGINT NOT NULL,
    slot       BIGINT NOT NULL,
    is_result  BIGINT NOT NULL,
    body       TEXT NOT NULL,
    crc        BIGINT NOT NULL,
    version    BIGINT NOT NULL,
    deleted_at BIGINT NOT NULL,
    PRIMARY KEY (thread, seq)
);

CREATE TABLE deleted_checkpoints (
    thread     BIGINT NOT NULL,
    id         BIGINT NOT NULL,
    parent     BIGINT,
    leg        BIGINT NOT NULL,
    turn       BIGINT NOT NULL,
    body       TEXT NOT NULL,
    crc        BIGINT NOT NULL,
    deleted_at BIGINT NOT NULL,
    PRIMARY KEY (thread, id)
);

-- Mark the notes of half-done runs. `before` is read as text, since the JSON operators refuse an escaped NUL.
WITH half_done AS (
    SELECT key, runs.thread, id, version, substring(before FROM '"last":([0-9]+)')::BIGINT AS last,
        CASE WHEN before LIKE '%"pending":[{%'
            THEN (SELECT min(seq) - 1 FROM notes WHERE notes.thread = key AND is_result = 0 AND seq > last_note)
            ELSE last_note
        END AS last_note
    FROM runs JOIN threads ON name = runs.thread AND threads.lease = runs.lease
    WHERE ending IS NULL OR id IN (SELECT run FROM dispatches WHERE closed IS NULL)
), marked AS (
    UPDATE runs SET first_version = half_done.version
    FROM half_done WHERE runs.thread = half_done.thread AND runs.id = half_done.id
)
UPDATE notes SET version = half_done.version
FROM half_done WHERE notes.thread = key AND (
    leg > last OR seq > last_note
    OR (leg < 0 AND (SELECT min(id) FROM checkpoints c WHERE c.thread = key AND c.leg = notes.leg AND c.leg < 0) > last)
);

ALTER TABLE runs DROP COLUMN last_note;

-- Lets a search merge the threads of several labels in order.
DROP INDEX labels_by_entry;
CREATE INDEX labels_by_entry ON labels (entry, since, thread);

-- A search merges labels by `since`, which could differ among the labels of a name that threads of two graphs have.
UPDATE labels SET since = (SELECT min(since) FROM labels same WHERE same.thread = labels.thread)
WHERE thread IN (SELECT name FROM threads GROUP BY name HAVING count(*) > 1);

CREATE TABLE memory_vectors (
    namespace BYTEA NOT NULL,
    key       BYTEA NOT NULL,
    expires   BIGINT,
    model     TEXT NOT NULL,
    dims      BIGINT NOT NULL,
    crc       BIGINT NOT NULL,
    vectors   BYTEA NOT NULL,
    PRIMARY KEY (namespace, key)
);
-- Keeps vectors in their rows wherever they fit, since a search reads them all.
ALTER TABLE memory_vectors ALTER vectors SET STORAGE MAIN;
CREATE INDEX expiring_memory_vectors ON memory_vectors (expires) WHERE expires IS NOT NULL;

CREATE TABLE thread_ttls (
    thread       TEXT COLLATE "C" PRIMARY KEY,
    ttl          BIGINT NOT NULL,
    keeps_latest BIGINT NOT NULL,
    due          BIGINT NOT NULL
);
CREATE INDEX due_thread_ttls ON thread_ttls (due);

CREATE TABLE dropped_threads (thread BIGINT PRIMARY KEY);

CREATE INDEX expiring_cache ON cache (expires) WHERE expires IS NOT NULL;

-- The questions of runs that are still going on. A row counts only while its `lease` is its thread's latest.
CREATE TABLE questions (
    thread BIGINT NOT NULL,
    id     TEXT NOT NULL,
    lease  BIGINT NOT NULL,
    body   TEXT NOT NULL,
    crc    BIGINT NOT NULL,
    PRIMARY KEY (thread, id)
);
-- 1 once the run ahead of this one has taken its answers.
ALTER TABLE runs ADD COLUMN answered BIGINT NOT NULL DEFAULT 0;

CREATE TABLE timers (
    kind      TEXT COLLATE "C" NOT NULL,
    id        TEXT COLLATE "C" NOT NULL,
    graph     TEXT NOT NULL,
    user_name TEXT COLLATE "C" NOT NULL,
    thread    TEXT COLLATE "C",
    due       BIGINT NOT NULL,
    data      TEXT NOT NULL,
    PRIMARY KEY (kind, id)
);
CREATE INDEX timers_by_due ON timers (graph, kind, due, id);
CREATE INDEX timers_by_user ON timers (graph, kind, user_name, due, id);
CREATE INDEX timers_by_thread ON timers (thread, due) WHERE thread IS NOT NULL;
ALTER TABLE runs ADD COLUMN wakes_early BIGINT NOT NULL DEFAULT 0;

ALTER TABLE dispatches
    -- 1 while the run has a timer.
    ADD COLUMN is_dormant BIGINT NOT NULL DEFAULT 0,
    -- 1 once it has been dormant, and no longer is.
    ADD COLUMN has_woken  BIGINT NOT NULL DEFAULT 0,
    -- The attempt that last parked it, or 0.
    ADD COLUMN parked_by  BIGINT NOT NULL DEFAULT 0,
    ADD COLUMN user_name  TEXT;
CREATE INDEX awake_dispatches ON dispatches (graph, user_name) WHERE closed IS NULL AND is_dormant = 0;

-- `body` is the whole cron, and the other columns are for finding it. `user_name` is empty for the operator's, and
-- `labels` has a digest of each entry of its metadata.
CREATE TABLE crons (
    id          TEXT COLLATE "C" PRIMARY KEY,
    graph       TEXT COLLATE "C" NOT NULL,
    thread      TEXT COLLATE "C",
    user_name   TEXT NOT NULL,
    is_declared BIGINT NOT NULL,
    version     BIGINT NOT NULL,
    created     BIGINT NOT NULL,
    updated     BIGINT NOT NULL,
    next_due    BIGINT,
    end_time    BIGINT,
    is_enabled  BIGINT NOT NULL,
    labels      TEXT NOT NULL,
    crc         BIGINT NOT NULL,
    body        TEXT NOT NULL,
    assistant   TEXT COLLATE "C"
);
CREATE INDEX crons_by_assistant ON crons (assistant) WHERE assistant IS NOT NULL;
CREATE INDEX crons_by_user ON crons (user_name);
CREATE INDEX crons_by_thread ON crons (thread) WHERE thread IS NOT NULL;

-- As in `crons`, `body` is the whole assistant, with its current version. `folded_name` is `name` in lower case.
CREATE TABLE assistants (
    id          TEXT COLLATE "C" PRIMARY KEY,
    graph       TEXT COLLATE "C" NOT NULL,
    user_name   TEXT NOT NULL,
    is_shared   BIGINT NOT NULL,
    revision    BIGINT NOT NULL,
    name        TEXT COLLATE "C" NOT NULL,
    folded_name TEXT NOT NULL,
    created     BIGINT NOT NULL,
    updated     BIGINT NOT NULL,
    labels      TEXT NOT NULL,
    crc         BIGINT NOT NULL,
    body        TEXT NOT NULL
);
CREATE INDEX assistants_by_user ON assistants (user_name);
CREATE INDEX shared_assistants ON assistants (is_shared);

CREATE TABLE assistant_versions (
    assistant TEXT COLLATE "C" NOT NULL,
    version   BIGINT NOT NULL,
    labels    TEXT NOT NULL,
    crc       BIGINT NOT NULL,
    body      TEXT NOT NULL,
    PRIMARY KEY (assistant, version)
);

-- A webhook that has yet to be delivered. `ending`, `crc` and `body` are copies of its run's.
CREATE TABLE webhooks (
    run       TEXT COLLATE "C" PRIMARY KEY,
    graph     TEXT NOT NULL,
    user_name TEXT,
    url       TEXT NOT NULL,
    started   BIGINT NOT NULL,
    ended     BIGINT NOT NULL,
    attempts  BIGINT NOT NULL,
    ending    TEXT NOT NULL,
    crc       BIGINT NOT NULL,
    body      TEXT NOT NULL,
    output    TEXT
);
CREATE INDEX webhooks_by_user ON webhooks (graph, user_name);
ALTER TABLE dispatches ADD COLUMN webhook TEXT;

-- Orders the events of a thread's runs, whatever the clocks of the workers that made them.
ALTER TABLE parts ADD COLUMN serial BIGINT GENERATED ALWAYS AS IDENTITY;

ALTER TABLE threads ADD COLUMN user_name TEXT COLLATE "C";
CREATE INDEX threads_by_user ON threads (user_name) WHERE user_name IS NOT NULL;

-- The TTL of a value whose expiry has been put off, in milliseconds. For the others it is `expires - updated`.
ALTER TABLE memory ADD COLUMN refreshed_ttl BIGINT;
