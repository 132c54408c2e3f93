-- Workers that overlap share a pass, which is named after the run that began it.
ALTER TABLE runs ADD COLUMN pass BIGINT NOT NULL DEFAULT 0;
UPDATE runs SET pass = id;

-- 1 if the run was told to stop before the pass was over.
ALTER TABLE runs ADD COLUMN stopped BIGINT NOT NULL DEFAULT 0;

CREATE INDEX leases_by_holder ON leases (held_by) WHERE held_by IS NOT NULL;
