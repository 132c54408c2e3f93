-- What lists of datasets are sorted and filtered by. It is here because each dataset has a lease, and not a measure.
ALTER TABLE leases ADD COLUMN stored_bytes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE leases ADD COLUMN fragments BIGINT NOT NULL DEFAULT 0;
ALTER TABLE leases ADD COLUMN rows_due BIGINT NOT NULL DEFAULT 0;
ALTER TABLE leases ADD COLUMN has_hold_tag BIGINT NOT NULL DEFAULT 0;
UPDATE leases SET stored_bytes = COALESCE(
    (SELECT hot_bytes + cold_bytes FROM measures m WHERE m.environment = leases.environment AND m.name = leases.name), 0);
CREATE INDEX leases_by_size ON leases (environment, stored_bytes DESC, name);
CREATE INDEX leases_by_fragments ON leases (environment, fragments DESC, name);
CREATE INDEX leases_by_rows_due ON leases (environment, rows_due DESC, name);
CREATE INDEX leases_failing ON leases (environment, name) WHERE last_error IS NOT NULL;
CREATE INDEX leases_tagged ON leases (environment, name) WHERE has_hold_tag = 1;
CREATE INDEX datasets_held ON datasets (environment, name) WHERE hold IS NOT NULL OR copy_of IS NOT NULL;
CREATE INDEX datasets_timeless ON datasets (environment, name) WHERE time_column IS NULL AND expires_column IS NULL;

-- The share of `spans` that is in a cold tier. A measure without it is taken again by the next sweep.
ALTER TABLE measures ADD COLUMN cold_spans TEXT;

-- A table's bytes by kind, on each day on which it was measured. `day` counts from 1970.
CREATE TABLE size_history (
    environment    TEXT NOT NULL,
    name           TEXT NOT NULL,
    day            BIGINT NOT NULL,
    live_bytes     BIGINT NOT NULL,
    deleted_bytes  BIGINT NOT NULL,
    manifest_bytes BIGINT NOT NULL,
    other_bytes    BIGINT NOT NULL,
    PRIMARY KEY (environment, name, day),
    FOREIGN KEY (environment, name) REFERENCES datasets (environment, name) ON DELETE CASCADE
);
CREATE INDEX size_history_by_day ON size_history (day);

-- The sums of run_datasets, so that a list of runs costs the same however many datasets they changed.
CREATE TABLE run_totals (
    run_id       BIGINT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    environment  TEXT NOT NULL,
    datasets     BIGINT NOT NULL,
    errors       BIGINT NOT NULL,
    rows_expired BIGINT NOT NULL,
    bytes_moved  BIGINT NOT NULL,
    bytes_freed  BIGINT NOT NULL,
    PRIMARY KEY (run_id, environment)
);
INSERT INTO run_totals
SELECT run_id, environment, COUNT(*), COUNT(error), SUM(rows_expired), SUM(bytes_moved), SUM(bytes_freed)
FROM run_datasets GROUP BY run_id, environment;
CREATE INDEX run_datasets_failed ON run_datasets (run_id, environment, name) WHERE error IS NOT NULL;
CREATE INDEX run_datasets_by_rows ON run_datasets (run_id, rows_expired DESC, environment, name);

-- The datasets that a run has finished, and all that it has in scope.
ALTER TABLE runs ADD COLUMN done BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN total BIGINT NOT NULL DEFAULT 0;
-- JSON: {"held": [...], "skipped": [...]}.
CREATE TABLE run_omissions (
    run_id  BIGINT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    content TEXT NOT NULL
);

CREATE INDEX audit_by_dataset ON audit (dataset, id);
CREATE INDEX audit_by_actor ON audit (actor, id);
CREATE INDEX audit_by_action ON audit (action, id);
CREATE INDEX audit_by_environment_and_actor ON audit (environment, actor, id);
CREATE INDEX audit_by_environment_and_action ON audit (environment, action, id);
CREATE INDEX audit_by_time ON audit (at, id);
CREATE INDEX audit_by_environment_and_time ON audit (environment, at, id);
-- With these, each mix of filters on an environment's log has an index that is in the order of its list.
CREATE INDEX audit_by_actor_and_action ON audit (environment, actor, action, id);
CREATE INDEX audit_by_actor_and_time ON audit (environment, actor, at, id);
CREATE INDEX audit_by_action_and_time ON audit (environment, action, at, id);
CREATE INDEX audit_by_actor_action_and_time ON audit (environment, actor, action, at, id);

-- What the session's next page says about its last change.
ALTER TABLE sessions ADD COLUMN message TEXT;
