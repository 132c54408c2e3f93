-- The dataset of which a table in a followed directory seems to be a copy, until an operator says what to do with it.
ALTER TABLE datasets ADD COLUMN copy_of TEXT;

-- JSON: an array of numbers that a copy of the table would share with it.
ALTER TABLE leases ADD COLUMN lineage TEXT;
