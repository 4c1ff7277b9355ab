-- Aggregate queries and the routes that they took. Cubes and dimensions are named, so that the log outlasts an ALTER CUBE.

CREATE TABLE query (
    id bigint PRIMARY KEY,
    at timestamptz NOT NULL,
    role_name text NOT NULL,
    -- The same for statements that differ only in their constants.
    shape bigint NOT NULL,
    statement text NOT NULL,
    cube_name text,
    -- NULL when a cube answered.
    miss text,
    reason text,
    hint text,
    fix text,
    -- Under load one row stands for several like queries, and the figures are their totals.
    queries bigint NOT NULL CHECK (queries > 0),
    milliseconds double precision NOT NULL,
    CHECK ((miss IS NULL) = (reason IS NULL))
);
CREATE INDEX ON query (at);

-- An answer from the result cache has none.
CREATE TABLE query_scan (
    query_id bigint REFERENCES query ON DELETE CASCADE,
    position smallint,
    cube_name text NOT NULL,
    -- Its dimensions, in sort order.
    cuboid text[] NOT NULL,
    rows_read bigint NOT NULL,
    dimensions text[] NOT NULL,
    -- For each filtered dimension, how many of its values passed, in how many runs of neighbours.
    filtered text[] NOT NULL,
    filtered_values integer[] NOT NULL,
    filtered_ranges integer[] NOT NULL,
    PRIMARY KEY (query_id, position)
);
