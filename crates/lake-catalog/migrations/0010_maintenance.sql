-- The server that maintains the dataset between sweeps, and until when by the database's clock.
ALTER TABLE leases ADD COLUMN maintained_by BIGINT;
ALTER TABLE leases ADD COLUMN maintained_until BIGINT NOT NULL DEFAULT 0;
