-- The hot days and the cold days are now inherited each on its own. The tables' checks need both numbers, so one that is
-- inherited has a flag, and its number means nothing.
ALTER TABLE environment_policies ADD COLUMN inherits_hot BIGINT NOT NULL DEFAULT 0;
ALTER TABLE datasets ADD COLUMN inherits_hot BIGINT NOT NULL DEFAULT 0;
ALTER TABLE datasets ADD COLUMN inherits_cold BIGINT NOT NULL DEFAULT 0;

-- The cap. With has_own_cap, a dataset's NULL means that it has none.
ALTER TABLE environment_policies ADD COLUMN max_bytes BIGINT;
ALTER TABLE datasets ADD COLUMN max_bytes BIGINT;
ALTER TABLE datasets ADD COLUMN has_own_cap BIGINT NOT NULL DEFAULT 0;
ALTER TABLE measures ADD COLUMN live_bytes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE totals ADD COLUMN over_cap BIGINT NOT NULL DEFAULT 0;

ALTER TABLE datasets ADD COLUMN own_grace_seconds BIGINT;
ALTER TABLE datasets ADD COLUMN expires_column TEXT;
ALTER TABLE datasets ADD COLUMN expires_unit TEXT;

-- 1 if text is read as a time only in ISO 8601, as in earlier formats.
ALTER TABLE datasets ADD COLUMN iso_8601_only BIGINT NOT NULL DEFAULT 1;
ALTER TABLE roots ADD COLUMN iso_8601_only BIGINT NOT NULL DEFAULT 1;

-- The rules of one environment or dataset, and its holds that have a filter. JSON: {"rules": [...], "holds": [...]}.
CREATE TABLE filters (
    scope       TEXT PRIMARY KEY,
    environment TEXT NOT NULL REFERENCES environments (name) ON DELETE CASCADE,
    content     TEXT NOT NULL
);
-- A hash of that content, so that reading a thousand datasets does not read it a thousand times.
ALTER TABLE environments ADD COLUMN filters_hash TEXT;
ALTER TABLE datasets ADD COLUMN filters_hash TEXT;
-- JSON: the columns of its environment's filters that the table is known to have had.
ALTER TABLE datasets ADD COLUMN seen_columns TEXT NOT NULL DEFAULT '[]';

INSERT INTO counters (name, value) VALUES ('holds', 0);
