-- JSON: the entries of a policy file that decide the settings of the tables which appear in the directory.
ALTER TABLE roots ADD COLUMN entries TEXT NOT NULL DEFAULT '[]';
-- JSON: the name and the hash of the policy file that was last applied.
ALTER TABLE environments ADD COLUMN policy_file TEXT;

-- The troubles that a webhook has been told of, and that have not ended since.
CREATE TABLE alerts (
    environment TEXT NOT NULL REFERENCES environments (name) ON DELETE CASCADE,
    kind        TEXT NOT NULL,
    subject     TEXT NOT NULL,
    PRIMARY KEY (environment, kind, subject)
);

-- Runs that have the same name share one pass, whenever they start.
ALTER TABLE runs ADD COLUMN pass_name TEXT;
CREATE INDEX runs_by_pass_name ON runs (pass_name) WHERE pass_name IS NOT NULL;
