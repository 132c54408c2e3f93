-- Set on the run that began a pass, once some run has taken it upon itself to report that pass's success.
ALTER TABLE runs ADD COLUMN success_reported BIGINT NOT NULL DEFAULT 0;
CREATE INDEX runs_by_pass ON runs (pass);
