-- Cubes: their resolved definitions, what was last built, and the jobs that build it.
-- Positions count from 0, as the ids of the engine's model do.

-- One row. Its id tells this metastore's triggers and files from those of another.
CREATE TABLE instance (
    is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
    id integer NOT NULL CHECK (id > 0),
    -- Counts the changes to cubes.
    revision bigint NOT NULL DEFAULT 0
);
INSERT INTO instance (id) VALUES (1 + floor(random() * 2147483646));

-- A running gateway. Its row lasts while `backend` holds an advisory lock, and no id is used twice.
CREATE TABLE gateway (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    role text NOT NULL CHECK (role IN ('all', 'query', 'build')),
    address text NOT NULL,
    store text NOT NULL,
    backend integer NOT NULL,
    -- It has taken in every change up to this one, and still reads these files that the builds of then do not have.
    revision bigint NOT NULL DEFAULT -1,
    files text[] NOT NULL DEFAULT '{}',
    -- Of cancel requests that reached another gateway.
    cancel_keys bytea[] NOT NULL DEFAULT '{}'
);

CREATE TABLE cube (
    id bigint PRIMARY KEY,
    name text NOT NULL,
    -- Set while ALTER CUBE builds this cube to take the place of that one.
    replaces bigint UNIQUE REFERENCES cube ON DELETE SET NULL,
    -- The instance's, when it last changed.
    revision bigint NOT NULL DEFAULT 0,
    -- The one gateway that may publish.
    builder bigint REFERENCES gateway ON DELETE SET NULL,
    is_enabled boolean NOT NULL,
    -- 'exact', 'manual' or an interval as its owner wrote it.
    freshness text NOT NULL,
    freshness_micros bigint CHECK (freshness_micros > 0),
    retention text,
    -- In the partition column's own unit: ones, days or microseconds.
    retention_span bigint CHECK (retention_span > 0),
    -- NULL when it learns cuboids only on request.
    optimize text,
    optimize_micros bigint CHECK (optimize_micros > 0),
    max_cuboids integer NOT NULL CHECK (max_cuboids >= 0),
    view_schema text,
    view_name text,
    -- Of the view as it was made.
    view_digest text,
    engine text NOT NULL DEFAULT 'auto' CHECK (engine IN ('auto', 'native', 'warehouse', 'spark')),
    created_by text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    CHECK ((freshness IN ('exact', 'manual')) = (freshness_micros IS NULL)),
    CHECK ((retention IS NULL) = (retention_span IS NULL)),
    CHECK ((optimize IS NULL) = (optimize_micros IS NULL)),
    CHECK ((view_schema IS NULL) = (view_name IS NULL))
);
CREATE UNIQUE INDEX cube_name_key ON cube (name) WHERE replaces IS NULL;

-- The definition as the warehouse's catalog last resolved it. It is replaced whole, and the build goes with it.
CREATE TABLE model (
    cube_id bigint PRIMARY KEY REFERENCES cube ON DELETE CASCADE,
    partition_column text,
    partition_type bigint,
    search_path text[] NOT NULL,
    -- Its last expression is its WHERE.
    has_filter boolean NOT NULL,
    CHECK ((partition_column IS NULL) = (partition_type IS NULL))
);

-- The fact table at position 0, then the lookups.
CREATE TABLE model_table (
    cube_id bigint REFERENCES model ON DELETE CASCADE,
    position smallint CHECK (position >= 0),
    schema_name text NOT NULL,
    table_name text NOT NULL,
    alias text NOT NULL,
    table_oid bigint NOT NULL,
    PRIMARY KEY (cube_id, position),
    UNIQUE (cube_id, alias)
);

CREATE TABLE join_key (
    cube_id bigint,
    lookup smallint,
    position smallint,
    column_name text NOT NULL,
    parent smallint NOT NULL CHECK (parent < lookup),
    parent_column text NOT NULL,
    PRIMARY KEY (cube_id, lookup, position),
    FOREIGN KEY (cube_id, lookup) REFERENCES model_table ON DELETE CASCADE,
    FOREIGN KEY (cube_id, parent) REFERENCES model_table ON DELETE CASCADE
);

