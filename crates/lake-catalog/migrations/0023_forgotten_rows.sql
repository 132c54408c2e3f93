-- The rows that a sweep deleted for forget requests.
ALTER TABLE run_datasets ADD COLUMN rows_forgotten BIGINT NOT NULL DEFAULT 0;
