-- All 336,776 flights that left New York in 2013 (the nycflights13 data set by
-- Hadley Wickham, from the US Bureau of Transportation Statistics; CC0).
-- Real data: measures hold NULLs, and some flights name a plane or an airport
-- that its table lacks, so INNER and LEFT joins give different answers.
--
--   scripts/install flights && cd target/flights && psql -f ../../workloads/flights/load.sql

CREATE TABLE airlines (carrier char(2) PRIMARY KEY, name text NOT NULL);

CREATE TABLE airports (
    faa varchar(3) PRIMARY KEY, name text NOT NULL, lat float8, lon float8,
    alt int, tz smallint, dst char(1), tzone text
);

CREATE TABLE planes (
    tailnum text PRIMARY KEY, year smallint, type text, manufacturer text, model text,
    engines smallint, seats int, speed int, engine text
);

CREATE TABLE flights (
    year smallint NOT NULL, month smallint NOT NULL, day smallint NOT NULL,
    dep_time int, sched_dep_time int, dep_delay int,
    arr_time int, sched_arr_time int, arr_delay int,
    carrier char(2) NOT NULL, flight int, tailnum text,
    origin varchar(3) NOT NULL, dest varchar(3) NOT NULL,
    air_time float8, distance numeric(7, 1), hour smallint, minute smallint,
    time_hour timestamptz NOT NULL,
    flight_date date GENERATED ALWAYS AS (make_date(year, month, day)) STORED
);

\copy airlines FROM 'airlines.csv' (FORMAT csv, HEADER, NULL 'NA')
\copy airports FROM 'airports.csv' (FORMAT csv, HEADER, NULL 'NA')
\copy planes FROM 'planes.csv' (FORMAT csv, HEADER, NULL 'NA')
\copy flights FROM 'flights.csv' (FORMAT csv, HEADER, NULL 'NA')

CREATE INDEX ON flights (flight_date);
VACUUM ANALYZE airlines, airports, planes, flights;
