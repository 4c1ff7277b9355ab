-- The latest time so far, as a number, and the sum at that time: exact, or else of floats.
CREATE TYPE public.cubegate_sum_last_state AS (latest numeric, exact numeric, inexact float8);
CREATE FUNCTION public.cubegate_sum_last_step(state public.cubegate_sum_last_state, value anycompatible, at anyelement)
RETURNS public.cubegate_sum_last_state
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    moment numeric;
BEGIN
    IF pg_typeof(COALESCE(at, NULL)) IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) THEN
        moment := at;
    ELSE
        moment := extract(epoch FROM at);
    END IF;
    IF moment IS NULL OR moment < state.latest THEN
        RETURN state;
    ELSIF moment IS DISTINCT FROM state.latest THEN
        state := ROW(moment, NULL::numeric, NULL::float8);
    END IF;
    IF pg_typeof(value) = 'float8'::regtype THEN
        state.inexact := COALESCE(state.inexact + value, state.inexact, value);
    ELSE
        state.exact := COALESCE(state.exact + value, state.exact, value);
    END IF;
    RETURN state;
END
$$;
-- The result has the type that sum gives, but that a real is added up as a double precision.
DO $do$
DECLARE
    argument text;
    result text;
BEGIN
    FOR argument, result IN
        VALUES ('int2', 'int8'), ('int4', 'int8'), ('int8', 'numeric'), ('numeric', 'numeric'), ('float8', 'float8')
    LOOP
        EXECUTE format($$
            CREATE FUNCTION public.cubegate_sum_last_final(state public.cubegate_sum_last_state, %1$s, anyelement)
            RETURNS %2$s LANGUAGE sql IMMUTABLE PARALLEL SAFE AS 'SELECT state.%3$s::pg_catalog.%2$s';
            CREATE AGGREGATE public.sum_last(value %1$s, at anyelement) (
                STYPE = public.cubegate_sum_last_state, INITCOND = '(,,)', PARALLEL = SAFE,
                SFUNC = public.cubegate_sum_last_step, FINALFUNC = public.cubegate_sum_last_final, FINALFUNC_EXTRA
            )$$, argument, result, CASE result WHEN 'float8' THEN 'inexact' ELSE 'exact' END);
    END LOOP;
END
$do$;
