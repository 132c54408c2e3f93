-- A table is known by the id that lake writes into it, in place of a sample of its files' names.
ALTER TABLE sweep_states DROP COLUMN lineage;

-- The id that the table at the dataset's path had at its last sweep.
ALTER TABLE datasets ADD COLUMN table_id TEXT;
-- If set, the path is ignored only while its table has this id.
ALTER TABLE ignored_tables ADD COLUMN table_id TEXT;

-- Every id that a dataset's table has had. One with no dataset is of a table that was unregistered.
CREATE TABLE table_ids (
    id          TEXT PRIMARY KEY,
    environment TEXT,
    name        TEXT,
    FOREIGN KEY (environment, name) REFERENCES datasets (environment, name) ON DELETE CASCADE
);
CREATE INDEX table_ids_by_dataset ON table_ids (environment, name);

-- The datasets whose tables were dropped from a followed directory, with the JSON of their settings.
CREATE TABLE retired_datasets (
    uri         TEXT NOT NULL,
    table_id    TEXT NOT NULL,
    environment TEXT NOT NULL REFERENCES environments (name) ON DELETE CASCADE,
    name        TEXT NOT NULL,
    retired_at  BIGINT NOT NULL,
    settings    TEXT NOT NULL,
    PRIMARY KEY (uri, table_id)
);
CREATE INDEX retired_datasets_by_id ON retired_datasets (table_id);
