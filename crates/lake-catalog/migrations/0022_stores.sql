-- Prefixes that are reached with options of their own. No secret is kept, only the names of the variables that hold them.
CREATE TABLE stores (
    name             TEXT PRIMARY KEY,
    prefix           TEXT NOT NULL,
    options          TEXT NOT NULL,
    options_from_env TEXT NOT NULL,
    profile          TEXT
);
