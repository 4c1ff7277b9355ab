DO $$ BEGIN IF to_regnamespace('cubegate_tracking') IS NULL THEN CREATE SCHEMA cubegate_tracking; END IF; END $$;
-- A crash or a promotion empties this table along with the logs, which is how the gateway learns of it.
CREATE UNLOGGED TABLE IF NOT EXISTS cubegate_tracking.cube_epoch (
    cube bigint PRIMARY KEY,
    epoch bigint NOT NULL,
    origin text NOT NULL,
    builds bigint NOT NULL DEFAULT 0,
    -- The names of the logs that the cube reads, and the snapshot whose entries it no longer needs.
    logs text[] NOT NULL,
    pruned pg_snapshot NOT NULL
) WITH (vacuum_truncate = false);
