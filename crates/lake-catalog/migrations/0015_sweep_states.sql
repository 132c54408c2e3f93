-- What sweeps have recorded about a dataset gets a table of its own. `leases` keeps only who is working on it.
ALTER TABLE leases RENAME TO sweep_states;
DROP INDEX leases_by_holder;

CREATE TABLE leases (
    environment      TEXT NOT NULL,
    name             TEXT NOT NULL,
    held_by          BIGINT,
    -- The newest run that had started when the dataset was last finished. No run up to it sweeps the dataset again.
    done_for         BIGINT NOT NULL DEFAULT 0,
    maintained_by    BIGINT,
    maintained_until BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (environment, name),
    FOREIGN KEY (environment, name) REFERENCES datasets (environment, name) ON DELETE CASCADE
);
INSERT INTO leases SELECT environment, name, held_by, done_for, maintained_by, maintained_until FROM sweep_states;
CREATE INDEX leases_by_holder ON leases (held_by) WHERE held_by IS NOT NULL;

ALTER TABLE sweep_states DROP COLUMN held_by;
ALTER TABLE sweep_states DROP COLUMN done_for;
ALTER TABLE sweep_states DROP COLUMN maintained_by;
ALTER TABLE sweep_states DROP COLUMN maintained_until;

DROP INDEX leases_by_size;
DROP INDEX leases_by_fragments;
DROP INDEX leases_by_rows_due;
DROP INDEX leases_failing;
DROP INDEX leases_tagged;
CREATE INDEX sweep_states_by_size ON sweep_states (environment, stored_bytes DESC, name);
CREATE INDEX sweep_states_by_fragments ON sweep_states (environment, fragments DESC, name);
CREATE INDEX sweep_states_by_rows_due ON sweep_states (environment, rows_due DESC, name);
CREATE INDEX sweep_states_failing ON sweep_states (environment, name) WHERE last_error IS NOT NULL;
CREATE INDEX sweep_states_tagged ON sweep_states (environment, name) WHERE has_hold_tag = 1;
