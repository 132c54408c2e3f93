-- 1 if erase_after_days is the dataset's own setting, where NULL means off. Otherwise it is inherited.
ALTER TABLE datasets ADD COLUMN has_own_erasure BIGINT NOT NULL DEFAULT 0;
-- In earlier formats an override of the days was also one of erasure.
UPDATE datasets SET has_own_erasure = 1 WHERE cold_days IS NOT NULL;

-- JSON: an object of the options that are passed to the table's engine.
ALTER TABLE datasets ADD COLUMN engine_options TEXT NOT NULL DEFAULT '{}';

-- JSON: an array of globs. A table whose name matches one is not registered.
ALTER TABLE roots ADD COLUMN excluded_names TEXT NOT NULL DEFAULT '[]';
