-- The state lists the pairs of an id and its key's position, as the text of an array. PostgreSQL copies a state for each
-- row, so a long list would take quadratic time. Instead, a full list is parked as the parameter of a cursor, with the
-- name of the cursor before it. The cursors last as long as the transaction, because PostgreSQL may finish a state twice.
CREATE TYPE public.cubegate_intersect_count_state AS (wanted int, parked refcursor, pairs text);
CREATE FUNCTION public.cubegate_intersect_count_step(
    state public.cubegate_intersect_count_state, id anyelement, key anycompatible, keys anycompatiblearray
) RETURNS public.cubegate_intersect_count_state
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    place int := array_position(keys, key);
    parking refcursor;
BEGIN
    IF place IS NULL THEN
        RETURN state;
    ELSIF state.wanted IS NULL THEN
        state.wanted := (SELECT count(DISTINCT array_position(keys, wanted)) FROM unnest(keys) AS wanted);
    ELSIF octet_length(state.pairs) > 16000 THEN
        OPEN parking SCROLL FOR SELECT state.parked, state.pairs;
        state := ROW(state.wanted, parking, NULL::text);
    END IF;
    state.pairs := concat_ws(',', state.pairs, ARRAY[format('%s', id), place::text]);
    RETURN state;
END
$$;
CREATE FUNCTION public.cubegate_intersect_count_final(
    state public.cubegate_intersect_count_state, id anyelement, key anycompatible, keys anycompatiblearray
) RETURNS int8
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lists text[] := ARRAY[state.pairs];
    parked refcursor := state.parked;
    earlier refcursor;
    pairs text;
    result int8;
BEGIN
    IF state.wanted IS NULL THEN
        RETURN 0;
    END IF;
    WHILE parked IS NOT NULL LOOP
        FETCH FIRST FROM parked INTO earlier, pairs;
        lists := array_append(lists, pairs);
        parked := earlier;
    END LOOP;
    EXECUTE format($query$
        SELECT count(*) FROM (
            SELECT FROM (SELECT ('{' || unnest($1) || '}')::text[] OFFSET 0) AS lists (pairs),
                ROWS FROM (unnest(pairs[:][1:1]), unnest(pairs[:][2:2])) AS pair (id, place)
            GROUP BY id::%s HAVING count(DISTINCT place::int) = $2
        ) AS ids$query$, format_type(pg_typeof(id), -1))
    INTO result USING lists, state.wanted;
    RETURN result;
END
$$;
CREATE AGGREGATE public.intersect_count(id anyelement, key anycompatible, keys anycompatiblearray) (
    STYPE = public.cubegate_intersect_count_state, SSPACE = 8192, INITCOND = '(,,)',
    SFUNC = public.cubegate_intersect_count_step,
    FINALFUNC = public.cubegate_intersect_count_final, FINALFUNC_EXTRA
);
-- ARRAY['2024-01-01'] is an array of text, which is how Kylin's users list days.
DO $do$
BEGIN
    EXECUTE string_agg(format($$
        CREATE FUNCTION public.cubegate_intersect_count_step(
            state public.cubegate_intersect_count_state, id anyelement, key %1$s, keys text[]
        ) RETURNS public.cubegate_intersect_count_state LANGUAGE plpgsql STABLE STRICT
        AS 'BEGIN RETURN public.cubegate_intersect_count_step(state, id, key, keys::pg_catalog.%1$s[]); END';
        CREATE FUNCTION public.cubegate_intersect_count_final(
            state public.cubegate_intersect_count_state, id anyelement, key %1$s, keys text[]
        ) RETURNS int8 LANGUAGE plpgsql STABLE
        AS 'BEGIN RETURN public.cubegate_intersect_count_final(state, id, key, keys::pg_catalog.%1$s[]); END';
        CREATE AGGREGATE public.intersect_count(id anyelement, key %1$s, keys text[]) (
            STYPE = public.cubegate_intersect_count_state, SSPACE = 8192, INITCOND = '(,,)',
            SFUNC = public.cubegate_intersect_count_step,
            FINALFUNC = public.cubegate_intersect_count_final, FINALFUNC_EXTRA
        )$$, key), ';')
    FROM unnest(ARRAY['date', 'timestamp', 'timestamptz']) AS key;
END
$do$;
