-- The ranges in which verification found a build wrong. They are read from the warehouse until the next refresh.
CREATE TABLE suspect_range (
    cube_id bigint NOT NULL REFERENCES build ON DELETE CASCADE,
    low bigint NOT NULL,
    high bigint NOT NULL,
    has_nulls boolean NOT NULL
);
CREATE INDEX ON suspect_range (cube_id);
