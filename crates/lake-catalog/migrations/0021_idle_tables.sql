-- The days without a write after which a table is dropped.
ALTER TABLE environment_policies ADD COLUMN idle_days BIGINT;
ALTER TABLE datasets ADD COLUMN idle_days BIGINT;
ALTER TABLE datasets ADD COLUMN has_own_idle_days BIGINT NOT NULL DEFAULT 0;

-- When an operator last agreed to what is due in the dataset, an idle table's rows included.
ALTER TABLE sweep_states ADD COLUMN idleness_agreed_at BIGINT;
-- Whether a sweep has begun to remove the table.
ALTER TABLE sweep_states ADD COLUMN is_being_removed BIGINT NOT NULL DEFAULT 0;

-- The bytes that lake has written and that no deleted file has made up for yet. `bytes_freed` grows only once this is zero.
ALTER TABLE totals ADD COLUMN bytes_owed BIGINT NOT NULL DEFAULT 0;
