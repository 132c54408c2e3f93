-- 1 if the last sweep failed on the dataset because the brake skipped it.
ALTER TABLE leases ADD COLUMN braked BIGINT NOT NULL DEFAULT 0;
-- Earlier formats recorded this only in the error's text. LIKE would ignore case in SQLite but not in PostgreSQL.
UPDATE leases SET braked = 1 WHERE substr(last_error, 1, 9) = 'the brake';
