-- Only hashes of secrets are kept. A token with no environment is for all of them.
CREATE TABLE tokens (
    name        TEXT PRIMARY KEY,
    hash        TEXT NOT NULL UNIQUE,
    role        TEXT NOT NULL,
    environment TEXT REFERENCES environments (name),
    created_at  BIGINT NOT NULL
);

CREATE TABLE sessions (
    hash       TEXT PRIMARY KEY,
    token      TEXT NOT NULL REFERENCES tokens (name) ON DELETE CASCADE,
    expires_at BIGINT NOT NULL
);

-- A table's size as its last sweep left it. `spans` is JSON: [[oldest, newest, bytes], ...], in seconds since 1970.
CREATE TABLE measures (
    environment TEXT NOT NULL,
    name        TEXT NOT NULL,
    live_rows   BIGINT NOT NULL,
    hot_bytes   BIGINT NOT NULL,
    cold_bytes  BIGINT NOT NULL,
    spans       TEXT NOT NULL,
    PRIMARY KEY (environment, name),
    FOREIGN KEY (environment, name) REFERENCES datasets (environment, name) ON DELETE CASCADE
);

ALTER TABLE leases ADD COLUMN succeeded_at BIGINT;
UPDATE leases SET succeeded_at = swept_at WHERE last_error IS NULL;

-- Sums over each environment's datasets, so that reading them costs the same however many there are.
CREATE TABLE totals (
    environment    TEXT PRIMARY KEY REFERENCES environments (name) ON DELETE CASCADE,
    datasets       BIGINT NOT NULL DEFAULT 0,
    failing        BIGINT NOT NULL DEFAULT 0,
    measured       BIGINT NOT NULL DEFAULT 0,
    live_rows      BIGINT NOT NULL DEFAULT 0,
    hot_bytes      BIGINT NOT NULL DEFAULT 0,
    cold_bytes     BIGINT NOT NULL DEFAULT 0,
    swept_at       BIGINT,
    succeeded_at   BIGINT,
    -- Why a followed root could not be read, and in which pass.
    root_error     TEXT,
    root_pass      BIGINT,
    -- These only grow.
    rows_expired   BIGINT NOT NULL DEFAULT 0,
    bytes_freed    BIGINT NOT NULL DEFAULT 0,
    bytes_moved    BIGINT NOT NULL DEFAULT 0,
    failures       BIGINT NOT NULL DEFAULT 0
);
INSERT INTO totals (environment, datasets, failing, swept_at)
SELECT e.name, COUNT(l.name), COUNT(l.last_error), MAX(l.swept_at)
FROM environments e LEFT JOIN leases l ON l.environment = e.name GROUP BY e.name;

-- 1 once a later run has taken up what this one left undone.
ALTER TABLE runs ADD COLUMN resumed BIGINT NOT NULL DEFAULT 0;
CREATE INDEX runs_by_start ON runs (started_at);
