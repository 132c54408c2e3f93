-- JSON: {"scope", "reason", "by", "at"}.
ALTER TABLE environments ADD COLUMN hold TEXT;
ALTER TABLE datasets ADD COLUMN hold TEXT;
ALTER TABLE totals ADD COLUMN held BIGINT NOT NULL DEFAULT 0;

ALTER TABLE environment_policies ADD COLUMN erase_after_days BIGINT;
ALTER TABLE datasets ADD COLUMN erase_after_days BIGINT;

-- When the oldest row that no scrub has yet removed expired. 0 stands for rows from before lake knew the table.
ALTER TABLE leases ADD COLUMN unerased_since BIGINT DEFAULT 0;
-- 1 from a scrub until nothing of its rows is left.
ALTER TABLE leases ADD COLUMN erasing BIGINT NOT NULL DEFAULT 0;

-- What the brake compares a sweep with: the last one's clock, its distance from the one before, its cutoff, its rows.
ALTER TABLE leases ADD COLUMN seen_at BIGINT;
ALTER TABLE leases ADD COLUMN seen_gap BIGINT;
ALTER TABLE leases ADD COLUMN seen_cutoff BIGINT;
ALTER TABLE leases ADD COLUMN seen_rows BIGINT;

CREATE INDEX run_datasets_by_dataset ON run_datasets (environment, name, run_id);