CREATE TABLE expression (
    cube_id bigint REFERENCES model ON DELETE CASCADE,
    position smallint,
    sql text NOT NULL,
    -- NULL for a type that the engine cannot read. One that is not built in is an enum.
    type_oid bigint,
    is_hashable boolean NOT NULL,
    type_sql text NOT NULL,
    collation_sql text,
    is_deterministic boolean,
    is_bytewise boolean,
    PRIMARY KEY (cube_id, position),
    CHECK (num_nulls(collation_sql, is_deterministic, is_bytewise) IN (0, 3))
);

CREATE TABLE expression_column (
    cube_id bigint,
    expression smallint,
    position smallint,
    model_table smallint NOT NULL,
    column_name text NOT NULL,
    PRIMARY KEY (cube_id, expression, position),
    FOREIGN KEY (cube_id, expression) REFERENCES expression ON DELETE CASCADE,
    FOREIGN KEY (cube_id, model_table) REFERENCES model_table ON DELETE CASCADE
);

-- An expression, or the flag that says whether a fact row found a row in a lookup.
CREATE TABLE dimension (
    cube_id bigint REFERENCES model ON DELETE CASCADE,
    position smallint,
    name text NOT NULL,
    expression smallint,
    matched_lookup smallint,
    PRIMARY KEY (cube_id, position),
    UNIQUE (cube_id, name),
    FOREIGN KEY (cube_id, expression) REFERENCES expression ON DELETE CASCADE,
    FOREIGN KEY (cube_id, matched_lookup) REFERENCES model_table ON DELETE CASCADE,
    CHECK (num_nulls(expression, matched_lookup) = 1)
);

CREATE TABLE measure (
    cube_id bigint REFERENCES model ON DELETE CASCADE,
    position smallint,
    function text NOT NULL CHECK (function IN ('count', 'sum', 'min', 'max', 'count distinct', 'variance',
        'approx_count_distinct', 'approx_percentile', 'intersect_count', 'sum_last', 'top_n')),
    expression smallint CHECK (expression IS NOT NULL OR function = 'count'),
    -- The time of sum_last, or the key of top_n or intersect_count.
    key_expression smallint CHECK (key_expression IS NOT NULL OR function NOT IN ('sum_last', 'top_n')),
    -- The parts of an expression that is a row.
    field_expressions smallint[] NOT NULL,
    capacity integer CHECK (capacity > 0),
    CHECK ((capacity IS NOT NULL) = (function = 'top_n')),
    PRIMARY KEY (cube_id, position),
    FOREIGN KEY (cube_id, key_expression) REFERENCES expression ON DELETE CASCADE,
    FOREIGN KEY (cube_id, expression) REFERENCES expression ON DELETE CASCADE
);

CREATE TABLE declared_order (
    cube_id bigint REFERENCES model ON DELETE CASCADE,
    position smallint,
    kind text NOT NULL CHECK (kind IN ('cuboid', 'detail index', 'shard')),
    sort_order smallint[] NOT NULL,
    PRIMARY KEY (cube_id, position)
);

CREATE TABLE aggregation_group (
    cube_id bigint REFERENCES model ON DELETE CASCADE,
    position smallint,
    dimensions smallint[] NOT NULL,
    mandatory smallint[] NOT NULL,
    max_dimensions integer,
    PRIMARY KEY (cube_id, position)
);

CREATE TABLE aggregation_rule (
    cube_id bigint,
    aggregation_group smallint,
    position smallint,
    kind text NOT NULL CHECK (kind IN ('hierarchy', 'joint')),
    dimensions smallint[] NOT NULL,
    PRIMARY KEY (cube_id, aggregation_group, position),
    FOREIGN KEY (cube_id, aggregation_group) REFERENCES aggregation_group ON DELETE CASCADE
);

-- The user-defined functions that the definition calls.
CREATE TABLE routine (
    cube_id bigint REFERENCES model ON DELETE CASCADE,
    signature text,
    name text NOT NULL,
    PRIMARY KEY (cube_id, signature)
);

