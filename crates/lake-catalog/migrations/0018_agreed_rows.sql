-- Rows that were due before the last sweep and that the operator has agreed to since, as after an undo or a hold's release.
ALTER TABLE sweep_states ADD COLUMN agreed_rows BIGINT NOT NULL DEFAULT 0;
