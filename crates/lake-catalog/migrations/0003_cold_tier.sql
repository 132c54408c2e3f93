-- Where data older than the hot days goes. The tiers that a table has used are recorded in the table.
ALTER TABLE environments ADD COLUMN cold_tier TEXT;

ALTER TABLE run_datasets ADD COLUMN bytes_moved BIGINT NOT NULL DEFAULT 0;