-- What was last published, and the state of the warehouse that it is exact for.
CREATE TABLE build (
    cube_id bigint PRIMARY KEY REFERENCES model ON DELETE CASCADE,
    snapshot text NOT NULL,
    snapshot_at timestamptz NOT NULL,
    shape bytea NOT NULL,
    -- Both NULL when changes are not tracked.
    epoch bigint,
    epoch_builds bigint,
    expired_rows bigint NOT NULL CHECK (expired_rows >= 0),
    -- The identity of the place where its files were written.
    store text NOT NULL,
    -- The last revision of the cube that did not have it.
    follows bigint NOT NULL,
    CHECK ((epoch IS NULL) = (epoch_builds IS NULL))
);

-- Each table, partition, child and parent that the build depends on.
-- Here and below, a range of the partition column includes both ends, and is empty when low > high.
CREATE TABLE build_relation (
    cube_id bigint REFERENCES build ON DELETE CASCADE,
    model_table smallint,
    relation_oid bigint,
    stamp text NOT NULL,
    low bigint NOT NULL,
    high bigint NOT NULL,
    has_nulls boolean NOT NULL,
    PRIMARY KEY (cube_id, model_table, relation_oid),
    FOREIGN KEY (cube_id, model_table) REFERENCES model_table ON DELETE CASCADE
);

CREATE TABLE cuboid (
    cube_id bigint REFERENCES build ON DELETE CASCADE,
    position smallint,
    sort_order smallint[] NOT NULL,
    origin text NOT NULL CHECK (origin IN ('base', 'declared', 'default', 'learned')),
    PRIMARY KEY (cube_id, position)
);

CREATE TABLE segment (
    id bigint PRIMARY KEY,
    cube_id bigint NOT NULL REFERENCES build ON DELETE CASCADE,
    low bigint NOT NULL,
    high bigint NOT NULL,
    has_nulls boolean NOT NULL,
    fact_rows bigint NOT NULL CHECK (fact_rows >= 0),
    lookups_with_orphans smallint[] NOT NULL
);
CREATE INDEX ON segment (cube_id);

CREATE TABLE cuboid_file (
    segment_id bigint REFERENCES segment ON DELETE CASCADE,
    position integer,
    cuboid smallint NOT NULL,
    cuboid_rows bigint NOT NULL CHECK (cuboid_rows >= 0),
    name text NOT NULL,
    bytes bigint NOT NULL CHECK (bytes >= 0),
    checksum bigint NOT NULL,
    PRIMARY KEY (segment_id, position)
);

CREATE TABLE dictionary_file (
    cube_id bigint REFERENCES build ON DELETE CASCADE,
    position integer,
    dimension smallint,
    measure smallint,
    name text NOT NULL,
    bytes bigint NOT NULL CHECK (bytes >= 0),
    checksum bigint NOT NULL,
    PRIMARY KEY (cube_id, position),
    FOREIGN KEY (cube_id, dimension) REFERENCES dimension ON DELETE CASCADE,
    FOREIGN KEY (cube_id, measure) REFERENCES measure ON DELETE CASCADE,
    CHECK (num_nulls(dimension, measure) = 1)
);

CREATE TABLE job (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    cube_id bigint NOT NULL REFERENCES cube ON DELETE CASCADE,
    task text NOT NULL
        CHECK (task IN ('build', 'refresh', 'full refresh', 'range refresh', 'merge', 'compact', 'expire',
            'reshape', 'optimize', 'tune')),
    low bigint,
    high bigint,
    -- NULL when the gateway started it.
    requested_by text,
    -- Who runs it. An unfinished job without one is taken up by any gateway that builds.
    gateway bigint REFERENCES gateway ON DELETE SET NULL,
    -- A client of another gateway waits for it, so it is tried once.
    is_awaited boolean NOT NULL,
    -- What has been asked of its gateway: to stop it, or to try again at once.
    is_canceled boolean NOT NULL DEFAULT false,
    is_urged boolean NOT NULL DEFAULT false,
    state text NOT NULL DEFAULT 'waiting' CHECK (state IN ('waiting', 'running', 'done', 'failed', 'canceled')),
    stage text,
    waiting_for text,
    rows_read bigint NOT NULL DEFAULT 0,
    rows_expected bigint,
    attempts integer NOT NULL DEFAULT 0,
    error text,
    error_code text,
    error_hint text,
    created_at timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz,
    CHECK ((low IS NULL) = (high IS NULL)),
    CHECK ((state IN ('waiting', 'running')) = (finished_at IS NULL))
);
CREATE INDEX ON job (cube_id, id);
