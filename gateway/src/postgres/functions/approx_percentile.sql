-- How often each value occurs once it is rounded to seven significant bits. The values are kept in ascending order.
CREATE TYPE public.cubegate_approx_percentile_state AS (fraction float8, "values" float8[], counts int8[]);
CREATE FUNCTION public.cubegate_approx_percentile_step(
    state public.cubegate_approx_percentile_state, value float8, fraction float8
) RETURNS public.cubegate_approx_percentile_state
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    rounded float8 := {rounded};
    place int := width_bucket(rounded, state."values");
BEGIN
    IF NOT fraction BETWEEN 0 AND 1 THEN
        RAISE numeric_value_out_of_range USING MESSAGE = format('percentile value %s is not between 0 and 1', fraction);
    END IF;
    state.fraction := fraction;
    IF state."values"[place] = rounded THEN
        state.counts[place] := state.counts[place] + 1;
    ELSE
        state."values" := state."values"[:place] || rounded || state."values"[place + 1:];
        state.counts := state.counts[:place] || 1::int8 || state.counts[place + 1:];
    END IF;
    RETURN state;
END
$$;
CREATE FUNCTION public.cubegate_approx_percentile_final(state public.cubegate_approx_percentile_state) RETURNS float8
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
    SELECT min(value) FROM (
        SELECT value, sum(count) OVER (ORDER BY value), sum(count) OVER ()
        FROM unnest(state."values", state.counts) AS buckets (value, count)
    ) AS buckets (value, seen, total)
    WHERE seen::float8 >= state.fraction * total::float8
$$;
CREATE AGGREGATE public.approx_percentile(value float8, fraction float8) (
    STYPE = public.cubegate_approx_percentile_state, SSPACE = 4096, INITCOND = '(,{},{})', PARALLEL = SAFE,
    SFUNC = public.cubegate_approx_percentile_step, FINALFUNC = public.cubegate_approx_percentile_final
);
