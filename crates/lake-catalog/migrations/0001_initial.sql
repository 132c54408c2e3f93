-- Portable between SQLite and PostgreSQL. Times are microseconds since 1970, and booleans are 0 or 1.

CREATE TABLE counters (
    name  TEXT PRIMARY KEY,
    value BIGINT NOT NULL
);
INSERT INTO counters (name, value) VALUES ('changes', 0), ('audit', 0), ('runs', 0);

CREATE TABLE environments (
    name          TEXT PRIMARY KEY,
    is_system     BIGINT NOT NULL,
    grace_seconds BIGINT
);

-- The record called __env:<environment>. A dataset is attached to it by having no override.
CREATE TABLE environment_policies (
    environment TEXT PRIMARY KEY REFERENCES environments (name) ON DELETE CASCADE,
    hot_days    BIGINT NOT NULL,
    cold_days   BIGINT NOT NULL,
    CHECK (1 <= hot_days AND hot_days <= cold_days)
);

CREATE TABLE datasets (
    environment     TEXT NOT NULL REFERENCES environments (name) ON DELETE CASCADE,
    name            TEXT NOT NULL,
    uri             TEXT NOT NULL UNIQUE,
    time_column     TEXT,
    time_unit       TEXT,
    refresh_indices BIGINT NOT NULL,
    flag            TEXT,
    -- The override.
    hot_days        BIGINT,
    cold_days       BIGINT,
    PRIMARY KEY (environment, name),
    CHECK ((hot_days IS NULL) = (cold_days IS NULL) AND 1 <= hot_days AND hot_days <= cold_days)
);

CREATE TABLE roots (
    uri         TEXT PRIMARY KEY,
    environment TEXT NOT NULL REFERENCES environments (name) ON DELETE CASCADE,
    time_column TEXT,
    time_unit   TEXT
);

-- Tables that were unregistered, and that no sweep may register again.
CREATE TABLE ignored_tables (
    uri TEXT PRIMARY KEY
);

CREATE TABLE audit (
    id           BIGINT PRIMARY KEY,
    at           BIGINT NOT NULL,
    actor        TEXT NOT NULL,
    action       TEXT NOT NULL,
    environment  TEXT NOT NULL,
    dataset      TEXT,
    state_before TEXT NOT NULL,
    state_after  TEXT NOT NULL
);
CREATE INDEX audit_by_environment ON audit (environment, id);

CREATE TABLE runs (
    id          BIGINT PRIMARY KEY,
    actor       TEXT NOT NULL,
    scope       TEXT,
    as_of       BIGINT NOT NULL,
    started_at  BIGINT NOT NULL,
    finished_at BIGINT,
    -- The run's leases hold until then. 0 once it has ended, in any way.
    alive_until BIGINT NOT NULL,
    idle        BIGINT NOT NULL DEFAULT 0,
    skipped     BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX runs_by_alive_until ON runs (alive_until);

-- What a run did to each dataset that it changed or failed on. It outlives the dataset.
CREATE TABLE run_datasets (
    run_id           BIGINT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    environment      TEXT NOT NULL,
    name             TEXT NOT NULL,
    cutoff           BIGINT,
    rows_expired     BIGINT NOT NULL,
    bytes_written    BIGINT NOT NULL,
    bytes_freed      BIGINT NOT NULL,
    versions_removed BIGINT NOT NULL,
    error            TEXT
);
CREATE INDEX run_datasets_by_run ON run_datasets (run_id);

CREATE TABLE leases (
    environment TEXT NOT NULL,
    name        TEXT NOT NULL,
    held_by     BIGINT,
    -- The newest run that had started when the dataset was last finished. No run up to it sweeps the dataset again.
    done_for    BIGINT NOT NULL DEFAULT 0,
    swept_at    BIGINT,
    last_error  TEXT,
    PRIMARY KEY (environment, name),
    FOREIGN KEY (environment, name) REFERENCES datasets (environment, name) ON DELETE CASCADE
);

CREATE TABLE caches (
    environment TEXT NOT NULL,
    name        TEXT NOT NULL,
    content     BYTEA NOT NULL,
    PRIMARY KEY (environment, name),
    FOREIGN KEY (environment, name) REFERENCES datasets (environment, name) ON DELETE CASCADE
);
