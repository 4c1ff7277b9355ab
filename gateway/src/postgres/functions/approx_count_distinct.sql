-- A HyperLogLog sketch. The state is up to 512 hashes, and after that 16,384 registers of one byte.
CREATE FUNCTION public.cubegate_approx_count_distinct_step(state bytea, value anyelement) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    hash int8 := {hash};
    hashes int8[] := ARRAY[hash];
    bits int8;
    rank int;
BEGIN
    IF length(state) < 16384 THEN
        IF position(int8send(hash) IN state) > 0 THEN
            RETURN state;
        ELSIF length(state) < 4096 THEN
            RETURN state || int8send(hash);
        END IF;
        hashes := hashes || ARRAY(
            SELECT ('x' || encode(substr(state, start, 8), 'hex'))::bit(64)::int8 FROM generate_series(1, 4096, 8) start);
        state := decode(repeat('00', 16384), 'hex');
    END IF;
    FOREACH hash IN ARRAY hashes LOOP
        bits := (hash >> 14) | (1::int8 << 38);
        rank := bit_count((bits # (bits - 1))::bit(64));
        IF rank > get_byte(state, (hash & 16383)::int) THEN
            state := set_byte(state, (hash & 16383)::int, rank);
        END IF;
    END LOOP;
    RETURN state;
END
$$;
CREATE FUNCTION public.cubegate_approx_count_distinct_final(state bytea) RETURNS int8
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    size CONSTANT float8 := 16384;
    weights float8;
    power float8;
    factor float8 := 1;
    sigma float8;
    before float8 := -1;
BEGIN
    IF length(state) < size THEN
        RETURN length(state) / 8;
    END IF;
    SELECT count(*) FILTER (WHERE rank = 0) / size, sum(1::float8 / (1::int8 << rank)) FILTER (WHERE rank > 0)
    INTO power, weights FROM (SELECT get_byte(state, generate_series(0, 16383))) AS registers (rank);
    sigma := power;
    WHILE sigma <> before LOOP
        before := sigma;
        power := power * power;
        sigma := sigma + power * factor;
        factor := factor * 2;
    END LOOP;
    RETURN round(size * size / (2 * ln(2::float8)) / (size * sigma + weights));
END
$$;
CREATE AGGREGATE public.approx_count_distinct(anyelement) (
    STYPE = bytea, SSPACE = 4096, INITCOND = '', PARALLEL = SAFE,
    SFUNC = public.cubegate_approx_count_distinct_step, FINALFUNC = public.cubegate_approx_count_distinct_final
);
