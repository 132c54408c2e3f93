-- 1 if the table lacked the expires column that its followed directory names, so that sweeps take it up once it is there.
ALTER TABLE datasets ADD COLUMN may_gain_expires_column BIGINT NOT NULL DEFAULT 0;
UPDATE datasets SET may_gain_expires_column = 1 WHERE expires_column IS NULL;
