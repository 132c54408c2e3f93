-- The ledger of erasure requests. It outlives environments and datasets, as the audit log does.
CREATE TABLE erasures (
    id           BIGINT PRIMARY KEY,
    -- policy, purge or forget.
    kind         TEXT NOT NULL,
    environment  TEXT NOT NULL,
    scope        TEXT NOT NULL,
    actor        TEXT NOT NULL,
    requested_at BIGINT NOT NULL,
    deadline     BIGINT NOT NULL,
    -- JSON: the reference, the column and the like.
    details      TEXT NOT NULL DEFAULT '{}',
    -- The salted hashes of a forget's values, until it is done.
    selector     BYTEA,
    -- These three follow from its datasets. The state is open, blocked or done.
    state        TEXT NOT NULL DEFAULT 'open',
    is_active    BIGINT NOT NULL DEFAULT 1,
    done_at      BIGINT
);
CREATE INDEX erasures_active ON erasures (environment) WHERE is_active = 1;

CREATE TABLE erasure_datasets (
    erasure      BIGINT NOT NULL REFERENCES erasures (id),
    uri          TEXT NOT NULL,
    dataset      TEXT NOT NULL,
    state        TEXT NOT NULL DEFAULT 'open',
    -- 0 once it is done or waived.
    is_active    BIGINT NOT NULL DEFAULT 1,
    -- What comes next: search, wait, scrub or clean_up.
    step         TEXT NOT NULL,
    rows_deleted BIGINT NOT NULL DEFAULT 0,
    -- JSON: when each step happened, what was checked, and the blockers.
    progress     TEXT NOT NULL DEFAULT '{}',
    -- Counts the writes, so that one which rests on an outdated read changes nothing.
    revision     BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (erasure, uri)
);
CREATE INDEX erasure_datasets_active ON erasure_datasets (uri, step) WHERE is_active = 1;
CREATE INDEX erasure_datasets_by_uri ON erasure_datasets (uri, erasure);

-- 1 if the policy also erases the rows that other programs delete. Those of earlier formats do not.
ALTER TABLE environment_policies ADD COLUMN erases_deletes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE datasets ADD COLUMN erases_deletes BIGINT NOT NULL DEFAULT 0;

-- The newest version that has been checked for other programs' deletes, and when.
ALTER TABLE leases ADD COLUMN watched_serial BIGINT;
ALTER TABLE leases ADD COLUMN watched_at BIGINT;
-- Until then, another purge continues the last one.
ALTER TABLE leases ADD COLUMN purge_continues_until BIGINT;

-- Each erasure that a policy has in progress becomes a request.
INSERT INTO erasures (id, kind, environment, scope, actor, requested_at, deadline)
SELECT ROW_NUMBER() OVER (ORDER BY environment, name), 'policy', environment, environment || '/' || name, 'policy',
       since, since + days * 86400000000
FROM (
    SELECT d.environment, d.name, COALESCE(NULLIF(l.unerased_since, 0), l.swept_at) AS since,
           CASE WHEN d.has_own_erasure = 1 THEN d.erase_after_days ELSE p.erase_after_days END AS days
    FROM datasets d
    JOIN leases l ON l.environment = d.environment AND l.name = d.name
    LEFT JOIN environment_policies p ON p.environment = d.environment
    WHERE l.erasing = 1 OR l.unerased_since > 0
) owed
WHERE days IS NOT NULL AND since IS NOT NULL;

-- The catalog cannot tell whether an earlier scrub still stands. A new one does nothing if the table shows that it does.
INSERT INTO erasure_datasets (erasure, uri, dataset, step)
SELECT e.id, d.uri, e.scope, CASE WHEN l.erasing = 1 THEN 'scrub' ELSE 'wait' END
FROM erasures e
JOIN datasets d ON d.environment || '/' || d.name = e.scope
JOIN leases l ON l.environment = d.environment AND l.name = d.name;

INSERT INTO counters (name, value) SELECT 'erasures', COUNT(*) FROM erasures;
ALTER TABLE leases DROP COLUMN erasing;
