-- Text is read as a time in every form that lake knows, and erasure covers deleted rows as well as expired ones.

-- 1 while nobody has agreed that a row may expire whose time is text in another form than ISO 8601.
ALTER TABLE sweep_states ADD COLUMN unconfirmed_time_forms BIGINT NOT NULL DEFAULT 0;
UPDATE sweep_states SET unconfirmed_time_forms = 1 WHERE EXISTS (
    SELECT 1 FROM datasets d
    WHERE d.environment = sweep_states.environment AND d.name = sweep_states.name
      AND d.iso_8601_only = 1 AND d.time_column IS NOT NULL AND d.time_unit IS NULL);

ALTER TABLE datasets DROP COLUMN iso_8601_only;
ALTER TABLE roots DROP COLUMN iso_8601_only;
ALTER TABLE datasets DROP COLUMN erases_deletes;
ALTER TABLE environment_policies DROP COLUMN erases_deletes;
