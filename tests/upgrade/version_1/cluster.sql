--
-- PostgreSQL database cluster dump
--


SET default_transaction_read_only = off;

SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;

--
-- Roles
--


-- For binary upgrade, must preserve pg_authid.oid
SELECT pg_catalog.binary_upgrade_set_next_pg_authid_oid('16411'::pg_catalog.oid);

CREATE ROLE analyst;
ALTER ROLE analyst WITH NOSUPERUSER INHERIT NOCREATEROLE NOCREATEDB LOGIN NOREPLICATION NOBYPASSRLS;

-- For binary upgrade, must preserve pg_authid.oid
SELECT pg_catalog.binary_upgrade_set_next_pg_authid_oid('16413'::pg_catalog.oid);

CREATE ROLE cubegate_admin;
ALTER ROLE cubegate_admin WITH NOSUPERUSER INHERIT NOCREATEROLE NOCREATEDB NOLOGIN NOREPLICATION NOBYPASSRLS;

-- For binary upgrade, must preserve pg_authid.oid
SELECT pg_catalog.binary_upgrade_set_next_pg_authid_oid('16384'::pg_catalog.oid);

CREATE ROLE managed_service;
ALTER ROLE managed_service WITH NOSUPERUSER INHERIT CREATEROLE NOCREATEDB LOGIN NOREPLICATION BYPASSRLS;

-- For binary upgrade, must preserve pg_authid.oid
SELECT pg_catalog.binary_upgrade_set_next_pg_authid_oid('10'::pg_catalog.oid);

ALTER ROLE postgres WITH SUPERUSER INHERIT CREATEROLE CREATEDB LOGIN REPLICATION BYPASSRLS;

--
-- User Configurations
--


--
-- Role memberships
--

GRANT postgres TO managed_service GRANTED BY postgres;







--
-- Databases
--

--
-- Database "template1" dump
--

\connect template1

--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- PostgreSQL database dump complete
--


--
-- Database "postgres" dump
--

\connect postgres

--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- PostgreSQL database dump complete
--


--
-- Database "upgraded" dump
--

--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: upgraded; Type: DATABASE; Schema: -; Owner: postgres
--

CREATE DATABASE upgraded WITH TEMPLATE = template0 OID = 16385 ENCODING = 'UTF8' LOCALE_PROVIDER = libc LOCALE = 'C';


ALTER DATABASE upgraded OWNER TO postgres;

\connect upgraded

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: upgraded; Type: DATABASE PROPERTIES; Schema: -; Owner: postgres
--


\connect upgraded

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: pg_largeobject; Type: pg_largeobject; Schema: -; Owner: -
--


-- For binary upgrade, preserve pg_largeobject and index relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('2683'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('2613'::pg_catalog.oid);
TRUNCATE pg_catalog.pg_largeobject;


--
-- Name: cubegate; Type: SCHEMA; Schema: -; Owner: managed_service
--

CREATE SCHEMA cubegate;


ALTER SCHEMA cubegate OWNER TO managed_service;

--
-- Name: cubegate_tracking; Type: SCHEMA; Schema: -; Owner: managed_service
--

CREATE SCHEMA cubegate_tracking;


ALTER SCHEMA cubegate_tracking OWNER TO managed_service;

--
-- Name: cubegate_approx_percentile_state; Type: TYPE; Schema: public; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16880'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16879'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16878'::pg_catalog.oid);

CREATE TYPE public.cubegate_approx_percentile_state AS (
	fraction double precision,
	"values" double precision[],
	counts bigint[]
);


ALTER TYPE public.cubegate_approx_percentile_state OWNER TO managed_service;

--
-- Name: cubegate_intersect_count_state; Type: TYPE; Schema: public; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16886'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16885'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16884'::pg_catalog.oid);

CREATE TYPE public.cubegate_intersect_count_state AS (
	wanted integer,
	parked refcursor,
	pairs text
);


ALTER TYPE public.cubegate_intersect_count_state OWNER TO managed_service;

--
-- Name: cubegate_sum_last_state; Type: TYPE; Schema: public; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16901'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16900'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16899'::pg_catalog.oid);

CREATE TYPE public.cubegate_sum_last_state AS (
	latest numeric,
	exact numeric,
	inexact double precision
);


ALTER TYPE public.cubegate_sum_last_state OWNER TO managed_service;

--
-- Name: cubegate_04a8f472e53f7221_0_any(); Type: FUNCTION; Schema: cubegate_tracking; Owner: managed_service
--

CREATE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_any() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    change "char";
    ranges bytea;
    has_nulls boolean;
    callers text;
BEGIN
    SET LOCAL cubegate.cubegate_04a8f472e53f7221_0_seen = 'off';
    BEGIN
        change := 'a';
    EXCEPTION WHEN OTHERS THEN
        change := 'a';
    END;
    IF change IS NOT NULL AND to_regclass('cubegate_tracking.change_log') IS NOT NULL THEN
        INSERT INTO cubegate_tracking.change_log VALUES (335786946548691489, pg_current_xact_id(), 0, change, ranges, has_nulls);
    END IF;
    RETURN NULL;
END
$$;


ALTER FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_any() OWNER TO managed_service;

--
-- Name: cubegate_04a8f472e53f7221_0_delete(); Type: FUNCTION; Schema: cubegate_tracking; Owner: managed_service
--

CREATE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_delete() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    change "char";
    ranges bytea;
    has_nulls boolean;
    callers text;
BEGIN
    SET LOCAL cubegate.cubegate_04a8f472e53f7221_0_seen = 'off';
    BEGIN
        SELECT 'r', pg_catalog.date_send(min(t."day")) || pg_catalog.date_send(max(t."day")), bool_or(t."day" IS NULL) INTO change, ranges, has_nulls
        FROM old_rows t HAVING count(*) > 0;
    EXCEPTION WHEN OTHERS THEN
        change := 'a';
    END;
    IF change IS NOT NULL AND to_regclass('cubegate_tracking.change_log') IS NOT NULL THEN
        INSERT INTO cubegate_tracking.change_log VALUES (335786946548691489, pg_current_xact_id(), 0, change, ranges, has_nulls);
    END IF;
    RETURN NULL;
END
$$;


ALTER FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_delete() OWNER TO managed_service;

--
-- Name: cubegate_04a8f472e53f7221_0_heir(); Type: FUNCTION; Schema: cubegate_tracking; Owner: managed_service
--

CREATE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_heir() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    change "char";
    ranges bytea;
    has_nulls boolean;
    callers text;
BEGIN
    BEGIN
        IF current_setting('cubegate.cubegate_04a8f472e53f7221_0_logged', true) IS DISTINCT FROM 'a' THEN change := 'a'; SET LOCAL cubegate.cubegate_04a8f472e53f7221_0_logged = 'a'; END IF;
    EXCEPTION WHEN OTHERS THEN
        change := 'a';
    END;
    IF change IS NOT NULL AND to_regclass('cubegate_tracking.change_log') IS NOT NULL THEN
        INSERT INTO cubegate_tracking.change_log VALUES (335786946548691489, pg_current_xact_id(), 0, change, ranges, has_nulls);
    END IF;
    RETURN NULL;
END
$$;


ALTER FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_heir() OWNER TO managed_service;

--
-- Name: cubegate_04a8f472e53f7221_0_insert(); Type: FUNCTION; Schema: cubegate_tracking; Owner: managed_service
--

CREATE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_insert() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    change "char";
    ranges bytea;
    has_nulls boolean;
    callers text;
BEGIN
    BEGIN
        SELECT 'r', pg_catalog.date_send(min(t."day")) || pg_catalog.date_send(max(t."day")), bool_or(t."day" IS NULL) INTO change, ranges, has_nulls
        FROM new_rows t HAVING count(*) > 0;
    EXCEPTION WHEN OTHERS THEN
        change := 'a';
    END;
    IF change IS NOT NULL AND to_regclass('cubegate_tracking.change_log') IS NOT NULL THEN
        INSERT INTO cubegate_tracking.change_log VALUES (335786946548691489, pg_current_xact_id(), 0, change, ranges, has_nulls);
    END IF;
    RETURN NULL;
END
$$;


ALTER FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_insert() OWNER TO managed_service;

--
-- Name: cubegate_04a8f472e53f7221_0_move(); Type: FUNCTION; Schema: cubegate_tracking; Owner: managed_service
--

CREATE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_move() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    change "char";
    ranges bytea;
    has_nulls boolean;
    callers text;
BEGIN
    BEGIN
        GET DIAGNOSTICS callers = PG_CONTEXT;
        change := CASE WHEN strpos(callers, chr(10)) = 0 AND current_query() COLLATE "C" !~* 'merge|execute'
            THEN NULL ELSE 'a' END;
    EXCEPTION WHEN OTHERS THEN
        change := 'a';
    END;
    IF change IS NOT NULL AND to_regclass('cubegate_tracking.change_log') IS NOT NULL THEN
        INSERT INTO cubegate_tracking.change_log VALUES (335786946548691489, pg_current_xact_id(), 0, change, ranges, has_nulls);
    END IF;
    RETURN NULL;
END
$$;


ALTER FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_move() OWNER TO managed_service;

--
-- Name: cubegate_04a8f472e53f7221_0_routed(); Type: FUNCTION; Schema: cubegate_tracking; Owner: managed_service
--

CREATE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_routed() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    change "char";
    ranges bytea;
    has_nulls boolean;
    callers text;
BEGIN
    BEGIN
        IF current_setting('cubegate.cubegate_04a8f472e53f7221_0_logged', true) IS DISTINCT FROM 'a' THEN change := 'a'; SET LOCAL cubegate.cubegate_04a8f472e53f7221_0_logged = 'a'; END IF;
    EXCEPTION WHEN OTHERS THEN
        change := 'a';
    END;
    IF change IS NOT NULL AND to_regclass('cubegate_tracking.change_log') IS NOT NULL THEN
        INSERT INTO cubegate_tracking.change_log VALUES (335786946548691489, pg_current_xact_id(), 0, change, ranges, has_nulls);
    END IF;
    RETURN NULL;
END
$$;


ALTER FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_routed() OWNER TO managed_service;

--
-- Name: cubegate_04a8f472e53f7221_0_shuffle(); Type: FUNCTION; Schema: cubegate_tracking; Owner: managed_service
--

CREATE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_shuffle() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    change "char";
    ranges bytea;
    has_nulls boolean;
    callers text;
BEGIN
    SET LOCAL cubegate.cubegate_04a8f472e53f7221_0_seen = 'off';
    BEGIN
        SELECT 'r', string_agg(bounds, ''), bool_or(nulls) INTO change, ranges, has_nulls
        FROM (SELECT pg_catalog.date_send(min(key)) || pg_catalog.date_send(max(key)), bool_or(key IS NULL) FROM (SELECT t."day" AS key, false AS is_new FROM old_rows t UNION ALL SELECT t."day", true FROM new_rows t) d GROUP BY is_new) sides (bounds, nulls)
        HAVING EXISTS (SELECT FROM new_rows);
    EXCEPTION WHEN OTHERS THEN
        change := 'a';
    END;
    IF change IS NOT NULL AND to_regclass('cubegate_tracking.change_log') IS NOT NULL THEN
        INSERT INTO cubegate_tracking.change_log VALUES (335786946548691489, pg_current_xact_id(), 0, change, ranges, has_nulls);
    END IF;
    RETURN NULL;
END
$$;


ALTER FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_shuffle() OWNER TO managed_service;

--
-- Name: cubegate_04a8f472e53f7221_0_start(); Type: FUNCTION; Schema: cubegate_tracking; Owner: managed_service
--

CREATE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_start() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    change "char";
    ranges bytea;
    has_nulls boolean;
    callers text;
BEGIN
    SET LOCAL cubegate.cubegate_04a8f472e53f7221_0_seen = 'on';
    BEGIN
        SELECT 'a' INTO change FROM (
            SELECT array_agg((SELECT tgrelid FROM pg_trigger WHERE oid = objid)) FROM pg_depend
            WHERE refclassid = 'pg_proc'::regclass AND refobjid = 'cubegate_tracking.cubegate_04a8f472e53f7221_0_start'::regproc AND classid = 'pg_trigger'::regclass
        ) AS family (tracked)
        WHERE EXISTS (SELECT FROM pg_inherits WHERE inhrelid = ANY (tracked) AND inhparent <> ALL (tracked));
    EXCEPTION WHEN OTHERS THEN
        change := 'a';
    END;
    IF change IS NOT NULL AND to_regclass('cubegate_tracking.change_log') IS NOT NULL THEN
        INSERT INTO cubegate_tracking.change_log VALUES (335786946548691489, pg_current_xact_id(), 0, change, ranges, has_nulls);
    END IF;
    RETURN NULL;
END
$$;


ALTER FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_start() OWNER TO managed_service;

--
-- Name: cubegate_04a8f472e53f7221_0_update(); Type: FUNCTION; Schema: cubegate_tracking; Owner: managed_service
--

CREATE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_update() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    change "char";
    ranges bytea;
    has_nulls boolean;
    callers text;
BEGIN
    SET LOCAL cubegate.cubegate_04a8f472e53f7221_0_seen = 'off';
    BEGIN
        SELECT 'r', string_agg(bounds, ''), bool_or(nulls) INTO change, ranges, has_nulls
        FROM (SELECT pg_catalog.date_send(min(key)) || pg_catalog.date_send(max(key)), bool_or(key IS NULL) FROM (
            SELECT key, sum(sign) > 0 AS is_new
            FROM (SELECT -1, t."day", record_send(ROW(t."day", t."seconds", t."store")) FROM old_rows t
                  UNION ALL SELECT 1, t."day", record_send(ROW(t."day", t."seconds", t."store")) FROM new_rows t) versions (sign, key, content)
            GROUP BY key, content HAVING sum(sign) <> 0) d GROUP BY is_new) sides (bounds, nulls)
        HAVING EXISTS (SELECT FROM new_rows);
    EXCEPTION WHEN OTHERS THEN
        change := 'a';
    END;
    IF change IS NOT NULL AND to_regclass('cubegate_tracking.change_log') IS NOT NULL THEN
        INSERT INTO cubegate_tracking.change_log VALUES (335786946548691489, pg_current_xact_id(), 0, change, ranges, has_nulls);
    END IF;
    RETURN NULL;
END
$$;


ALTER FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_update() OWNER TO managed_service;

--
-- Name: cubegate_04a8f472e53f7221_1_any(); Type: FUNCTION; Schema: cubegate_tracking; Owner: managed_service
--

CREATE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_any() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    change "char";
    ranges bytea;
    has_nulls boolean;
    callers text;
BEGIN
    SET LOCAL cubegate.cubegate_04a8f472e53f7221_1_seen = 'off';
    BEGIN
        change := 'a';
    EXCEPTION WHEN OTHERS THEN
        change := 'a';
    END;
    IF change IS NOT NULL AND to_regclass('cubegate_tracking.change_log') IS NOT NULL THEN
        INSERT INTO cubegate_tracking.change_log VALUES (335786946548691489, pg_current_xact_id(), 1, change, ranges, has_nulls);
    END IF;
    RETURN NULL;
END
$$;


ALTER FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_any() OWNER TO managed_service;

--
-- Name: cubegate_04a8f472e53f7221_1_delete(); Type: FUNCTION; Schema: cubegate_tracking; Owner: managed_service
--

CREATE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_delete() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    change "char";
    ranges bytea;
    has_nulls boolean;
    callers text;
BEGIN
    SET LOCAL cubegate.cubegate_04a8f472e53f7221_1_seen = 'off';
    BEGIN
        SELECT 'a' INTO change FROM old_rows LIMIT 1;
    EXCEPTION WHEN OTHERS THEN
        change := 'a';
    END;
    IF change IS NOT NULL AND to_regclass('cubegate_tracking.change_log') IS NOT NULL THEN
        INSERT INTO cubegate_tracking.change_log VALUES (335786946548691489, pg_current_xact_id(), 1, change, ranges, has_nulls);
    END IF;
    RETURN NULL;
END
$$;


ALTER FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_delete() OWNER TO managed_service;

--
-- Name: cubegate_04a8f472e53f7221_1_heir(); Type: FUNCTION; Schema: cubegate_tracking; Owner: managed_service
--

CREATE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_heir() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    change "char";
    ranges bytea;
    has_nulls boolean;
    callers text;
BEGIN
    BEGIN
        IF current_setting('cubegate.cubegate_04a8f472e53f7221_1_logged', true) IS DISTINCT FROM 'a' THEN change := 'a'; SET LOCAL cubegate.cubegate_04a8f472e53f7221_1_logged = 'a'; END IF;
    EXCEPTION WHEN OTHERS THEN
        change := 'a';
    END;
    IF change IS NOT NULL AND to_regclass('cubegate_tracking.change_log') IS NOT NULL THEN
        INSERT INTO cubegate_tracking.change_log VALUES (335786946548691489, pg_current_xact_id(), 1, change, ranges, has_nulls);
    END IF;
    RETURN NULL;
END
$$;


ALTER FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_heir() OWNER TO managed_service;

--
-- Name: cubegate_04a8f472e53f7221_1_insert(); Type: FUNCTION; Schema: cubegate_tracking; Owner: managed_service
--

CREATE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_insert() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    change "char";
    ranges bytea;
    has_nulls boolean;
    callers text;
BEGIN
    BEGIN
        SELECT 'i' INTO change FROM new_rows LIMIT 1;
    EXCEPTION WHEN OTHERS THEN
        change := 'a';
    END;
    IF change IS NOT NULL AND to_regclass('cubegate_tracking.change_log') IS NOT NULL THEN
        INSERT INTO cubegate_tracking.change_log VALUES (335786946548691489, pg_current_xact_id(), 1, change, ranges, has_nulls);
    END IF;
    RETURN NULL;
END
$$;


ALTER FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_insert() OWNER TO managed_service;

--
-- Name: cubegate_04a8f472e53f7221_1_move(); Type: FUNCTION; Schema: cubegate_tracking; Owner: managed_service
--

CREATE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_move() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    change "char";
    ranges bytea;
    has_nulls boolean;
    callers text;
BEGIN
    BEGIN
        GET DIAGNOSTICS callers = PG_CONTEXT;
        change := CASE WHEN strpos(callers, chr(10)) = 0 AND current_query() COLLATE "C" !~* 'merge|execute'
            THEN NULL ELSE 'a' END;
    EXCEPTION WHEN OTHERS THEN
        change := 'a';
    END;
    IF change IS NOT NULL AND to_regclass('cubegate_tracking.change_log') IS NOT NULL THEN
        INSERT INTO cubegate_tracking.change_log VALUES (335786946548691489, pg_current_xact_id(), 1, change, ranges, has_nulls);
    END IF;
    RETURN NULL;
END
$$;


ALTER FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_move() OWNER TO managed_service;

--
-- Name: cubegate_04a8f472e53f7221_1_routed(); Type: FUNCTION; Schema: cubegate_tracking; Owner: managed_service
--

CREATE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_routed() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    change "char";
    ranges bytea;
    has_nulls boolean;
    callers text;
BEGIN
    BEGIN
        IF current_setting('cubegate.cubegate_04a8f472e53f7221_1_logged', true) IS DISTINCT FROM 'a' THEN change := 'a'; SET LOCAL cubegate.cubegate_04a8f472e53f7221_1_logged = 'a'; END IF;
    EXCEPTION WHEN OTHERS THEN
        change := 'a';
    END;
    IF change IS NOT NULL AND to_regclass('cubegate_tracking.change_log') IS NOT NULL THEN
        INSERT INTO cubegate_tracking.change_log VALUES (335786946548691489, pg_current_xact_id(), 1, change, ranges, has_nulls);
    END IF;
    RETURN NULL;
END
$$;


ALTER FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_routed() OWNER TO managed_service;

--
-- Name: cubegate_04a8f472e53f7221_1_shuffle(); Type: FUNCTION; Schema: cubegate_tracking; Owner: managed_service
--

CREATE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_shuffle() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    change "char";
    ranges bytea;
    has_nulls boolean;
    callers text;
BEGIN
    SET LOCAL cubegate.cubegate_04a8f472e53f7221_1_seen = 'off';
    BEGIN
        SELECT CASE WHEN EXISTS (SELECT 0 AS key, false AS is_new FROM old_rows t UNION ALL SELECT 0, true FROM new_rows t) THEN 'a' ELSE 'r' END INTO change FROM new_rows LIMIT 1;
    EXCEPTION WHEN OTHERS THEN
        change := 'a';
    END;
    IF change IS NOT NULL AND to_regclass('cubegate_tracking.change_log') IS NOT NULL THEN
        INSERT INTO cubegate_tracking.change_log VALUES (335786946548691489, pg_current_xact_id(), 1, change, ranges, has_nulls);
    END IF;
    RETURN NULL;
END
$$;


ALTER FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_shuffle() OWNER TO managed_service;

--
-- Name: cubegate_04a8f472e53f7221_1_start(); Type: FUNCTION; Schema: cubegate_tracking; Owner: managed_service
--

CREATE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_start() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    change "char";
    ranges bytea;
    has_nulls boolean;
    callers text;
BEGIN
    SET LOCAL cubegate.cubegate_04a8f472e53f7221_1_seen = 'on';
    BEGIN
        SELECT 'a' INTO change FROM (
            SELECT array_agg((SELECT tgrelid FROM pg_trigger WHERE oid = objid)) FROM pg_depend
            WHERE refclassid = 'pg_proc'::regclass AND refobjid = 'cubegate_tracking.cubegate_04a8f472e53f7221_1_start'::regproc AND classid = 'pg_trigger'::regclass
        ) AS family (tracked)
        WHERE EXISTS (SELECT FROM pg_inherits WHERE inhrelid = ANY (tracked) AND inhparent <> ALL (tracked));
    EXCEPTION WHEN OTHERS THEN
        change := 'a';
    END;
    IF change IS NOT NULL AND to_regclass('cubegate_tracking.change_log') IS NOT NULL THEN
        INSERT INTO cubegate_tracking.change_log VALUES (335786946548691489, pg_current_xact_id(), 1, change, ranges, has_nulls);
    END IF;
    RETURN NULL;
END
$$;


ALTER FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_start() OWNER TO managed_service;

--
-- Name: cubegate_04a8f472e53f7221_1_update(); Type: FUNCTION; Schema: cubegate_tracking; Owner: managed_service
--

CREATE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_update() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    change "char";
    ranges bytea;
    has_nulls boolean;
    callers text;
BEGIN
    SET LOCAL cubegate.cubegate_04a8f472e53f7221_1_seen = 'off';
    BEGIN
        SELECT CASE WHEN EXISTS (
            SELECT key, sum(sign) > 0 AS is_new
            FROM (SELECT -1, 0, record_send(ROW(t."city", t."id")) FROM old_rows t
                  UNION ALL SELECT 1, 0, record_send(ROW(t."city", t."id")) FROM new_rows t) versions (sign, key, content)
            GROUP BY key, content HAVING sum(sign) <> 0) THEN 'a' ELSE 'r' END INTO change FROM new_rows LIMIT 1;
    EXCEPTION WHEN OTHERS THEN
        change := 'a';
    END;
    IF change IS NOT NULL AND to_regclass('cubegate_tracking.change_log') IS NOT NULL THEN
        INSERT INTO cubegate_tracking.change_log VALUES (335786946548691489, pg_current_xact_id(), 1, change, ranges, has_nulls);
    END IF;
    RETURN NULL;
END
$$;


ALTER FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_update() OWNER TO managed_service;

--
-- Name: cubegate_approx_count_distinct_final(bytea); Type: FUNCTION; Schema: public; Owner: managed_service
--

CREATE FUNCTION public.cubegate_approx_count_distinct_final(state bytea) RETURNS bigint
    LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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


ALTER FUNCTION public.cubegate_approx_count_distinct_final(state bytea) OWNER TO managed_service;

--
-- Name: cubegate_approx_count_distinct_step(bytea, anyelement); Type: FUNCTION; Schema: public; Owner: managed_service
--

CREATE FUNCTION public.cubegate_approx_count_distinct_step(state bytea, value anyelement) RETURNS bytea
    LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    hash int8 := CASE WHEN pg_catalog.pg_typeof(COALESCE(value, NULL))::pg_catalog.oid OPERATOR(pg_catalog.=) ANY (ARRAY[20, 1700]::pg_catalog.oid[]) THEN pg_catalog.hashtextextended(pg_catalog.trim_scale(value::pg_catalog.text::numeric)::pg_catalog.text, 0) WHEN pg_catalog.pg_typeof(COALESCE(value, NULL))::pg_catalog.oid OPERATOR(pg_catalog.=) ANY (ARRAY[2249]::pg_catalog.oid[]) THEN pg_catalog.hashtextextended(value::pg_catalog.text, 0) ELSE pg_catalog.hash_record_extended(ROW(value), 0) END;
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


ALTER FUNCTION public.cubegate_approx_count_distinct_step(state bytea, value anyelement) OWNER TO managed_service;

--
-- Name: cubegate_approx_percentile_final(public.cubegate_approx_percentile_state); Type: FUNCTION; Schema: public; Owner: managed_service
--

CREATE FUNCTION public.cubegate_approx_percentile_final(state public.cubegate_approx_percentile_state) RETURNS double precision
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
    SELECT min(value) FROM (
        SELECT value, sum(count) OVER (ORDER BY value), sum(count) OVER ()
        FROM unnest(state."values", state.counts) AS buckets (value, count)
    ) AS buckets (value, seen, total)
    WHERE seen::float8 >= state.fraction * total::float8
$$;


ALTER FUNCTION public.cubegate_approx_percentile_final(state public.cubegate_approx_percentile_state) OWNER TO managed_service;

--
-- Name: cubegate_approx_percentile_step(public.cubegate_approx_percentile_state, double precision, double precision); Type: FUNCTION; Schema: public; Owner: managed_service
--

CREATE FUNCTION public.cubegate_approx_percentile_step(state public.cubegate_approx_percentile_state, value double precision, fraction double precision) RETURNS public.cubegate_approx_percentile_state
    LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    rounded float8 := CASE WHEN pg_catalog.float8lt(pg_catalog.float8abs(value), 1e290) THEN pg_catalog.float8pl(pg_catalog.float8mi(pg_catalog.float8mul(value, 70368744177665), pg_catalog.float8mi(pg_catalog.float8mul(value, 70368744177665), value)), 0) ELSE value END;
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


ALTER FUNCTION public.cubegate_approx_percentile_step(state public.cubegate_approx_percentile_state, value double precision, fraction double precision) OWNER TO managed_service;

--
-- Name: cubegate_intersect_count_final(public.cubegate_intersect_count_state, anyelement, anycompatible, anycompatiblearray); Type: FUNCTION; Schema: public; Owner: managed_service
--

CREATE FUNCTION public.cubegate_intersect_count_final(state public.cubegate_intersect_count_state, id anyelement, key anycompatible, keys anycompatiblearray) RETURNS bigint
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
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
$_$;


ALTER FUNCTION public.cubegate_intersect_count_final(state public.cubegate_intersect_count_state, id anyelement, key anycompatible, keys anycompatiblearray) OWNER TO managed_service;

--
-- Name: cubegate_intersect_count_final(public.cubegate_intersect_count_state, anyelement, date, text[]); Type: FUNCTION; Schema: public; Owner: managed_service
--

CREATE FUNCTION public.cubegate_intersect_count_final(state public.cubegate_intersect_count_state, id anyelement, key date, keys text[]) RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$BEGIN RETURN public.cubegate_intersect_count_final(state, id, key, keys::pg_catalog.date[]); END$$;


ALTER FUNCTION public.cubegate_intersect_count_final(state public.cubegate_intersect_count_state, id anyelement, key date, keys text[]) OWNER TO managed_service;

--
-- Name: cubegate_intersect_count_final(public.cubegate_intersect_count_state, anyelement, timestamp without time zone, text[]); Type: FUNCTION; Schema: public; Owner: managed_service
--

CREATE FUNCTION public.cubegate_intersect_count_final(state public.cubegate_intersect_count_state, id anyelement, key timestamp without time zone, keys text[]) RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$BEGIN RETURN public.cubegate_intersect_count_final(state, id, key, keys::pg_catalog.timestamp[]); END$$;


ALTER FUNCTION public.cubegate_intersect_count_final(state public.cubegate_intersect_count_state, id anyelement, key timestamp without time zone, keys text[]) OWNER TO managed_service;

--
-- Name: cubegate_intersect_count_final(public.cubegate_intersect_count_state, anyelement, timestamp with time zone, text[]); Type: FUNCTION; Schema: public; Owner: managed_service
--

CREATE FUNCTION public.cubegate_intersect_count_final(state public.cubegate_intersect_count_state, id anyelement, key timestamp with time zone, keys text[]) RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$BEGIN RETURN public.cubegate_intersect_count_final(state, id, key, keys::pg_catalog.timestamptz[]); END$$;


ALTER FUNCTION public.cubegate_intersect_count_final(state public.cubegate_intersect_count_state, id anyelement, key timestamp with time zone, keys text[]) OWNER TO managed_service;

--
-- Name: cubegate_intersect_count_step(public.cubegate_intersect_count_state, anyelement, anycompatible, anycompatiblearray); Type: FUNCTION; Schema: public; Owner: managed_service
--

CREATE FUNCTION public.cubegate_intersect_count_step(state public.cubegate_intersect_count_state, id anyelement, key anycompatible, keys anycompatiblearray) RETURNS public.cubegate_intersect_count_state
    LANGUAGE plpgsql STABLE STRICT
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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


ALTER FUNCTION public.cubegate_intersect_count_step(state public.cubegate_intersect_count_state, id anyelement, key anycompatible, keys anycompatiblearray) OWNER TO managed_service;

--
-- Name: cubegate_intersect_count_step(public.cubegate_intersect_count_state, anyelement, date, text[]); Type: FUNCTION; Schema: public; Owner: managed_service
--

CREATE FUNCTION public.cubegate_intersect_count_step(state public.cubegate_intersect_count_state, id anyelement, key date, keys text[]) RETURNS public.cubegate_intersect_count_state
    LANGUAGE plpgsql STABLE STRICT
    AS $$BEGIN RETURN public.cubegate_intersect_count_step(state, id, key, keys::pg_catalog.date[]); END$$;


ALTER FUNCTION public.cubegate_intersect_count_step(state public.cubegate_intersect_count_state, id anyelement, key date, keys text[]) OWNER TO managed_service;

--
-- Name: cubegate_intersect_count_step(public.cubegate_intersect_count_state, anyelement, timestamp without time zone, text[]); Type: FUNCTION; Schema: public; Owner: managed_service
--

CREATE FUNCTION public.cubegate_intersect_count_step(state public.cubegate_intersect_count_state, id anyelement, key timestamp without time zone, keys text[]) RETURNS public.cubegate_intersect_count_state
    LANGUAGE plpgsql STABLE STRICT
    AS $$BEGIN RETURN public.cubegate_intersect_count_step(state, id, key, keys::pg_catalog.timestamp[]); END$$;


ALTER FUNCTION public.cubegate_intersect_count_step(state public.cubegate_intersect_count_state, id anyelement, key timestamp without time zone, keys text[]) OWNER TO managed_service;

--
-- Name: cubegate_intersect_count_step(public.cubegate_intersect_count_state, anyelement, timestamp with time zone, text[]); Type: FUNCTION; Schema: public; Owner: managed_service
--

CREATE FUNCTION public.cubegate_intersect_count_step(state public.cubegate_intersect_count_state, id anyelement, key timestamp with time zone, keys text[]) RETURNS public.cubegate_intersect_count_state
    LANGUAGE plpgsql STABLE STRICT
    AS $$BEGIN RETURN public.cubegate_intersect_count_step(state, id, key, keys::pg_catalog.timestamptz[]); END$$;


ALTER FUNCTION public.cubegate_intersect_count_step(state public.cubegate_intersect_count_state, id anyelement, key timestamp with time zone, keys text[]) OWNER TO managed_service;

--
-- Name: cubegate_sum_last_final(public.cubegate_sum_last_state, double precision, anyelement); Type: FUNCTION; Schema: public; Owner: managed_service
--

CREATE FUNCTION public.cubegate_sum_last_final(state public.cubegate_sum_last_state, double precision, anyelement) RETURNS double precision
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$SELECT state.inexact::pg_catalog.float8$$;


ALTER FUNCTION public.cubegate_sum_last_final(state public.cubegate_sum_last_state, double precision, anyelement) OWNER TO managed_service;

--
-- Name: cubegate_sum_last_final(public.cubegate_sum_last_state, smallint, anyelement); Type: FUNCTION; Schema: public; Owner: managed_service
--

CREATE FUNCTION public.cubegate_sum_last_final(state public.cubegate_sum_last_state, smallint, anyelement) RETURNS bigint
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$SELECT state.exact::pg_catalog.int8$$;


ALTER FUNCTION public.cubegate_sum_last_final(state public.cubegate_sum_last_state, smallint, anyelement) OWNER TO managed_service;

--
-- Name: cubegate_sum_last_final(public.cubegate_sum_last_state, integer, anyelement); Type: FUNCTION; Schema: public; Owner: managed_service
--

CREATE FUNCTION public.cubegate_sum_last_final(state public.cubegate_sum_last_state, integer, anyelement) RETURNS bigint
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$SELECT state.exact::pg_catalog.int8$$;


ALTER FUNCTION public.cubegate_sum_last_final(state public.cubegate_sum_last_state, integer, anyelement) OWNER TO managed_service;

--
-- Name: cubegate_sum_last_final(public.cubegate_sum_last_state, bigint, anyelement); Type: FUNCTION; Schema: public; Owner: managed_service
--

CREATE FUNCTION public.cubegate_sum_last_final(state public.cubegate_sum_last_state, bigint, anyelement) RETURNS numeric
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$SELECT state.exact::pg_catalog.numeric$$;


ALTER FUNCTION public.cubegate_sum_last_final(state public.cubegate_sum_last_state, bigint, anyelement) OWNER TO managed_service;

--
-- Name: cubegate_sum_last_final(public.cubegate_sum_last_state, numeric, anyelement); Type: FUNCTION; Schema: public; Owner: managed_service
--

CREATE FUNCTION public.cubegate_sum_last_final(state public.cubegate_sum_last_state, numeric, anyelement) RETURNS numeric
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$SELECT state.exact::pg_catalog.numeric$$;


ALTER FUNCTION public.cubegate_sum_last_final(state public.cubegate_sum_last_state, numeric, anyelement) OWNER TO managed_service;

--
-- Name: cubegate_sum_last_step(public.cubegate_sum_last_state, anycompatible, anyelement); Type: FUNCTION; Schema: public; Owner: managed_service
--

CREATE FUNCTION public.cubegate_sum_last_step(state public.cubegate_sum_last_state, value anycompatible, at anyelement) RETURNS public.cubegate_sum_last_state
    LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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


ALTER FUNCTION public.cubegate_sum_last_step(state public.cubegate_sum_last_state, value anycompatible, at anyelement) OWNER TO managed_service;

--
-- Name: approx_count_distinct(anyelement); Type: AGGREGATE; Schema: public; Owner: managed_service
--

CREATE AGGREGATE public.approx_count_distinct(anyelement) (
    SFUNC = public.cubegate_approx_count_distinct_step,
    STYPE = bytea,
    SSPACE = 4096,
    INITCOND = '',
    FINALFUNC = public.cubegate_approx_count_distinct_final,
    PARALLEL = safe
);


ALTER AGGREGATE public.approx_count_distinct(anyelement) OWNER TO managed_service;

--
-- Name: approx_percentile(double precision, double precision); Type: AGGREGATE; Schema: public; Owner: managed_service
--

CREATE AGGREGATE public.approx_percentile(value double precision, fraction double precision) (
    SFUNC = public.cubegate_approx_percentile_step,
    STYPE = public.cubegate_approx_percentile_state,
    SSPACE = 4096,
    INITCOND = '(,{},{})',
    FINALFUNC = public.cubegate_approx_percentile_final,
    PARALLEL = safe
);


ALTER AGGREGATE public.approx_percentile(value double precision, fraction double precision) OWNER TO managed_service;

--
-- Name: intersect_count(anyelement, anycompatible, anycompatiblearray); Type: AGGREGATE; Schema: public; Owner: managed_service
--

CREATE AGGREGATE public.intersect_count(id anyelement, key anycompatible, keys anycompatiblearray) (
    SFUNC = public.cubegate_intersect_count_step,
    STYPE = public.cubegate_intersect_count_state,
    SSPACE = 8192,
    INITCOND = '(,,)',
    FINALFUNC = public.cubegate_intersect_count_final,
    FINALFUNC_EXTRA
);


ALTER AGGREGATE public.intersect_count(id anyelement, key anycompatible, keys anycompatiblearray) OWNER TO managed_service;

--
-- Name: intersect_count(anyelement, date, text[]); Type: AGGREGATE; Schema: public; Owner: managed_service
--

CREATE AGGREGATE public.intersect_count(id anyelement, key date, keys text[]) (
    SFUNC = public.cubegate_intersect_count_step,
    STYPE = public.cubegate_intersect_count_state,
    SSPACE = 8192,
    INITCOND = '(,,)',
    FINALFUNC = public.cubegate_intersect_count_final,
    FINALFUNC_EXTRA
);


ALTER AGGREGATE public.intersect_count(id anyelement, key date, keys text[]) OWNER TO managed_service;

--
-- Name: intersect_count(anyelement, timestamp without time zone, text[]); Type: AGGREGATE; Schema: public; Owner: managed_service
--

CREATE AGGREGATE public.intersect_count(id anyelement, key timestamp without time zone, keys text[]) (
    SFUNC = public.cubegate_intersect_count_step,
    STYPE = public.cubegate_intersect_count_state,
    SSPACE = 8192,
    INITCOND = '(,,)',
    FINALFUNC = public.cubegate_intersect_count_final,
    FINALFUNC_EXTRA
);


ALTER AGGREGATE public.intersect_count(id anyelement, key timestamp without time zone, keys text[]) OWNER TO managed_service;

--
-- Name: intersect_count(anyelement, timestamp with time zone, text[]); Type: AGGREGATE; Schema: public; Owner: managed_service
--

CREATE AGGREGATE public.intersect_count(id anyelement, key timestamp with time zone, keys text[]) (
    SFUNC = public.cubegate_intersect_count_step,
    STYPE = public.cubegate_intersect_count_state,
    SSPACE = 8192,
    INITCOND = '(,,)',
    FINALFUNC = public.cubegate_intersect_count_final,
    FINALFUNC_EXTRA
);


ALTER AGGREGATE public.intersect_count(id anyelement, key timestamp with time zone, keys text[]) OWNER TO managed_service;

--
-- Name: sum_last(double precision, anyelement); Type: AGGREGATE; Schema: public; Owner: managed_service
--

CREATE AGGREGATE public.sum_last(value double precision, at anyelement) (
    SFUNC = public.cubegate_sum_last_step,
    STYPE = public.cubegate_sum_last_state,
    INITCOND = '(,,)',
    FINALFUNC = public.cubegate_sum_last_final,
    FINALFUNC_EXTRA,
    PARALLEL = safe
);


ALTER AGGREGATE public.sum_last(value double precision, at anyelement) OWNER TO managed_service;

--
-- Name: sum_last(smallint, anyelement); Type: AGGREGATE; Schema: public; Owner: managed_service
--

CREATE AGGREGATE public.sum_last(value smallint, at anyelement) (
    SFUNC = public.cubegate_sum_last_step,
    STYPE = public.cubegate_sum_last_state,
    INITCOND = '(,,)',
    FINALFUNC = public.cubegate_sum_last_final,
    FINALFUNC_EXTRA,
    PARALLEL = safe
);


ALTER AGGREGATE public.sum_last(value smallint, at anyelement) OWNER TO managed_service;

--
-- Name: sum_last(integer, anyelement); Type: AGGREGATE; Schema: public; Owner: managed_service
--

CREATE AGGREGATE public.sum_last(value integer, at anyelement) (
    SFUNC = public.cubegate_sum_last_step,
    STYPE = public.cubegate_sum_last_state,
    INITCOND = '(,,)',
    FINALFUNC = public.cubegate_sum_last_final,
    FINALFUNC_EXTRA,
    PARALLEL = safe
);


ALTER AGGREGATE public.sum_last(value integer, at anyelement) OWNER TO managed_service;

--
-- Name: sum_last(bigint, anyelement); Type: AGGREGATE; Schema: public; Owner: managed_service
--

CREATE AGGREGATE public.sum_last(value bigint, at anyelement) (
    SFUNC = public.cubegate_sum_last_step,
    STYPE = public.cubegate_sum_last_state,
    INITCOND = '(,,)',
    FINALFUNC = public.cubegate_sum_last_final,
    FINALFUNC_EXTRA,
    PARALLEL = safe
);


ALTER AGGREGATE public.sum_last(value bigint, at anyelement) OWNER TO managed_service;

--
-- Name: sum_last(numeric, anyelement); Type: AGGREGATE; Schema: public; Owner: managed_service
--

CREATE AGGREGATE public.sum_last(value numeric, at anyelement) (
    SFUNC = public.cubegate_sum_last_step,
    STYPE = public.cubegate_sum_last_state,
    INITCOND = '(,,)',
    FINALFUNC = public.cubegate_sum_last_final,
    FINALFUNC_EXTRA,
    PARALLEL = safe
);


ALTER AGGREGATE public.sum_last(value numeric, at anyelement) OWNER TO managed_service;

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: _sqlx_migrations; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16417'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16416'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16415'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16415'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16419'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16419'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16420'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16420'::pg_catalog.oid);

CREATE TABLE cubegate._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);


ALTER TABLE cubegate._sqlx_migrations OWNER TO managed_service;

--
-- Name: access_audit; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16837'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16836'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16835'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16835'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16840'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16840'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16841'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16841'::pg_catalog.oid);

CREATE TABLE cubegate.access_audit (
    id bigint NOT NULL,
    changed_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    changed_by text NOT NULL,
    login text NOT NULL,
    action text NOT NULL,
    cube_name text NOT NULL,
    rule_name text NOT NULL,
    role_name text NOT NULL,
    definition text NOT NULL,
    ddl text NOT NULL,
    CONSTRAINT access_audit_action_check CHECK ((action = ANY (ARRAY['create'::text, 'drop'::text])))
);


ALTER TABLE cubegate.access_audit OWNER TO managed_service;

--
-- Name: access_audit_id_seq; Type: SEQUENCE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16834'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16834'::pg_catalog.oid);

ALTER TABLE cubegate.access_audit ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME cubegate.access_audit_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: access_grant; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16830'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16829'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16828'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16828'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16831'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16831'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16832'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16832'::pg_catalog.oid);

CREATE TABLE cubegate.access_grant (
    role_name text NOT NULL,
    schema_name text NOT NULL,
    table_name text NOT NULL,
    is_original boolean NOT NULL,
    column_name text,
    is_grantable boolean NOT NULL
);


ALTER TABLE cubegate.access_grant OWNER TO managed_service;

--
-- Name: access_hidden_column; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16818'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16817'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16816'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16816'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16819'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16819'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16820'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16820'::pg_catalog.oid);

CREATE TABLE cubegate.access_hidden_column (
    rule_id bigint NOT NULL,
    schema_name text NOT NULL,
    table_name text NOT NULL,
    column_name text NOT NULL
);


ALTER TABLE cubegate.access_hidden_column OWNER TO managed_service;

--
-- Name: access_policy; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16792'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16791'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16790'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16790'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16793'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16793'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16794'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16794'::pg_catalog.oid);

CREATE TABLE cubegate.access_policy (
    rule_id bigint NOT NULL,
    schema_name text NOT NULL,
    table_name text NOT NULL,
    name text NOT NULL,
    predicate text NOT NULL,
    search_path text[] NOT NULL,
    date_style text NOT NULL,
    time_zone text NOT NULL,
    condition text NOT NULL
);


ALTER TABLE cubegate.access_policy OWNER TO managed_service;

--
-- Name: access_policy_lookup; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16806'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16805'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16804'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16804'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16807'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16807'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16808'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16808'::pg_catalog.oid);

CREATE TABLE cubegate.access_policy_lookup (
    rule_id bigint NOT NULL,
    schema_name text NOT NULL,
    table_name text NOT NULL
);


ALTER TABLE cubegate.access_policy_lookup OWNER TO managed_service;

--
-- Name: access_rule; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16782'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16781'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16780'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16780'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16784'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16784'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16785'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16785'::pg_catalog.oid);

CREATE TABLE cubegate.access_rule (
    id bigint NOT NULL,
    cube_name text NOT NULL,
    name text NOT NULL,
    role_name text NOT NULL,
    is_forced boolean NOT NULL,
    created_by text NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);


ALTER TABLE cubegate.access_rule OWNER TO managed_service;

--
-- Name: access_rule_id_seq; Type: SEQUENCE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16779'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16779'::pg_catalog.oid);

ALTER TABLE cubegate.access_rule ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME cubegate.access_rule_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: aggregation_group; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16619'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16618'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16617'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16617'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16620'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16620'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16621'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16621'::pg_catalog.oid);

CREATE TABLE cubegate.aggregation_group (
    cube_id bigint NOT NULL,
    "position" smallint NOT NULL,
    dimensions smallint[] NOT NULL,
    mandatory smallint[] NOT NULL,
    max_dimensions integer
);


ALTER TABLE cubegate.aggregation_group OWNER TO managed_service;

--
-- Name: aggregation_rule; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16631'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16630'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16629'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16629'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16633'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16633'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16634'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16634'::pg_catalog.oid);

CREATE TABLE cubegate.aggregation_rule (
    cube_id bigint NOT NULL,
    aggregation_group smallint NOT NULL,
    "position" smallint NOT NULL,
    kind text NOT NULL,
    dimensions smallint[] NOT NULL,
    CONSTRAINT aggregation_rule_kind_check CHECK ((kind = ANY (ARRAY['hierarchy'::text, 'joint'::text])))
);


ALTER TABLE cubegate.aggregation_rule OWNER TO managed_service;

--
-- Name: build; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16656'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16655'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16654'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16654'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16659'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16659'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16660'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16660'::pg_catalog.oid);

CREATE TABLE cubegate.build (
    cube_id bigint NOT NULL,
    snapshot text NOT NULL,
    snapshot_at timestamp with time zone NOT NULL,
    shape bytea NOT NULL,
    epoch bigint,
    epoch_builds bigint,
    expired_rows bigint NOT NULL,
    store text NOT NULL,
    follows bigint NOT NULL,
    CONSTRAINT build_check CHECK (((epoch IS NULL) = (epoch_builds IS NULL))),
    CONSTRAINT build_expired_rows_check CHECK ((expired_rows >= 0))
);


ALTER TABLE cubegate.build OWNER TO managed_service;

--
-- Name: build_relation; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16670'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16669'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16668'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16668'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16671'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16671'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16672'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16672'::pg_catalog.oid);

CREATE TABLE cubegate.build_relation (
    cube_id bigint NOT NULL,
    model_table smallint NOT NULL,
    relation_oid bigint NOT NULL,
    stamp text NOT NULL,
    low bigint NOT NULL,
    high bigint NOT NULL,
    has_nulls boolean NOT NULL
);


ALTER TABLE cubegate.build_relation OWNER TO managed_service;

--
-- Name: cube; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16446'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16445'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16444'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16444'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16459'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16459'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16460'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16460'::pg_catalog.oid);

CREATE TABLE cubegate.cube (
    id bigint NOT NULL,
    name text NOT NULL,
    replaces bigint,
    revision bigint DEFAULT 0 NOT NULL,
    builder bigint,
    is_enabled boolean NOT NULL,
    freshness text NOT NULL,
    freshness_micros bigint,
    retention text,
    retention_span bigint,
    optimize text,
    optimize_micros bigint,
    max_cuboids integer NOT NULL,
    view_schema text,
    view_name text,
    view_digest text,
    engine text DEFAULT 'auto'::text NOT NULL,
    created_by text NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    CONSTRAINT cube_check CHECK (((freshness = ANY (ARRAY['exact'::text, 'manual'::text])) = (freshness_micros IS NULL))),
    CONSTRAINT cube_check1 CHECK (((retention IS NULL) = (retention_span IS NULL))),
    CONSTRAINT cube_check2 CHECK (((optimize IS NULL) = (optimize_micros IS NULL))),
    CONSTRAINT cube_check3 CHECK (((view_schema IS NULL) = (view_name IS NULL))),
    CONSTRAINT cube_engine_check CHECK ((engine = ANY (ARRAY['auto'::text, 'native'::text, 'warehouse'::text, 'spark'::text]))),
    CONSTRAINT cube_freshness_micros_check CHECK ((freshness_micros > 0)),
    CONSTRAINT cube_max_cuboids_check CHECK ((max_cuboids >= 0)),
    CONSTRAINT cube_optimize_micros_check CHECK ((optimize_micros > 0)),
    CONSTRAINT cube_retention_span_check CHECK ((retention_span > 0))
);


ALTER TABLE cubegate.cube OWNER TO managed_service;

--
-- Name: cuboid; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16687'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16686'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16685'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16685'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16689'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16689'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16690'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16690'::pg_catalog.oid);

CREATE TABLE cubegate.cuboid (
    cube_id bigint NOT NULL,
    "position" smallint NOT NULL,
    sort_order smallint[] NOT NULL,
    origin text NOT NULL,
    CONSTRAINT cuboid_origin_check CHECK ((origin = ANY (ARRAY['base'::text, 'declared'::text, 'default'::text, 'learned'::text])))
);


ALTER TABLE cubegate.cuboid OWNER TO managed_service;

--
-- Name: cuboid_file; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16714'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16713'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16712'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16712'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16717'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16717'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16718'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16718'::pg_catalog.oid);

CREATE TABLE cubegate.cuboid_file (
    segment_id bigint NOT NULL,
    "position" integer NOT NULL,
    cuboid smallint NOT NULL,
    cuboid_rows bigint NOT NULL,
    name text NOT NULL,
    bytes bigint NOT NULL,
    checksum bigint NOT NULL,
    CONSTRAINT cuboid_file_bytes_check CHECK ((bytes >= 0)),
    CONSTRAINT cuboid_file_cuboid_rows_check CHECK ((cuboid_rows >= 0))
);


ALTER TABLE cubegate.cuboid_file OWNER TO managed_service;

--
-- Name: declared_order; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16606'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16605'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16604'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16604'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16608'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16608'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16609'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16609'::pg_catalog.oid);

CREATE TABLE cubegate.declared_order (
    cube_id bigint NOT NULL,
    "position" smallint NOT NULL,
    kind text NOT NULL,
    sort_order smallint[] NOT NULL,
    CONSTRAINT declared_order_kind_check CHECK ((kind = ANY (ARRAY['cuboid'::text, 'detail index'::text, 'shard'::text])))
);


ALTER TABLE cubegate.declared_order OWNER TO managed_service;

--
-- Name: dictionary_file; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16728'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16727'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16726'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16726'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16731'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16731'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16732'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16732'::pg_catalog.oid);

CREATE TABLE cubegate.dictionary_file (
    cube_id bigint NOT NULL,
    "position" integer NOT NULL,
    dimension smallint,
    measure smallint,
    name text NOT NULL,
    bytes bigint NOT NULL,
    checksum bigint NOT NULL,
    CONSTRAINT dictionary_file_bytes_check CHECK ((bytes >= 0)),
    CONSTRAINT dictionary_file_check CHECK ((num_nulls(dimension, measure) = 1))
);


ALTER TABLE cubegate.dictionary_file OWNER TO managed_service;

--
-- Name: dimension; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16554'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16553'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16552'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16552'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16556'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16556'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16557'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16557'::pg_catalog.oid);

CREATE TABLE cubegate.dimension (
    cube_id bigint NOT NULL,
    "position" smallint NOT NULL,
    name text NOT NULL,
    expression smallint,
    matched_lookup smallint,
    CONSTRAINT dimension_check CHECK ((num_nulls(expression, matched_lookup) = 1))
);


ALTER TABLE cubegate.dimension OWNER TO managed_service;

--
-- Name: expression; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16524'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16523'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16522'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16522'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16526'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16526'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16527'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16527'::pg_catalog.oid);

CREATE TABLE cubegate.expression (
    cube_id bigint NOT NULL,
    "position" smallint NOT NULL,
    sql text NOT NULL,
    type_oid bigint,
    is_hashable boolean NOT NULL,
    type_sql text NOT NULL,
    collation_sql text,
    is_deterministic boolean,
    is_bytewise boolean,
    CONSTRAINT expression_check CHECK ((num_nulls(collation_sql, is_deterministic, is_bytewise) = ANY (ARRAY[0, 3])))
);


ALTER TABLE cubegate.expression OWNER TO managed_service;

--
-- Name: expression_column; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16537'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16536'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16535'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16535'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16538'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16538'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16539'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16539'::pg_catalog.oid);

CREATE TABLE cubegate.expression_column (
    cube_id bigint NOT NULL,
    expression smallint NOT NULL,
    "position" smallint NOT NULL,
    model_table smallint NOT NULL,
    column_name text NOT NULL
);


ALTER TABLE cubegate.expression_column OWNER TO managed_service;

--
-- Name: gateway; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16435'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16434'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16433'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16433'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16440'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16440'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16441'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16441'::pg_catalog.oid);

CREATE TABLE cubegate.gateway (
    id bigint NOT NULL,
    role text NOT NULL,
    address text NOT NULL,
    store text NOT NULL,
    backend integer NOT NULL,
    revision bigint DEFAULT '-1'::integer NOT NULL,
    files text[] DEFAULT '{}'::text[] NOT NULL,
    cancel_keys bytea[] DEFAULT '{}'::bytea[] NOT NULL,
    CONSTRAINT gateway_role_check CHECK ((role = ANY (ARRAY['all'::text, 'query'::text, 'build'::text])))
);


ALTER TABLE cubegate.gateway OWNER TO managed_service;

--
-- Name: gateway_id_seq; Type: SEQUENCE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16432'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16432'::pg_catalog.oid);

ALTER TABLE cubegate.gateway ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME cubegate.gateway_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: instance; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16425'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16424'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16423'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16423'::pg_catalog.oid);

CREATE TABLE cubegate.instance (
    is_only_row boolean DEFAULT true NOT NULL,
    id integer NOT NULL,
    revision bigint DEFAULT 0 NOT NULL,
    CONSTRAINT instance_id_check CHECK ((id > 0)),
    CONSTRAINT instance_is_only_row_check CHECK (is_only_row)
);


ALTER TABLE cubegate.instance OWNER TO managed_service;

--
-- Name: job; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16753'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16752'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16751'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16751'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16764'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16764'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16765'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16765'::pg_catalog.oid);

CREATE TABLE cubegate.job (
    id bigint NOT NULL,
    cube_id bigint NOT NULL,
    task text NOT NULL,
    low bigint,
    high bigint,
    requested_by text,
    gateway bigint,
    is_awaited boolean NOT NULL,
    is_canceled boolean DEFAULT false NOT NULL,
    is_urged boolean DEFAULT false NOT NULL,
    state text DEFAULT 'waiting'::text NOT NULL,
    stage text,
    waiting_for text,
    rows_read bigint DEFAULT 0 NOT NULL,
    rows_expected bigint,
    attempts integer DEFAULT 0 NOT NULL,
    error text,
    error_code text,
    error_hint text,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    finished_at timestamp with time zone,
    CONSTRAINT job_check CHECK (((low IS NULL) = (high IS NULL))),
    CONSTRAINT job_check1 CHECK (((state = ANY (ARRAY['waiting'::text, 'running'::text])) = (finished_at IS NULL))),
    CONSTRAINT job_state_check CHECK ((state = ANY (ARRAY['waiting'::text, 'running'::text, 'done'::text, 'failed'::text, 'canceled'::text]))),
    CONSTRAINT job_task_check CHECK ((task = ANY (ARRAY['build'::text, 'refresh'::text, 'full refresh'::text, 'range refresh'::text, 'merge'::text, 'compact'::text, 'expire'::text, 'reshape'::text, 'optimize'::text, 'tune'::text])))
);


ALTER TABLE cubegate.job OWNER TO managed_service;

--
-- Name: job_id_seq; Type: SEQUENCE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16750'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16750'::pg_catalog.oid);

ALTER TABLE cubegate.job ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME cubegate.job_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: join_key; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16506'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16505'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16504'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16504'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16508'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16508'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16509'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16509'::pg_catalog.oid);

CREATE TABLE cubegate.join_key (
    cube_id bigint NOT NULL,
    lookup smallint NOT NULL,
    "position" smallint NOT NULL,
    column_name text NOT NULL,
    parent smallint NOT NULL,
    parent_column text NOT NULL,
    CONSTRAINT join_key_check CHECK ((parent < lookup))
);


ALTER TABLE cubegate.join_key OWNER TO managed_service;

--
-- Name: measure; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16579'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16578'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16577'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16577'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16585'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16585'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16586'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16586'::pg_catalog.oid);

CREATE TABLE cubegate.measure (
    cube_id bigint NOT NULL,
    "position" smallint NOT NULL,
    function text NOT NULL,
    expression smallint,
    key_expression smallint,
    field_expressions smallint[] NOT NULL,
    capacity integer,
    CONSTRAINT measure_capacity_check CHECK ((capacity > 0)),
    CONSTRAINT measure_check CHECK (((expression IS NOT NULL) OR (function = 'count'::text))),
    CONSTRAINT measure_check1 CHECK (((key_expression IS NOT NULL) OR (function <> ALL (ARRAY['sum_last'::text, 'top_n'::text])))),
    CONSTRAINT measure_check2 CHECK (((capacity IS NOT NULL) = (function = 'top_n'::text))),
    CONSTRAINT measure_function_check CHECK ((function = ANY (ARRAY['count'::text, 'sum'::text, 'min'::text, 'max'::text, 'count distinct'::text, 'variance'::text, 'approx_count_distinct'::text, 'approx_percentile'::text, 'intersect_count'::text, 'sum_last'::text, 'top_n'::text])))
);


ALTER TABLE cubegate.measure OWNER TO managed_service;

--
-- Name: model; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16478'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16477'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16476'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16476'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16480'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16480'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16481'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16481'::pg_catalog.oid);

CREATE TABLE cubegate.model (
    cube_id bigint NOT NULL,
    partition_column text,
    partition_type bigint,
    search_path text[] NOT NULL,
    has_filter boolean NOT NULL,
    CONSTRAINT model_check CHECK (((partition_column IS NULL) = (partition_type IS NULL)))
);


ALTER TABLE cubegate.model OWNER TO managed_service;

--
-- Name: model_table; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16491'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16490'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16489'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16489'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16493'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16493'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16494'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16494'::pg_catalog.oid);

CREATE TABLE cubegate.model_table (
    cube_id bigint NOT NULL,
    "position" smallint NOT NULL,
    schema_name text NOT NULL,
    table_name text NOT NULL,
    alias text NOT NULL,
    table_oid bigint NOT NULL,
    CONSTRAINT model_table_position_check CHECK (("position" >= 0))
);


ALTER TABLE cubegate.model_table OWNER TO managed_service;

--
-- Name: query; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16846'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16845'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16844'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16844'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16849'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16849'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16850'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16850'::pg_catalog.oid);

CREATE TABLE cubegate.query (
    id bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    role_name text NOT NULL,
    shape bigint NOT NULL,
    statement text NOT NULL,
    cube_name text,
    miss text,
    reason text,
    hint text,
    fix text,
    queries bigint NOT NULL,
    milliseconds double precision NOT NULL,
    CONSTRAINT query_check CHECK (((miss IS NULL) = (reason IS NULL))),
    CONSTRAINT query_queries_check CHECK ((queries > 0))
);


ALTER TABLE cubegate.query OWNER TO managed_service;

--
-- Name: query_scan; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16856'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16855'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16854'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16854'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16857'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16857'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16858'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16858'::pg_catalog.oid);

CREATE TABLE cubegate.query_scan (
    query_id bigint NOT NULL,
    "position" smallint NOT NULL,
    cube_name text NOT NULL,
    cuboid text[] NOT NULL,
    rows_read bigint NOT NULL,
    dimensions text[] NOT NULL,
    filtered text[] NOT NULL,
    filtered_values integer[] NOT NULL,
    filtered_ranges integer[] NOT NULL
);


ALTER TABLE cubegate.query_scan OWNER TO managed_service;

--
-- Name: routine; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16644'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16643'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16642'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16642'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16645'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16645'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16646'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16646'::pg_catalog.oid);

CREATE TABLE cubegate.routine (
    cube_id bigint NOT NULL,
    signature text NOT NULL,
    name text NOT NULL
);


ALTER TABLE cubegate.routine OWNER TO managed_service;

--
-- Name: segment; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16700'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16699'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16698'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16698'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16702'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16702'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16703'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16703'::pg_catalog.oid);

CREATE TABLE cubegate.segment (
    id bigint NOT NULL,
    cube_id bigint NOT NULL,
    low bigint NOT NULL,
    high bigint NOT NULL,
    has_nulls boolean NOT NULL,
    fact_rows bigint NOT NULL,
    lookups_with_orphans smallint[] NOT NULL,
    CONSTRAINT segment_fact_rows_check CHECK ((fact_rows >= 0))
);


ALTER TABLE cubegate.segment OWNER TO managed_service;

--
-- Name: suspect_range; Type: TABLE; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16868'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16867'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16866'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16866'::pg_catalog.oid);

CREATE TABLE cubegate.suspect_range (
    cube_id bigint NOT NULL,
    low bigint NOT NULL,
    high bigint NOT NULL,
    has_nulls boolean NOT NULL
);


ALTER TABLE cubegate.suspect_range OWNER TO managed_service;

--
-- Name: change_epoch; Type: TABLE; Schema: cubegate_tracking; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16922'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16921'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16920'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16920'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16924'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16924'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16925'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16925'::pg_catalog.oid);

CREATE UNLOGGED TABLE cubegate_tracking.change_epoch (
    cube bigint NOT NULL,
    epoch bigint NOT NULL,
    origin text NOT NULL,
    builds bigint DEFAULT 0 NOT NULL,
    pruned pg_snapshot
)
WITH (vacuum_truncate='false');


ALTER TABLE cubegate_tracking.change_epoch OWNER TO managed_service;

--
-- Name: change_log; Type: TABLE; Schema: cubegate_tracking; Owner: managed_service
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16916'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16915'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16914'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16914'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16917'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16917'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16918'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16918'::pg_catalog.oid);

CREATE UNLOGGED TABLE cubegate_tracking.change_log (
    cube bigint NOT NULL,
    xid xid8 NOT NULL,
    model_table smallint NOT NULL,
    change "char" NOT NULL,
    ranges bytea,
    has_nulls boolean
)
WITH (vacuum_truncate='false');


ALTER TABLE cubegate_tracking.change_log OWNER TO managed_service;

--
-- Name: visits; Type: TABLE; Schema: public; Owner: postgres
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16400'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16399'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16398'::pg_catalog.oid);

CREATE TABLE public.visits (
    day date,
    store integer,
    seconds integer,
    secret text
)
PARTITION BY RANGE (day);


ALTER TABLE public.visits OWNER TO postgres;

--
-- Name: early_visits; Type: TABLE; Schema: public; Owner: postgres
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16403'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16402'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16401'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16401'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16404'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16404'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16405'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16405'::pg_catalog.oid);

CREATE TABLE public.early_visits (
    day date,
    store integer,
    seconds integer,
    secret text
);

-- For binary upgrade, recreate inherited column.
UPDATE pg_catalog.pg_attribute
SET attislocal = false
WHERE attname = 'day'
  AND attrelid = 'public.early_visits'::pg_catalog.regclass;

-- For binary upgrade, recreate inherited column.
UPDATE pg_catalog.pg_attribute
SET attislocal = false
WHERE attname = 'store'
  AND attrelid = 'public.early_visits'::pg_catalog.regclass;

-- For binary upgrade, recreate inherited column.
UPDATE pg_catalog.pg_attribute
SET attislocal = false
WHERE attname = 'seconds'
  AND attrelid = 'public.early_visits'::pg_catalog.regclass;

-- For binary upgrade, recreate inherited column.
UPDATE pg_catalog.pg_attribute
SET attislocal = false
WHERE attname = 'secret'
  AND attrelid = 'public.early_visits'::pg_catalog.regclass;


ALTER TABLE public.early_visits OWNER TO postgres;

--
-- Name: other_visits; Type: TABLE; Schema: public; Owner: postgres
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16408'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16407'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16406'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16406'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16409'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16409'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16410'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16410'::pg_catalog.oid);

CREATE TABLE public.other_visits (
    day date,
    store integer,
    seconds integer,
    secret text
);

-- For binary upgrade, recreate inherited column.
UPDATE pg_catalog.pg_attribute
SET attislocal = false
WHERE attname = 'day'
  AND attrelid = 'public.other_visits'::pg_catalog.regclass;

-- For binary upgrade, recreate inherited column.
UPDATE pg_catalog.pg_attribute
SET attislocal = false
WHERE attname = 'store'
  AND attrelid = 'public.other_visits'::pg_catalog.regclass;

-- For binary upgrade, recreate inherited column.
UPDATE pg_catalog.pg_attribute
SET attislocal = false
WHERE attname = 'seconds'
  AND attrelid = 'public.other_visits'::pg_catalog.regclass;

-- For binary upgrade, recreate inherited column.
UPDATE pg_catalog.pg_attribute
SET attislocal = false
WHERE attname = 'secret'
  AND attrelid = 'public.other_visits'::pg_catalog.regclass;


ALTER TABLE public.other_visits OWNER TO postgres;

--
-- Name: sales; Type: TABLE; Schema: public; Owner: postgres
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16395'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16394'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16393'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16393'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16396'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16396'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16397'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16397'::pg_catalog.oid);

CREATE TABLE public.sales (
    day date,
    store integer,
    channel text,
    amount integer,
    price numeric(8,2),
    loose numeric,
    weight double precision,
    span interval,
    buyer integer,
    name text,
    document jsonb
);


ALTER TABLE public.sales OWNER TO postgres;

--
-- Name: stores; Type: TABLE; Schema: public; Owner: postgres
--


-- For binary upgrade, must preserve pg_type oid
SELECT pg_catalog.binary_upgrade_set_next_pg_type_oid('16388'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_type array oid
SELECT pg_catalog.binary_upgrade_set_next_array_pg_type_oid('16387'::pg_catalog.oid);


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_heap_pg_class_oid('16386'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_heap_relfilenode('16386'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_pg_class_oid('16389'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_toast_relfilenode('16389'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16390'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16390'::pg_catalog.oid);

CREATE TABLE public.stores (
    id integer NOT NULL,
    city text
);


ALTER TABLE public.stores OWNER TO postgres;

--
-- Name: early_visits; Type: TABLE ATTACH; Schema: public; Owner: postgres
--

ALTER TABLE ONLY public.visits ATTACH PARTITION public.early_visits FOR VALUES FROM ('2024-01-01') TO ('2024-02-01');


--
-- Name: other_visits; Type: TABLE ATTACH; Schema: public; Owner: postgres
--

ALTER TABLE ONLY public.visits ATTACH PARTITION public.other_visits DEFAULT;


--
-- Data for Name: _sqlx_migrations; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate._sqlx_migrations (version, description, installed_on, success, checksum, execution_time) FROM stdin;
1	cubes	2027-01-09 02:26:08.224592+00	t	\\xd7180405bf180c7ff2659116ac12e5c3c2ef1f1bd811eafd82fbc67c6a9063035ec2e1916cdbfff9f8d65284e8adbf2c	47808878
2	access rules	2027-01-09 02:26:08.224592+00	t	\\x206e1728bc9a1e2b540714a9cf4a979092df89d1d91f4e81ca95eba79cfb42870670b76079adbc33de0bf3152e85bf5b	9361833
3	query log	2027-01-09 02:26:08.224592+00	t	\\x990a0c8c7658b831b3bb57488a0c905d357ef2c1e1c44a41006d7fa7c4d90783f0044f968d9064fc5d407fabb5252267	3635454
4	suspect ranges	2027-01-09 02:26:08.224592+00	t	\\xd9ef77f0063d0fea9f4eec1aac41addbb2d3c2f9c21d9b948f713f1e6a9503ed2d55964f6525a9e79619e702cdbf370d	1346741
\.


--
-- Data for Name: access_audit; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.access_audit (id, changed_at, changed_by, login, action, cube_name, rule_name, role_name, definition, ddl) FROM stdin;
1	2027-01-09 02:26:09.333615+00	postgres	postgres	create	exact_visits	low_stores	analyst	CREATE ACCESS RULE low_stores ON CUBE exact_visits FOR analyst ROWS (v.store < 3)	ALTER TABLE "public"."visits" ENABLE ROW LEVEL SECURITY;\nCREATE POLICY cubegate_allow_all ON "public"."visits" USING (true);\nCREATE POLICY cubegate_rule_47bfbb08ccdd5b03 ON "public"."visits" AS RESTRICTIVE TO "analyst" USING (("visits"."store" < 3)) WITH CHECK (true);
\.


--
-- Data for Name: access_grant; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.access_grant (role_name, schema_name, table_name, is_original, column_name, is_grantable) FROM stdin;
\.


--
-- Data for Name: access_hidden_column; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.access_hidden_column (rule_id, schema_name, table_name, column_name) FROM stdin;
\.


--
-- Data for Name: access_policy; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.access_policy (rule_id, schema_name, table_name, name, predicate, search_path, date_style, time_zone, condition) FROM stdin;
1	public	visits	cubegate_rule_47bfbb08ccdd5b03	v.store < 3	{public}	ISO, MDY	UTC	(store < 3)
\.


--
-- Data for Name: access_policy_lookup; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.access_policy_lookup (rule_id, schema_name, table_name) FROM stdin;
\.


--
-- Data for Name: access_rule; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.access_rule (id, cube_name, name, role_name, is_forced, created_by, created_at) FROM stdin;
1	exact_visits	low_stores	analyst	f	postgres	2027-01-09 02:26:09.285543+00
\.


--
-- Data for Name: aggregation_group; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.aggregation_group (cube_id, "position", dimensions, mandatory, max_dimensions) FROM stdin;
\.


--
-- Data for Name: aggregation_rule; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.aggregation_rule (cube_id, aggregation_group, "position", kind, dimensions) FROM stdin;
\.


--
-- Data for Name: build; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.build (cube_id, snapshot, snapshot_at, shape, epoch, epoch_builds, expired_rows, store, follows) FROM stdin;
335786943870620251	741:741:	2027-01-09 02:26:08.760544+00	\\x84e6f387aa58a607c39bc83f57f514b58c288bb6b39bf6b5d47a56542610554c	\N	\N	0	f72c38e68ea061e26dd47e381fca6413	1
335786946548691489	755:755:	2027-01-09 02:26:09.187828+00	\\x8de7df60ad2069fc247a199b6e92a1e27872514a1bf04cda1b40f41c60ba8aea	5497490730456780524	1	0	f72c38e68ea061e26dd47e381fca6413	3
\.


--
-- Data for Name: build_relation; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.build_relation (cube_id, model_table, relation_oid, stamp, low, high, has_nulls) FROM stdin;
335786946548691489	0	16398	0 {} {749,749,749,749}	9223372036854775807	-9223372036854775808	f
335786946548691489	0	16401	16401 {727} {750,750,750,750}	8790	8796	f
335786946548691489	0	16406	16406 {727} {751,751,751,751}	8797	8799	f
335786946548691489	1	16386	16386 {} {752,752,752,752,752,752}	-9223372036854775808	9223372036854775807	t
\.


--
-- Data for Name: cube; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.cube (id, name, replaces, revision, builder, is_enabled, freshness, freshness_micros, retention, retention_span, optimize, optimize_micros, max_cuboids, view_schema, view_name, view_digest, engine, created_by, created_at) FROM stdin;
335786943870620251	manual_sales	\N	2	\N	t	manual	\N	\N	\N	5 min	300000000	1000	\N	\N	\N	auto	postgres	2027-01-09 02:26:08.498175+00
335786946548691489	exact_visits	\N	4	\N	t	exact	\N	\N	\N	5 min	300000000	1000	\N	\N	\N	auto	postgres	2027-01-09 02:26:09.008564+00
\.


--
-- Data for Name: cuboid; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.cuboid (cube_id, "position", sort_order, origin) FROM stdin;
335786943870620251	0	{0,1,2,3}	base
335786943870620251	1	{1,3}	declared
335786946548691489	0	{0,1,2,3}	base
\.


--
-- Data for Name: cuboid_file; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.cuboid_file (segment_id, "position", cuboid, cuboid_rows, name, bytes, checksum) FROM stdin;
5808056559678675020	0	0	3	000000000000000183d9109e232f232a.parquet	9722	3289652768
5808056559678675020	1	1	3	000000000000000103a4376cce59eb34.parquet	9278	473033016
8877164999782258458	0	0	3	000000000000000172cdac309f0e744c.parquet	9688	2388988530
8877164999782258458	1	1	3	00000000000000010c2f65327f5afe60.parquet	9258	3958759510
6709083421146321430	0	0	3	0000000000000001379343f5d1198926.parquet	9790	2084613082
6709083421146321430	1	1	3	00000000000000015b6d5a5ec07828f0.parquet	9346	1156228085
2762116552690987589	0	0	3	0000000000000001358bdc532b5aceeb.parquet	9705	2114853415
2762116552690987589	1	1	3	00000000000000011cc002d3dd5b0eb5.parquet	9285	2880613381
4323195614781319327	0	0	3	00000000000000015a092b7cd4692339.parquet	1658	1645373617
5861567511899713791	0	0	3	000000000000000107fe08e11ca61371.parquet	1690	1991065157
4149640989656240192	0	0	3	00000000000000011fd45cff55c502a9.parquet	1706	2481942849
3137104587007850579	0	0	3	00000000000000012dcc9db6f4eecec5.parquet	1690	3007525998
2825268328910336792	0	0	3	0000000000000001c784b17f75ad8c27.parquet	1658	1481685807
4269710105292382440	0	0	3	0000000000000001b80bd582e8355588.parquet	1641	43446754
8938427531250713192	0	0	3	0000000000000001ea120ed12d4968fa.parquet	1707	2607703668
4110336587645297764	0	0	3	00000000000000011075d1deb1377b7d.parquet	1690	2225429355
9217313329286390619	0	0	3	00000000000000014f79233b304af65f.parquet	1706	2423218585
2324529240588820024	0	0	3	000000000000000192edd75c626412b9.parquet	1690	3483311626
\.


--
-- Data for Name: declared_order; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.declared_order (cube_id, "position", kind, sort_order) FROM stdin;
335786943870620251	0	cuboid	{1}
335786943870620251	1	shard	{}
335786946548691489	0	shard	{}
\.


--
-- Data for Name: dictionary_file; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.dictionary_file (cube_id, "position", dimension, measure, name, bytes, checksum) FROM stdin;
335786943870620251	0	0	\N	000000000000000174061748a4583e6d.parquet	560	4261590978
335786943870620251	1	1	\N	0000000000000001f64d6b3ae5976b86.parquet	549	3215965630
335786943870620251	2	2	\N	000000000000000199e6f69847ffc2e3.parquet	568	453944839
335786943870620251	3	3	\N	00000000000000012bd896e27728e0a7.parquet	531	3829515527
335786943870620251	4	\N	13	0000000000000001a69672107eabb4ae.parquet	720	1136701602
335786943870620251	5	\N	15	0000000000000001d1612fe646b90dba.parquet	537	2646488837
335786943870620251	6	\N	16	0000000000000001ebb18e7d608d7e94.parquet	551	4243117349
335786943870620251	7	\N	17	0000000000000001d5ab034eb26eaa8e.parquet	2695	3436586746
335786946548691489	0	0	\N	00000000000000014b00ef3d7a13d41d.parquet	558	157200222
335786946548691489	1	1	\N	000000000000000165163a0dd4b83179.parquet	548	3376637211
335786946548691489	2	2	\N	000000000000000113f51d69a8ca181f.parquet	568	453944839
335786946548691489	3	3	\N	00000000000000014acb0740627347e0.parquet	531	3829515527
\.


--
-- Data for Name: dimension; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.dimension (cube_id, "position", name, expression, matched_lookup) FROM stdin;
335786943870620251	0	day	0	\N
335786943870620251	1	channel	1	\N
335786943870620251	2	city	2	\N
335786943870620251	3	matched(t)	\N	1
335786946548691489	0	day	0	\N
335786946548691489	1	store	1	\N
335786946548691489	2	city	2	\N
335786946548691489	3	matched(t)	\N	1
\.


--
-- Data for Name: expression; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.expression (cube_id, "position", sql, type_oid, is_hashable, type_sql, collation_sql, is_deterministic, is_bytewise) FROM stdin;
335786943870620251	0	s.day	1082	t	pg_catalog.date	\N	\N	\N
335786943870620251	1	s.channel	25	t	pg_catalog.text	pg_catalog."default"	t	t
335786943870620251	2	t.city	25	t	pg_catalog.text	pg_catalog."default"	t	t
335786943870620251	3	amount	23	t	pg_catalog.int4	\N	\N	\N
335786943870620251	4	amount	23	t	pg_catalog.int4	\N	\N	\N
335786943870620251	5	price	1700	t	pg_catalog."numeric"(8,2)	\N	\N	\N
335786943870620251	6	price	1700	t	pg_catalog."numeric"(8,2)	\N	\N	\N
335786943870620251	7	loose	1700	t	pg_catalog."numeric"	\N	\N	\N
335786943870620251	8	loose	1700	t	pg_catalog."numeric"	\N	\N	\N
335786943870620251	9	weight	701	t	pg_catalog.float8	\N	\N	\N
335786943870620251	10	weight	701	t	pg_catalog.float8	\N	\N	\N
335786943870620251	11	span	1186	t	pg_catalog."interval"	\N	\N	\N
335786943870620251	12	span	1186	t	pg_catalog."interval"	\N	\N	\N
335786943870620251	13	amount	23	t	pg_catalog.int4	\N	\N	\N
335786943870620251	14	price	1700	t	pg_catalog."numeric"(8,2)	\N	\N	\N
335786943870620251	15	name	25	t	pg_catalog.text	pg_catalog."default"	t	t
335786943870620251	16	span	1186	t	pg_catalog."interval"	\N	\N	\N
335786943870620251	17	name	25	t	pg_catalog.text	pg_catalog."default"	t	t
335786943870620251	18	document	\N	t	pg_catalog.jsonb	\N	\N	\N
335786943870620251	19	(buyer, name)	\N	t	pg_catalog.record	\N	\N	\N
335786943870620251	20	buyer	23	t	pg_catalog.int4	\N	\N	\N
335786943870620251	21	name	25	t	pg_catalog.text	pg_catalog."default"	t	t
335786943870620251	22	amount	23	t	pg_catalog.int4	\N	\N	\N
335786943870620251	23	weight	701	t	pg_catalog.float8	\N	\N	\N
335786943870620251	24	name	25	t	pg_catalog.text	pg_catalog."default"	t	t
335786943870620251	25	amount	23	t	pg_catalog.int4	\N	\N	\N
335786943870620251	26	buyer	23	t	pg_catalog.int4	\N	\N	\N
335786943870620251	27	s.day	1082	t	pg_catalog.date	\N	\N	\N
335786943870620251	28	amount	23	t	pg_catalog.int4	\N	\N	\N
335786943870620251	29	s.day	1082	t	pg_catalog.date	\N	\N	\N
335786943870620251	30	price	1700	t	pg_catalog."numeric"(8,2)	\N	\N	\N
335786943870620251	31	buyer	23	t	pg_catalog.int4	\N	\N	\N
335786946548691489	0	v.day	1082	t	pg_catalog.date	\N	\N	\N
335786946548691489	1	v.store	23	t	pg_catalog.int4	\N	\N	\N
335786946548691489	2	t.city	25	t	pg_catalog.text	pg_catalog."default"	t	t
335786946548691489	3	seconds	23	t	pg_catalog.int4	\N	\N	\N
335786946548691489	4	seconds	23	t	pg_catalog.int4	\N	\N	\N
\.


--
-- Data for Name: expression_column; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.expression_column (cube_id, expression, "position", model_table, column_name) FROM stdin;
335786943870620251	0	0	0	day
335786943870620251	1	0	0	channel
335786943870620251	2	0	1	city
335786943870620251	3	0	0	amount
335786943870620251	4	0	0	amount
335786943870620251	5	0	0	price
335786943870620251	6	0	0	price
335786943870620251	7	0	0	loose
335786943870620251	8	0	0	loose
335786943870620251	9	0	0	weight
335786943870620251	10	0	0	weight
335786943870620251	11	0	0	span
335786943870620251	12	0	0	span
335786943870620251	13	0	0	amount
335786943870620251	14	0	0	price
335786943870620251	15	0	0	name
335786943870620251	16	0	0	span
335786943870620251	17	0	0	name
335786943870620251	18	0	0	document
335786943870620251	19	0	0	buyer
335786943870620251	19	1	0	name
335786943870620251	20	0	0	buyer
335786943870620251	21	0	0	name
335786943870620251	22	0	0	amount
335786943870620251	23	0	0	weight
335786943870620251	24	0	0	name
335786943870620251	25	0	0	amount
335786943870620251	26	0	0	buyer
335786943870620251	27	0	0	day
335786943870620251	28	0	0	amount
335786943870620251	29	0	0	day
335786943870620251	30	0	0	price
335786943870620251	31	0	0	buyer
335786946548691489	0	0	0	day
335786946548691489	1	0	0	store
335786946548691489	2	0	1	city
335786946548691489	3	0	0	seconds
335786946548691489	4	0	0	seconds
\.


--
-- Data for Name: gateway; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.gateway (id, role, address, store, backend, revision, files, cancel_keys) FROM stdin;
1	all	127.0.0.1:30780	f72c38e68ea061e26dd47e381fca6413	10192	4	{}	{}
\.


--
-- Data for Name: instance; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.instance (is_only_row, id, revision) FROM stdin;
t	78181490	4
\.


--
-- Data for Name: job; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.job (id, cube_id, task, low, high, requested_by, gateway, is_awaited, is_canceled, is_urged, state, stage, waiting_for, rows_read, rows_expected, attempts, error, error_code, error_hint, created_at, finished_at) FROM stdin;
1	335786943870620251	build	\N	\N	postgres	1	f	f	f	done	\N	\N	120	380	1	\N	\N	\N	2027-01-09 02:26:08.498175+00	2027-01-09 02:26:08.892324+00
2	335786946548691489	build	\N	\N	postgres	1	f	f	f	done	\N	\N	60	2260	1	\N	\N	\N	2027-01-09 02:26:09.008564+00	2027-01-09 02:26:09.274995+00
\.


--
-- Data for Name: join_key; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.join_key (cube_id, lookup, "position", column_name, parent, parent_column) FROM stdin;
335786943870620251	1	0	id	0	store
335786946548691489	1	0	id	0	store
\.


--
-- Data for Name: measure; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.measure (cube_id, "position", function, expression, key_expression, field_expressions, capacity) FROM stdin;
335786943870620251	0	count	\N	\N	{}	\N
335786943870620251	1	sum	3	\N	{}	\N
335786943870620251	2	count	3	\N	{}	\N
335786943870620251	3	sum	5	\N	{}	\N
335786943870620251	4	count	5	\N	{}	\N
335786943870620251	5	sum	7	\N	{}	\N
335786943870620251	6	count	7	\N	{}	\N
335786943870620251	7	sum	9	\N	{}	\N
335786943870620251	8	count	9	\N	{}	\N
335786943870620251	9	sum	11	\N	{}	\N
335786943870620251	10	count	11	\N	{}	\N
335786943870620251	11	min	3	\N	{}	\N
335786943870620251	12	max	5	\N	{}	\N
335786943870620251	13	min	15	\N	{}	\N
335786943870620251	14	max	11	\N	{}	\N
335786943870620251	15	count distinct	15	\N	{}	\N
335786943870620251	16	count distinct	18	\N	{}	\N
335786943870620251	17	count distinct	19	\N	{20,15}	\N
335786943870620251	18	variance	3	\N	{}	\N
335786943870620251	19	variance	9	\N	{}	\N
335786943870620251	20	approx_count_distinct	15	\N	{}	\N
335786943870620251	21	approx_percentile	3	\N	{}	\N
335786943870620251	22	intersect_count	20	0	{}	\N
335786943870620251	23	sum_last	3	0	{}	\N
335786943870620251	24	top_n	5	20	{}	50
335786946548691489	0	count	\N	\N	{}	\N
335786946548691489	1	sum	3	\N	{}	\N
335786946548691489	2	count	3	\N	{}	\N
\.


--
-- Data for Name: model; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.model (cube_id, partition_column, partition_type, search_path, has_filter) FROM stdin;
335786943870620251	day	1082	{}	f
335786946548691489	day	1082	{}	f
\.


--
-- Data for Name: model_table; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.model_table (cube_id, "position", schema_name, table_name, alias, table_oid) FROM stdin;
335786943870620251	0	public	sales	s	16393
335786943870620251	1	public	stores	t	16386
335786946548691489	0	public	visits	v	16398
335786946548691489	1	public	stores	t	16386
\.


--
-- Data for Name: query; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.query (id, at, role_name, shape, statement, cube_name, miss, reason, hint, fix, queries, milliseconds) FROM stdin;
\.


--
-- Data for Name: query_scan; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.query_scan (query_id, "position", cube_name, cuboid, rows_read, dimensions, filtered, filtered_values, filtered_ranges) FROM stdin;
\.


--
-- Data for Name: routine; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.routine (cube_id, signature, name) FROM stdin;
\.


--
-- Data for Name: segment; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.segment (id, cube_id, low, high, has_nulls, fact_rows, lookups_with_orphans) FROM stdin;
5808056559678675020	335786943870620251	-9223372036854775808	8826	f	30	{}
8877164999782258458	335786943870620251	8827	8827	f	30	{1}
6709083421146321430	335786943870620251	8828	8828	f	30	{}
2364709037031195542	335786943870620251	8829	9223372036854775807	f	0	{}
2762116552690987589	335786943870620251	9223372036854775807	-9223372036854775808	t	30	{1}
4323195614781319327	335786946548691489	-9223372036854775808	8790	f	6	{}
5861567511899713791	335786946548691489	8791	8791	f	6	{1}
4149640989656240192	335786946548691489	8792	8792	f	6	{}
3137104587007850579	335786946548691489	8793	8793	f	6	{1}
2825268328910336792	335786946548691489	8794	8794	f	6	{}
4269710105292382440	335786946548691489	8795	8795	f	6	{1}
8938427531250713192	335786946548691489	8796	8796	f	6	{}
4110336587645297764	335786946548691489	8797	8797	f	6	{1}
9217313329286390619	335786946548691489	8798	8798	f	6	{}
2324529240588820024	335786946548691489	8799	8799	f	6	{1}
4930821958746235047	335786946548691489	8800	9223372036854775807	f	0	{}
5173806380169528410	335786946548691489	9223372036854775807	-9223372036854775808	t	0	{}
\.


--
-- Data for Name: suspect_range; Type: TABLE DATA; Schema: cubegate; Owner: managed_service
--

COPY cubegate.suspect_range (cube_id, low, high, has_nulls) FROM stdin;
\.


--
-- Data for Name: change_epoch; Type: TABLE DATA; Schema: cubegate_tracking; Owner: managed_service
--

COPY cubegate_tracking.change_epoch (cube, epoch, origin, builds, pruned) FROM stdin;
335786946548691489	5497490730456780524	1 16385 16920 16914	1	\N
\.


--
-- Data for Name: change_log; Type: TABLE DATA; Schema: cubegate_tracking; Owner: managed_service
--

COPY cubegate_tracking.change_log (cube, xid, model_table, change, ranges, has_nulls) FROM stdin;
\.


--
-- Data for Name: early_visits; Type: TABLE DATA; Schema: public; Owner: postgres
--

COPY public.early_visits (day, store, seconds, secret) FROM stdin;
2024-01-26	1	1	s1
2024-01-27	2	2	s2
2024-01-28	3	3	s3
2024-01-29	4	4	s4
2024-01-30	5	5	s5
2024-01-31	0	6	s6
2024-01-25	4	10	s10
2024-01-26	5	11	s11
2024-01-27	0	12	s12
2024-01-28	1	13	s13
2024-01-29	2	14	s14
2024-01-30	3	15	s15
2024-01-31	4	16	s16
2024-01-25	2	20	s20
2024-01-26	3	21	s21
2024-01-27	4	22	s22
2024-01-28	5	23	s23
2024-01-29	0	24	s24
2024-01-30	1	25	s25
2024-01-31	2	26	s26
2024-01-25	0	30	s30
2024-01-26	1	31	s31
2024-01-27	2	32	s32
2024-01-28	3	33	s33
2024-01-29	4	34	s34
2024-01-30	5	35	s35
2024-01-31	0	36	s36
2024-01-25	4	40	s40
2024-01-26	5	41	s41
2024-01-27	0	42	s42
2024-01-28	1	43	s43
2024-01-29	2	44	s44
2024-01-30	3	45	s45
2024-01-31	4	46	s46
2024-01-25	2	50	s50
2024-01-26	3	51	s51
2024-01-27	4	52	s52
2024-01-28	5	53	s53
2024-01-29	0	54	s54
2024-01-30	1	55	s55
2024-01-31	2	56	s56
2024-01-25	0	60	s60
\.


--
-- Data for Name: other_visits; Type: TABLE DATA; Schema: public; Owner: postgres
--

COPY public.other_visits (day, store, seconds, secret) FROM stdin;
2024-02-01	1	7	s7
2024-02-02	2	8	s8
2024-02-03	3	9	s9
2024-02-01	5	17	s17
2024-02-02	0	18	s18
2024-02-03	1	19	s19
2024-02-01	3	27	s27
2024-02-02	4	28	s28
2024-02-03	5	29	s29
2024-02-01	1	37	s37
2024-02-02	2	38	s38
2024-02-03	3	39	s39
2024-02-01	5	47	s47
2024-02-02	0	48	s48
2024-02-03	1	49	s49
2024-02-01	3	57	s57
2024-02-02	4	58	s58
2024-02-03	5	59	s59
\.


--
-- Data for Name: sales; Type: TABLE DATA; Schema: public; Owner: postgres
--

COPY public.sales (day, store, channel, amount, price, loose, weight, span, buyer, name, document) FROM stdin;
2024-03-02	1	shop	17	16.25	1.00	0.25	1 day 01:30:00	1	name 1	{"a": 1}
2024-03-03	2	\N	54	32.50	-2.125	0.5	2 days 03:00:00	4	name 2	{"a": 2}
\N	3	web	-10	48.75	1000000000000000000000000000000	0.75	3 days 04:30:00	9	name 3	{"a": 3}
2024-03-01	4	shop	27	65.00	NaN	1	4 days 06:00:00	16	name 4	{"a": 4}
2024-03-02	5	\N	64	81.25	\N	1.25	5 days 07:30:00	2	name 5	{"a": 0}
2024-03-03	0	web	0	97.50	\N	1.5	6 days 09:00:00	13	name 6	{"a": 1}
\N	1	shop	37	113.75	1	1.75	7 days 10:30:00	3	name 7	{"a": 2}
2024-03-01	2	\N	74	8.75	1.00	2	8 days 12:00:00	18	name 8	{"a": 3}
2024-03-02	3	web	10	25.00	-2.125	2.25	9 days 13:30:00	12	name 9	{"a": 4}
2024-03-03	4	shop	47	41.25	1000000000000000000000000000000	2.5	10 days 15:00:00	8	name 10	{"a": 0}
\N	5	\N	-17	57.50	NaN	2.75	00:00:00	6	name 11	{"a": 1}
2024-03-01	0	web	20	73.75	\N	3	1 day 01:30:00	6	name 12	{"a": 2}
2024-03-02	1	shop	57	90.00	\N	3.25	2 days 03:00:00	8	name 13	{"a": 3}
2024-03-03	2	\N	-7	106.25	1	3.5	3 days 04:30:00	12	name 14	{"a": 4}
\N	3	web	30	1.25	1.00	3.75	4 days 06:00:00	18	name 15	{"a": 0}
2024-03-01	4	shop	67	17.50	-2.125	4	5 days 07:30:00	3	name 16	{"a": 1}
2024-03-02	5	\N	3	33.75	1000000000000000000000000000000	4.25	6 days 09:00:00	13	name 0	{"a": 2}
2024-03-03	0	web	40	50.00	NaN	4.5	7 days 10:30:00	2	name 1	{"a": 3}
\N	1	shop	77	66.25	\N	4.75	8 days 12:00:00	16	name 2	{"a": 4}
2024-03-01	2	\N	13	82.50	\N	5	9 days 13:30:00	9	name 3	{"a": 0}
2024-03-02	3	web	50	98.75	1	5.25	10 days 15:00:00	4	name 4	{"a": 1}
2024-03-03	4	shop	-14	115.00	1.00	5.5	00:00:00	1	name 5	{"a": 2}
\N	5	\N	23	10.00	-2.125	5.75	1 day 01:30:00	0	name 6	{"a": 3}
2024-03-01	0	web	60	26.25	1000000000000000000000000000000	6	2 days 03:00:00	1	name 7	{"a": 4}
2024-03-02	1	shop	-4	42.50	NaN	6.25	3 days 04:30:00	4	name 8	{"a": 0}
2024-03-03	2	\N	33	58.75	\N	6.5	4 days 06:00:00	9	name 9	{"a": 1}
\N	3	web	70	75.00	\N	6.75	5 days 07:30:00	16	name 10	{"a": 2}
2024-03-01	4	shop	6	91.25	1	7	6 days 09:00:00	2	name 11	{"a": 3}
2024-03-02	5	\N	43	107.50	1.00	7.25	7 days 10:30:00	13	name 12	{"a": 4}
2024-03-03	0	web	80	2.50	-2.125	7.5	8 days 12:00:00	3	name 13	{"a": 0}
\N	1	shop	16	18.75	1000000000000000000000000000000	7.75	9 days 13:30:00	18	name 14	{"a": 1}
2024-03-01	2	\N	53	35.00	NaN	8	10 days 15:00:00	12	name 15	{"a": 2}
2024-03-02	3	web	-11	51.25	\N	8.25	00:00:00	8	name 16	{"a": 3}
2024-03-03	4	shop	26	67.50	\N	8.5	1 day 01:30:00	6	name 0	{"a": 4}
\N	5	\N	63	83.75	1	8.75	2 days 03:00:00	6	name 1	{"a": 0}
2024-03-01	0	web	-1	100.00	1.00	9	3 days 04:30:00	8	name 2	{"a": 1}
2024-03-02	1	shop	36	116.25	-2.125	9.25	4 days 06:00:00	12	name 3	{"a": 2}
2024-03-03	2	\N	73	11.25	1000000000000000000000000000000	9.5	5 days 07:30:00	18	name 4	{"a": 3}
\N	3	web	9	27.50	NaN	9.75	6 days 09:00:00	3	name 5	{"a": 4}
2024-03-01	4	shop	46	43.75	\N	10	7 days 10:30:00	13	name 6	{"a": 0}
2024-03-02	5	\N	-18	60.00	\N	10.25	8 days 12:00:00	2	name 7	{"a": 1}
2024-03-03	0	web	19	76.25	1	10.5	9 days 13:30:00	16	name 8	{"a": 2}
\N	1	shop	56	92.50	1.00	10.75	10 days 15:00:00	9	name 9	{"a": 3}
2024-03-01	2	\N	-8	108.75	-2.125	11	00:00:00	4	name 10	{"a": 4}
2024-03-02	3	web	29	3.75	1000000000000000000000000000000	11.25	1 day 01:30:00	1	name 11	{"a": 0}
2024-03-03	4	shop	66	20.00	NaN	11.5	2 days 03:00:00	0	name 12	{"a": 1}
\N	5	\N	2	36.25	\N	11.75	3 days 04:30:00	1	name 13	{"a": 2}
2024-03-01	0	web	39	52.50	\N	12	4 days 06:00:00	4	name 14	{"a": 3}
2024-03-02	1	shop	76	68.75	1	12.25	5 days 07:30:00	9	name 15	{"a": 4}
2024-03-03	2	\N	12	85.00	1.00	12.5	6 days 09:00:00	16	name 16	{"a": 0}
\N	3	web	49	101.25	-2.125	12.75	7 days 10:30:00	2	name 0	{"a": 1}
2024-03-01	4	shop	\N	117.50	1000000000000000000000000000000	13	8 days 12:00:00	13	name 1	{"a": 2}
2024-03-02	5	\N	22	12.50	NaN	13.25	9 days 13:30:00	3	name 2	{"a": 3}
2024-03-03	0	web	59	28.75	\N	13.5	10 days 15:00:00	18	name 3	{"a": 4}
\N	1	shop	-5	45.00	\N	13.75	00:00:00	12	name 4	{"a": 0}
2024-03-01	2	\N	32	61.25	1	14	1 day 01:30:00	8	name 5	{"a": 1}
2024-03-02	3	web	69	77.50	1.00	14.25	2 days 03:00:00	6	name 6	{"a": 2}
2024-03-03	4	shop	5	93.75	-2.125	14.5	3 days 04:30:00	6	name 7	{"a": 3}
\N	5	\N	42	110.00	1000000000000000000000000000000	14.75	4 days 06:00:00	8	name 8	{"a": 4}
2024-03-01	0	web	79	5.00	NaN	15	5 days 07:30:00	12	name 9	{"a": 0}
2024-03-02	1	shop	15	21.25	\N	15.25	6 days 09:00:00	18	name 10	{"a": 1}
2024-03-03	2	\N	52	37.50	\N	15.5	7 days 10:30:00	3	name 11	{"a": 2}
\N	3	web	-12	53.75	1	15.75	8 days 12:00:00	13	name 12	{"a": 3}
2024-03-01	4	shop	25	70.00	1.00	16	9 days 13:30:00	2	name 13	{"a": 4}
2024-03-02	5	\N	62	86.25	-2.125	16.25	10 days 15:00:00	16	name 14	{"a": 0}
2024-03-03	0	web	-2	102.50	1000000000000000000000000000000	16.5	00:00:00	9	name 15	{"a": 1}
\N	1	shop	35	118.75	NaN	16.75	1 day 01:30:00	4	name 16	{"a": 2}
2024-03-01	2	\N	72	13.75	\N	17	2 days 03:00:00	1	name 0	{"a": 3}
2024-03-02	3	web	8	30.00	\N	17.25	3 days 04:30:00	0	name 1	{"a": 4}
2024-03-03	4	shop	45	46.25	1	17.5	4 days 06:00:00	1	name 2	{"a": 0}
\N	5	\N	-19	62.50	1.00	17.75	5 days 07:30:00	4	name 3	{"a": 1}
2024-03-01	0	web	18	78.75	-2.125	18	6 days 09:00:00	9	name 4	{"a": 2}
2024-03-02	1	shop	55	95.00	1000000000000000000000000000000	18.25	7 days 10:30:00	16	name 5	{"a": 3}
2024-03-03	2	\N	-9	111.25	NaN	18.5	8 days 12:00:00	2	name 6	{"a": 4}
\N	3	web	28	6.25	\N	18.75	9 days 13:30:00	13	name 7	{"a": 0}
2024-03-01	4	shop	65	22.50	\N	19	10 days 15:00:00	3	name 8	{"a": 1}
2024-03-02	5	\N	1	38.75	1	19.25	00:00:00	18	name 9	{"a": 2}
2024-03-03	0	web	38	55.00	1.00	19.5	1 day 01:30:00	12	name 10	{"a": 3}
\N	1	shop	75	71.25	-2.125	19.75	2 days 03:00:00	8	name 11	{"a": 4}
2024-03-01	2	\N	11	87.50	1000000000000000000000000000000	20	3 days 04:30:00	6	name 12	{"a": 0}
2024-03-02	3	web	48	103.75	NaN	20.25	4 days 06:00:00	6	name 13	{"a": 1}
2024-03-03	4	shop	-16	120.00	\N	20.5	5 days 07:30:00	8	name 14	{"a": 2}
\N	5	\N	21	15.00	\N	20.75	6 days 09:00:00	12	name 15	{"a": 3}
2024-03-01	0	web	58	31.25	1	21	7 days 10:30:00	18	name 16	{"a": 4}
2024-03-02	1	shop	-6	47.50	1.00	21.25	8 days 12:00:00	3	name 0	{"a": 0}
2024-03-03	2	\N	31	63.75	-2.125	21.5	9 days 13:30:00	13	name 1	{"a": 1}
\N	3	web	68	80.00	1000000000000000000000000000000	21.75	10 days 15:00:00	2	name 2	{"a": 2}
2024-03-01	4	shop	4	96.25	NaN	22	00:00:00	16	name 3	{"a": 3}
2024-03-02	5	\N	41	112.50	\N	0	1 day 01:30:00	9	name 4	{"a": 4}
2024-03-03	0	web	78	7.50	\N	0.25	2 days 03:00:00	4	name 5	{"a": 0}
\N	1	shop	14	23.75	1	0.5	3 days 04:30:00	1	name 6	{"a": 1}
2024-03-01	2	\N	51	40.00	1.00	0.75	4 days 06:00:00	0	name 7	{"a": 2}
2024-03-02	3	web	-13	56.25	-2.125	1	5 days 07:30:00	1	name 8	{"a": 3}
2024-03-03	4	shop	24	72.50	1000000000000000000000000000000	1.25	6 days 09:00:00	4	name 9	{"a": 4}
\N	5	\N	61	88.75	NaN	1.5	7 days 10:30:00	9	name 10	{"a": 0}
2024-03-01	0	web	-3	105.00	\N	1.75	8 days 12:00:00	16	name 11	{"a": 1}
2024-03-02	1	shop	34	0.00	\N	2	9 days 13:30:00	2	name 12	{"a": 2}
2024-03-03	2	\N	71	16.25	1	2.25	10 days 15:00:00	13	name 13	{"a": 3}
\N	3	web	7	32.50	1.00	2.5	00:00:00	3	name 14	{"a": 4}
2024-03-01	4	shop	44	48.75	-2.125	2.75	1 day 01:30:00	18	name 15	{"a": 0}
2024-03-02	5	\N	-20	65.00	1000000000000000000000000000000	3	2 days 03:00:00	12	name 16	{"a": 1}
2024-03-03	0	web	17	81.25	NaN	3.25	3 days 04:30:00	8	name 0	{"a": 2}
\N	1	shop	54	97.50	\N	3.5	4 days 06:00:00	6	name 1	{"a": 3}
2024-03-01	2	\N	-10	113.75	\N	3.75	5 days 07:30:00	6	name 2	{"a": 4}
2024-03-02	3	web	27	8.75	1	4	6 days 09:00:00	8	name 3	{"a": 0}
2024-03-03	4	shop	64	25.00	1.00	4.25	7 days 10:30:00	12	name 4	{"a": 1}
\N	5	\N	0	41.25	-2.125	4.5	8 days 12:00:00	18	name 5	{"a": 2}
2024-03-01	0	web	37	57.50	1000000000000000000000000000000	4.75	9 days 13:30:00	3	name 6	{"a": 3}
2024-03-02	1	shop	74	73.75	NaN	5	10 days 15:00:00	13	name 7	{"a": 4}
2024-03-03	2	\N	10	90.00	\N	5.25	00:00:00	2	name 8	{"a": 0}
\N	3	web	47	106.25	\N	5.5	1 day 01:30:00	16	name 9	{"a": 1}
2024-03-01	4	shop	-17	1.25	1	5.75	2 days 03:00:00	9	name 10	{"a": 2}
2024-03-02	5	\N	20	17.50	1.00	6	3 days 04:30:00	4	name 11	{"a": 3}
2024-03-03	0	web	57	33.75	-2.125	6.25	4 days 06:00:00	1	name 12	{"a": 4}
\N	1	shop	-7	50.00	1000000000000000000000000000000	6.5	5 days 07:30:00	0	name 13	{"a": 0}
2024-03-01	2	\N	30	66.25	NaN	6.75	6 days 09:00:00	1	name 14	{"a": 1}
2024-03-02	3	web	67	82.50	\N	7	7 days 10:30:00	4	name 15	{"a": 2}
2024-03-03	4	shop	3	98.75	\N	7.25	8 days 12:00:00	9	name 16	{"a": 3}
\N	5	\N	40	115.00	1	7.5	9 days 13:30:00	16	name 0	{"a": 4}
2024-03-01	0	web	77	10.00	1.00	7.75	10 days 15:00:00	2	name 1	{"a": 0}
\.


--
-- Data for Name: stores; Type: TABLE DATA; Schema: public; Owner: postgres
--

COPY public.stores (id, city) FROM stdin;
0	city 0
1	city 1
2	city 2
3	city 0
4	city 1
\.


--
-- Name: access_audit_id_seq; Type: SEQUENCE SET; Schema: cubegate; Owner: managed_service
--

SELECT pg_catalog.setval('cubegate.access_audit_id_seq', 1, true);


--
-- Name: access_rule_id_seq; Type: SEQUENCE SET; Schema: cubegate; Owner: managed_service
--

SELECT pg_catalog.setval('cubegate.access_rule_id_seq', 1, true);


--
-- Name: gateway_id_seq; Type: SEQUENCE SET; Schema: cubegate; Owner: managed_service
--

SELECT pg_catalog.setval('cubegate.gateway_id_seq', 1, true);


--
-- Name: job_id_seq; Type: SEQUENCE SET; Schema: cubegate; Owner: managed_service
--

SELECT pg_catalog.setval('cubegate.job_id_seq', 2, true);


--
-- Name: _sqlx_migrations _sqlx_migrations_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16421'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16421'::pg_catalog.oid);

ALTER TABLE ONLY cubegate._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);


--
-- Name: access_audit access_audit_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16842'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16842'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.access_audit
    ADD CONSTRAINT access_audit_pkey PRIMARY KEY (id);


--
-- Name: access_hidden_column access_hidden_column_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16821'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16821'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.access_hidden_column
    ADD CONSTRAINT access_hidden_column_pkey PRIMARY KEY (rule_id, schema_name, table_name, column_name);


--
-- Name: access_policy_lookup access_policy_lookup_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16809'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16809'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.access_policy_lookup
    ADD CONSTRAINT access_policy_lookup_pkey PRIMARY KEY (rule_id, schema_name, table_name);


--
-- Name: access_policy access_policy_name_key; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16797'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16797'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.access_policy
    ADD CONSTRAINT access_policy_name_key UNIQUE (name);


--
-- Name: access_policy access_policy_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16795'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16795'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.access_policy
    ADD CONSTRAINT access_policy_pkey PRIMARY KEY (rule_id);


--
-- Name: access_rule access_rule_cube_name_name_key; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16788'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16788'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.access_rule
    ADD CONSTRAINT access_rule_cube_name_name_key UNIQUE (cube_name, name);


--
-- Name: access_rule access_rule_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16786'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16786'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.access_rule
    ADD CONSTRAINT access_rule_pkey PRIMARY KEY (id);


--
-- Name: aggregation_group aggregation_group_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16622'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16622'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.aggregation_group
    ADD CONSTRAINT aggregation_group_pkey PRIMARY KEY (cube_id, "position");


--
-- Name: aggregation_rule aggregation_rule_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16635'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16635'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.aggregation_rule
    ADD CONSTRAINT aggregation_rule_pkey PRIMARY KEY (cube_id, aggregation_group, "position");


--
-- Name: build build_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16661'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16661'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.build
    ADD CONSTRAINT build_pkey PRIMARY KEY (cube_id);


--
-- Name: build_relation build_relation_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16673'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16673'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.build_relation
    ADD CONSTRAINT build_relation_pkey PRIMARY KEY (cube_id, model_table, relation_oid);


--
-- Name: cube cube_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16461'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16461'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.cube
    ADD CONSTRAINT cube_pkey PRIMARY KEY (id);


--
-- Name: cube cube_replaces_key; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16463'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16463'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.cube
    ADD CONSTRAINT cube_replaces_key UNIQUE (replaces);


--
-- Name: cuboid_file cuboid_file_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16719'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16719'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.cuboid_file
    ADD CONSTRAINT cuboid_file_pkey PRIMARY KEY (segment_id, "position");


--
-- Name: cuboid cuboid_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16691'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16691'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.cuboid
    ADD CONSTRAINT cuboid_pkey PRIMARY KEY (cube_id, "position");


--
-- Name: declared_order declared_order_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16610'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16610'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.declared_order
    ADD CONSTRAINT declared_order_pkey PRIMARY KEY (cube_id, "position");


--
-- Name: dictionary_file dictionary_file_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16733'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16733'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.dictionary_file
    ADD CONSTRAINT dictionary_file_pkey PRIMARY KEY (cube_id, "position");


--
-- Name: dimension dimension_cube_id_name_key; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16560'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16560'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.dimension
    ADD CONSTRAINT dimension_cube_id_name_key UNIQUE (cube_id, name);


--
-- Name: dimension dimension_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16558'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16558'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.dimension
    ADD CONSTRAINT dimension_pkey PRIMARY KEY (cube_id, "position");


--
-- Name: expression_column expression_column_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16540'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16540'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.expression_column
    ADD CONSTRAINT expression_column_pkey PRIMARY KEY (cube_id, expression, "position");


--
-- Name: expression expression_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16528'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16528'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.expression
    ADD CONSTRAINT expression_pkey PRIMARY KEY (cube_id, "position");


--
-- Name: gateway gateway_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16442'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16442'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.gateway
    ADD CONSTRAINT gateway_pkey PRIMARY KEY (id);


--
-- Name: instance instance_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16430'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16430'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.instance
    ADD CONSTRAINT instance_pkey PRIMARY KEY (is_only_row);


--
-- Name: job job_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16766'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16766'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.job
    ADD CONSTRAINT job_pkey PRIMARY KEY (id);


--
-- Name: join_key join_key_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16510'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16510'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.join_key
    ADD CONSTRAINT join_key_pkey PRIMARY KEY (cube_id, lookup, "position");


--
-- Name: measure measure_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16587'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16587'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.measure
    ADD CONSTRAINT measure_pkey PRIMARY KEY (cube_id, "position");


--
-- Name: model model_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16482'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16482'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.model
    ADD CONSTRAINT model_pkey PRIMARY KEY (cube_id);


--
-- Name: model_table model_table_cube_id_alias_key; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16497'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16497'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.model_table
    ADD CONSTRAINT model_table_cube_id_alias_key UNIQUE (cube_id, alias);


--
-- Name: model_table model_table_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16495'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16495'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.model_table
    ADD CONSTRAINT model_table_pkey PRIMARY KEY (cube_id, "position");


--
-- Name: query query_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16851'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16851'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.query
    ADD CONSTRAINT query_pkey PRIMARY KEY (id);


--
-- Name: query_scan query_scan_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16859'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16859'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.query_scan
    ADD CONSTRAINT query_scan_pkey PRIMARY KEY (query_id, "position");


--
-- Name: routine routine_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16647'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16647'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.routine
    ADD CONSTRAINT routine_pkey PRIMARY KEY (cube_id, signature);


--
-- Name: segment segment_pkey; Type: CONSTRAINT; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16704'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16704'::pg_catalog.oid);

ALTER TABLE ONLY cubegate.segment
    ADD CONSTRAINT segment_pkey PRIMARY KEY (id);


--
-- Name: change_epoch change_epoch_pkey; Type: CONSTRAINT; Schema: cubegate_tracking; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16926'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16926'::pg_catalog.oid);

ALTER TABLE ONLY cubegate_tracking.change_epoch
    ADD CONSTRAINT change_epoch_pkey PRIMARY KEY (cube);


--
-- Name: stores stores_pkey; Type: CONSTRAINT; Schema: public; Owner: postgres
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16391'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16391'::pg_catalog.oid);

ALTER TABLE ONLY public.stores
    ADD CONSTRAINT stores_pkey PRIMARY KEY (id);


--
-- Name: access_grant_role_name_schema_name_table_name_idx; Type: INDEX; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16833'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16833'::pg_catalog.oid);

CREATE INDEX access_grant_role_name_schema_name_table_name_idx ON cubegate.access_grant USING btree (role_name, schema_name, table_name);


--
-- Name: cube_name_key; Type: INDEX; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16475'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16475'::pg_catalog.oid);

CREATE UNIQUE INDEX cube_name_key ON cubegate.cube USING btree (name) WHERE (replaces IS NULL);


--
-- Name: job_cube_id_id_idx; Type: INDEX; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16778'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16778'::pg_catalog.oid);

CREATE INDEX job_cube_id_id_idx ON cubegate.job USING btree (cube_id, id);


--
-- Name: query_at_idx; Type: INDEX; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16853'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16853'::pg_catalog.oid);

CREATE INDEX query_at_idx ON cubegate.query USING btree (at);


--
-- Name: segment_cube_id_idx; Type: INDEX; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16711'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16711'::pg_catalog.oid);

CREATE INDEX segment_cube_id_idx ON cubegate.segment USING btree (cube_id);


--
-- Name: suspect_range_cube_id_idx; Type: INDEX; Schema: cubegate; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16874'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16874'::pg_catalog.oid);

CREATE INDEX suspect_range_cube_id_idx ON cubegate.suspect_range USING btree (cube_id);


--
-- Name: change_log_cube_xid_idx; Type: INDEX; Schema: cubegate_tracking; Owner: managed_service
--


-- For binary upgrade, must preserve pg_class oids and relfilenodes
SELECT pg_catalog.binary_upgrade_set_next_index_pg_class_oid('16919'::pg_catalog.oid);
SELECT pg_catalog.binary_upgrade_set_next_index_relfilenode('16919'::pg_catalog.oid);

CREATE INDEX change_log_cube_xid_idx ON cubegate_tracking.change_log USING btree (cube, xid);


--
-- Name: visits cubegate_04a8f472e53f7221_0_delete_16398; Type: TRIGGER; Schema: public; Owner: postgres
--

CREATE TRIGGER cubegate_04a8f472e53f7221_0_delete_16398 AFTER DELETE ON public.visits REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT EXECUTE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_delete();

ALTER TABLE public.visits ENABLE ALWAYS TRIGGER cubegate_04a8f472e53f7221_0_delete_16398;


--
-- Name: early_visits cubegate_04a8f472e53f7221_0_delete_16401; Type: TRIGGER; Schema: public; Owner: postgres
--

CREATE TRIGGER cubegate_04a8f472e53f7221_0_delete_16401 AFTER DELETE ON public.early_visits REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT EXECUTE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_delete();

ALTER TABLE public.early_visits ENABLE ALWAYS TRIGGER cubegate_04a8f472e53f7221_0_delete_16401;


--
-- Name: other_visits cubegate_04a8f472e53f7221_0_delete_16406; Type: TRIGGER; Schema: public; Owner: postgres
--

CREATE TRIGGER cubegate_04a8f472e53f7221_0_delete_16406 AFTER DELETE ON public.other_visits REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT EXECUTE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_delete();

ALTER TABLE public.other_visits ENABLE ALWAYS TRIGGER cubegate_04a8f472e53f7221_0_delete_16406;


--
-- Name: visits cubegate_04a8f472e53f7221_0_insert_16398; Type: TRIGGER; Schema: public; Owner: postgres
--

CREATE TRIGGER cubegate_04a8f472e53f7221_0_insert_16398 AFTER INSERT ON public.visits REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_insert();

ALTER TABLE public.visits ENABLE ALWAYS TRIGGER cubegate_04a8f472e53f7221_0_insert_16398;


--
-- Name: early_visits cubegate_04a8f472e53f7221_0_insert_16401; Type: TRIGGER; Schema: public; Owner: postgres
--

CREATE TRIGGER cubegate_04a8f472e53f7221_0_insert_16401 AFTER INSERT ON public.early_visits REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_insert();

ALTER TABLE public.early_visits ENABLE ALWAYS TRIGGER cubegate_04a8f472e53f7221_0_insert_16401;


--
-- Name: other_visits cubegate_04a8f472e53f7221_0_insert_16406; Type: TRIGGER; Schema: public; Owner: postgres
--

CREATE TRIGGER cubegate_04a8f472e53f7221_0_insert_16406 AFTER INSERT ON public.other_visits REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_insert();

ALTER TABLE public.other_visits ENABLE ALWAYS TRIGGER cubegate_04a8f472e53f7221_0_insert_16406;


--
-- Name: visits cubegate_04a8f472e53f7221_0_move_16398; Type: TRIGGER; Schema: public; Owner: postgres
--

CREATE TRIGGER cubegate_04a8f472e53f7221_0_move_16398 AFTER UPDATE OF day ON public.visits FOR EACH STATEMENT EXECUTE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_move();

ALTER TABLE public.visits ENABLE ALWAYS TRIGGER cubegate_04a8f472e53f7221_0_move_16398;


--
-- Name: early_visits cubegate_04a8f472e53f7221_0_routed_16401_16398; Type: TRIGGER; Schema: public; Owner: postgres
--

CREATE TRIGGER cubegate_04a8f472e53f7221_0_routed_16401_16398 AFTER INSERT OR DELETE OR UPDATE ON public.early_visits FOR EACH ROW WHEN (((pg_partition_root(('16398'::oid)::regclass))::oid <> '16398'::oid)) EXECUTE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_routed();

ALTER TABLE public.early_visits ENABLE ALWAYS TRIGGER cubegate_04a8f472e53f7221_0_routed_16401_16398;


--
-- Name: other_visits cubegate_04a8f472e53f7221_0_routed_16406_16398; Type: TRIGGER; Schema: public; Owner: postgres
--

CREATE TRIGGER cubegate_04a8f472e53f7221_0_routed_16406_16398 AFTER INSERT OR DELETE OR UPDATE ON public.other_visits FOR EACH ROW WHEN (((pg_partition_root(('16398'::oid)::regclass))::oid <> '16398'::oid)) EXECUTE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_routed();

ALTER TABLE public.other_visits ENABLE ALWAYS TRIGGER cubegate_04a8f472e53f7221_0_routed_16406_16398;


--
-- Name: visits cubegate_04a8f472e53f7221_0_update_16398; Type: TRIGGER; Schema: public; Owner: postgres
--

CREATE TRIGGER cubegate_04a8f472e53f7221_0_update_16398 AFTER UPDATE ON public.visits REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_update();

ALTER TABLE public.visits ENABLE ALWAYS TRIGGER cubegate_04a8f472e53f7221_0_update_16398;


--
-- Name: early_visits cubegate_04a8f472e53f7221_0_update_16401; Type: TRIGGER; Schema: public; Owner: postgres
--

CREATE TRIGGER cubegate_04a8f472e53f7221_0_update_16401 AFTER UPDATE ON public.early_visits REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_update();

ALTER TABLE public.early_visits ENABLE ALWAYS TRIGGER cubegate_04a8f472e53f7221_0_update_16401;


--
-- Name: other_visits cubegate_04a8f472e53f7221_0_update_16406; Type: TRIGGER; Schema: public; Owner: postgres
--

CREATE TRIGGER cubegate_04a8f472e53f7221_0_update_16406 AFTER UPDATE ON public.other_visits REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_update();

ALTER TABLE public.other_visits ENABLE ALWAYS TRIGGER cubegate_04a8f472e53f7221_0_update_16406;


--
-- Name: stores cubegate_04a8f472e53f7221_1_delete_16386; Type: TRIGGER; Schema: public; Owner: postgres
--

CREATE TRIGGER cubegate_04a8f472e53f7221_1_delete_16386 AFTER DELETE ON public.stores REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT EXECUTE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_delete();

ALTER TABLE public.stores ENABLE ALWAYS TRIGGER cubegate_04a8f472e53f7221_1_delete_16386;


--
-- Name: stores cubegate_04a8f472e53f7221_1_heir_16386; Type: TRIGGER; Schema: public; Owner: postgres
--

CREATE TRIGGER cubegate_04a8f472e53f7221_1_heir_16386 AFTER DELETE OR UPDATE ON public.stores FOR EACH ROW WHEN ((current_setting('cubegate.cubegate_04a8f472e53f7221_1_seen'::text, true) IS DISTINCT FROM 'on'::text)) EXECUTE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_heir();

ALTER TABLE public.stores ENABLE ALWAYS TRIGGER cubegate_04a8f472e53f7221_1_heir_16386;


--
-- Name: stores cubegate_04a8f472e53f7221_1_insert_16386; Type: TRIGGER; Schema: public; Owner: postgres
--

CREATE TRIGGER cubegate_04a8f472e53f7221_1_insert_16386 AFTER INSERT ON public.stores REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_insert();

ALTER TABLE public.stores ENABLE ALWAYS TRIGGER cubegate_04a8f472e53f7221_1_insert_16386;


--
-- Name: stores cubegate_04a8f472e53f7221_1_routed_16386_16386; Type: TRIGGER; Schema: public; Owner: postgres
--

CREATE TRIGGER cubegate_04a8f472e53f7221_1_routed_16386_16386 AFTER INSERT OR DELETE OR UPDATE ON public.stores FOR EACH ROW WHEN (((pg_partition_root(('16386'::oid)::regclass))::oid <> '16386'::oid)) EXECUTE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_routed();

ALTER TABLE public.stores ENABLE ALWAYS TRIGGER cubegate_04a8f472e53f7221_1_routed_16386_16386;


--
-- Name: stores cubegate_04a8f472e53f7221_1_start_16386; Type: TRIGGER; Schema: public; Owner: postgres
--

CREATE TRIGGER cubegate_04a8f472e53f7221_1_start_16386 BEFORE DELETE OR UPDATE ON public.stores FOR EACH STATEMENT EXECUTE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_start();

ALTER TABLE public.stores ENABLE ALWAYS TRIGGER cubegate_04a8f472e53f7221_1_start_16386;


--
-- Name: stores cubegate_04a8f472e53f7221_1_update_16386; Type: TRIGGER; Schema: public; Owner: postgres
--

CREATE TRIGGER cubegate_04a8f472e53f7221_1_update_16386 AFTER UPDATE ON public.stores REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_update();

ALTER TABLE public.stores ENABLE ALWAYS TRIGGER cubegate_04a8f472e53f7221_1_update_16386;


--
-- Name: access_hidden_column access_hidden_column_rule_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.access_hidden_column
    ADD CONSTRAINT access_hidden_column_rule_id_fkey FOREIGN KEY (rule_id) REFERENCES cubegate.access_rule(id) ON DELETE CASCADE;


--
-- Name: access_policy_lookup access_policy_lookup_rule_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.access_policy_lookup
    ADD CONSTRAINT access_policy_lookup_rule_id_fkey FOREIGN KEY (rule_id) REFERENCES cubegate.access_policy(rule_id) ON DELETE CASCADE;


--
-- Name: access_policy access_policy_rule_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.access_policy
    ADD CONSTRAINT access_policy_rule_id_fkey FOREIGN KEY (rule_id) REFERENCES cubegate.access_rule(id) ON DELETE CASCADE;


--
-- Name: aggregation_group aggregation_group_cube_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.aggregation_group
    ADD CONSTRAINT aggregation_group_cube_id_fkey FOREIGN KEY (cube_id) REFERENCES cubegate.model(cube_id) ON DELETE CASCADE;


--
-- Name: aggregation_rule aggregation_rule_cube_id_aggregation_group_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.aggregation_rule
    ADD CONSTRAINT aggregation_rule_cube_id_aggregation_group_fkey FOREIGN KEY (cube_id, aggregation_group) REFERENCES cubegate.aggregation_group(cube_id, "position") ON DELETE CASCADE;


--
-- Name: build build_cube_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.build
    ADD CONSTRAINT build_cube_id_fkey FOREIGN KEY (cube_id) REFERENCES cubegate.model(cube_id) ON DELETE CASCADE;


--
-- Name: build_relation build_relation_cube_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.build_relation
    ADD CONSTRAINT build_relation_cube_id_fkey FOREIGN KEY (cube_id) REFERENCES cubegate.build(cube_id) ON DELETE CASCADE;


--
-- Name: build_relation build_relation_cube_id_model_table_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.build_relation
    ADD CONSTRAINT build_relation_cube_id_model_table_fkey FOREIGN KEY (cube_id, model_table) REFERENCES cubegate.model_table(cube_id, "position") ON DELETE CASCADE;


--
-- Name: cube cube_builder_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.cube
    ADD CONSTRAINT cube_builder_fkey FOREIGN KEY (builder) REFERENCES cubegate.gateway(id) ON DELETE SET NULL;


--
-- Name: cube cube_replaces_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.cube
    ADD CONSTRAINT cube_replaces_fkey FOREIGN KEY (replaces) REFERENCES cubegate.cube(id) ON DELETE SET NULL;


--
-- Name: cuboid cuboid_cube_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.cuboid
    ADD CONSTRAINT cuboid_cube_id_fkey FOREIGN KEY (cube_id) REFERENCES cubegate.build(cube_id) ON DELETE CASCADE;


--
-- Name: cuboid_file cuboid_file_segment_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.cuboid_file
    ADD CONSTRAINT cuboid_file_segment_id_fkey FOREIGN KEY (segment_id) REFERENCES cubegate.segment(id) ON DELETE CASCADE;


--
-- Name: declared_order declared_order_cube_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.declared_order
    ADD CONSTRAINT declared_order_cube_id_fkey FOREIGN KEY (cube_id) REFERENCES cubegate.model(cube_id) ON DELETE CASCADE;


--
-- Name: dictionary_file dictionary_file_cube_id_dimension_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.dictionary_file
    ADD CONSTRAINT dictionary_file_cube_id_dimension_fkey FOREIGN KEY (cube_id, dimension) REFERENCES cubegate.dimension(cube_id, "position") ON DELETE CASCADE;


--
-- Name: dictionary_file dictionary_file_cube_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.dictionary_file
    ADD CONSTRAINT dictionary_file_cube_id_fkey FOREIGN KEY (cube_id) REFERENCES cubegate.build(cube_id) ON DELETE CASCADE;


--
-- Name: dictionary_file dictionary_file_cube_id_measure_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.dictionary_file
    ADD CONSTRAINT dictionary_file_cube_id_measure_fkey FOREIGN KEY (cube_id, measure) REFERENCES cubegate.measure(cube_id, "position") ON DELETE CASCADE;


--
-- Name: dimension dimension_cube_id_expression_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.dimension
    ADD CONSTRAINT dimension_cube_id_expression_fkey FOREIGN KEY (cube_id, expression) REFERENCES cubegate.expression(cube_id, "position") ON DELETE CASCADE;


--
-- Name: dimension dimension_cube_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.dimension
    ADD CONSTRAINT dimension_cube_id_fkey FOREIGN KEY (cube_id) REFERENCES cubegate.model(cube_id) ON DELETE CASCADE;


--
-- Name: dimension dimension_cube_id_matched_lookup_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.dimension
    ADD CONSTRAINT dimension_cube_id_matched_lookup_fkey FOREIGN KEY (cube_id, matched_lookup) REFERENCES cubegate.model_table(cube_id, "position") ON DELETE CASCADE;


--
-- Name: expression_column expression_column_cube_id_expression_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.expression_column
    ADD CONSTRAINT expression_column_cube_id_expression_fkey FOREIGN KEY (cube_id, expression) REFERENCES cubegate.expression(cube_id, "position") ON DELETE CASCADE;


--
-- Name: expression_column expression_column_cube_id_model_table_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.expression_column
    ADD CONSTRAINT expression_column_cube_id_model_table_fkey FOREIGN KEY (cube_id, model_table) REFERENCES cubegate.model_table(cube_id, "position") ON DELETE CASCADE;


--
-- Name: expression expression_cube_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.expression
    ADD CONSTRAINT expression_cube_id_fkey FOREIGN KEY (cube_id) REFERENCES cubegate.model(cube_id) ON DELETE CASCADE;


--
-- Name: job job_cube_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.job
    ADD CONSTRAINT job_cube_id_fkey FOREIGN KEY (cube_id) REFERENCES cubegate.cube(id) ON DELETE CASCADE;


--
-- Name: job job_gateway_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.job
    ADD CONSTRAINT job_gateway_fkey FOREIGN KEY (gateway) REFERENCES cubegate.gateway(id) ON DELETE SET NULL;


--
-- Name: join_key join_key_cube_id_lookup_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.join_key
    ADD CONSTRAINT join_key_cube_id_lookup_fkey FOREIGN KEY (cube_id, lookup) REFERENCES cubegate.model_table(cube_id, "position") ON DELETE CASCADE;


--
-- Name: join_key join_key_cube_id_parent_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.join_key
    ADD CONSTRAINT join_key_cube_id_parent_fkey FOREIGN KEY (cube_id, parent) REFERENCES cubegate.model_table(cube_id, "position") ON DELETE CASCADE;


--
-- Name: measure measure_cube_id_expression_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.measure
    ADD CONSTRAINT measure_cube_id_expression_fkey FOREIGN KEY (cube_id, expression) REFERENCES cubegate.expression(cube_id, "position") ON DELETE CASCADE;


--
-- Name: measure measure_cube_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.measure
    ADD CONSTRAINT measure_cube_id_fkey FOREIGN KEY (cube_id) REFERENCES cubegate.model(cube_id) ON DELETE CASCADE;


--
-- Name: measure measure_cube_id_key_expression_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.measure
    ADD CONSTRAINT measure_cube_id_key_expression_fkey FOREIGN KEY (cube_id, key_expression) REFERENCES cubegate.expression(cube_id, "position") ON DELETE CASCADE;


--
-- Name: model model_cube_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.model
    ADD CONSTRAINT model_cube_id_fkey FOREIGN KEY (cube_id) REFERENCES cubegate.cube(id) ON DELETE CASCADE;


--
-- Name: model_table model_table_cube_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.model_table
    ADD CONSTRAINT model_table_cube_id_fkey FOREIGN KEY (cube_id) REFERENCES cubegate.model(cube_id) ON DELETE CASCADE;


--
-- Name: query_scan query_scan_query_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.query_scan
    ADD CONSTRAINT query_scan_query_id_fkey FOREIGN KEY (query_id) REFERENCES cubegate.query(id) ON DELETE CASCADE;


--
-- Name: routine routine_cube_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.routine
    ADD CONSTRAINT routine_cube_id_fkey FOREIGN KEY (cube_id) REFERENCES cubegate.model(cube_id) ON DELETE CASCADE;


--
-- Name: segment segment_cube_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.segment
    ADD CONSTRAINT segment_cube_id_fkey FOREIGN KEY (cube_id) REFERENCES cubegate.build(cube_id) ON DELETE CASCADE;


--
-- Name: suspect_range suspect_range_cube_id_fkey; Type: FK CONSTRAINT; Schema: cubegate; Owner: managed_service
--

ALTER TABLE ONLY cubegate.suspect_range
    ADD CONSTRAINT suspect_range_cube_id_fkey FOREIGN KEY (cube_id) REFERENCES cubegate.build(cube_id) ON DELETE CASCADE;


--
-- Name: visits cubegate_allow_all; Type: POLICY; Schema: public; Owner: postgres
--

CREATE POLICY cubegate_allow_all ON public.visits USING (true);


--
-- Name: visits cubegate_rule_47bfbb08ccdd5b03; Type: POLICY; Schema: public; Owner: postgres
--

CREATE POLICY cubegate_rule_47bfbb08ccdd5b03 ON public.visits AS RESTRICTIVE TO analyst USING ((store < 3)) WITH CHECK (true);


--
-- Name: visits; Type: ROW SECURITY; Schema: public; Owner: postgres
--

ALTER TABLE public.visits ENABLE ROW LEVEL SECURITY;

--
-- Name: FUNCTION cubegate_04a8f472e53f7221_0_any(); Type: ACL; Schema: cubegate_tracking; Owner: managed_service
--

REVOKE ALL ON FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_any() FROM PUBLIC;


--
-- Name: FUNCTION cubegate_04a8f472e53f7221_0_delete(); Type: ACL; Schema: cubegate_tracking; Owner: managed_service
--

REVOKE ALL ON FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_delete() FROM PUBLIC;


--
-- Name: FUNCTION cubegate_04a8f472e53f7221_0_heir(); Type: ACL; Schema: cubegate_tracking; Owner: managed_service
--

REVOKE ALL ON FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_heir() FROM PUBLIC;


--
-- Name: FUNCTION cubegate_04a8f472e53f7221_0_insert(); Type: ACL; Schema: cubegate_tracking; Owner: managed_service
--

REVOKE ALL ON FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_insert() FROM PUBLIC;


--
-- Name: FUNCTION cubegate_04a8f472e53f7221_0_move(); Type: ACL; Schema: cubegate_tracking; Owner: managed_service
--

REVOKE ALL ON FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_move() FROM PUBLIC;


--
-- Name: FUNCTION cubegate_04a8f472e53f7221_0_routed(); Type: ACL; Schema: cubegate_tracking; Owner: managed_service
--

REVOKE ALL ON FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_routed() FROM PUBLIC;


--
-- Name: FUNCTION cubegate_04a8f472e53f7221_0_shuffle(); Type: ACL; Schema: cubegate_tracking; Owner: managed_service
--

REVOKE ALL ON FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_shuffle() FROM PUBLIC;


--
-- Name: FUNCTION cubegate_04a8f472e53f7221_0_start(); Type: ACL; Schema: cubegate_tracking; Owner: managed_service
--

REVOKE ALL ON FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_start() FROM PUBLIC;


--
-- Name: FUNCTION cubegate_04a8f472e53f7221_0_update(); Type: ACL; Schema: cubegate_tracking; Owner: managed_service
--

REVOKE ALL ON FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_0_update() FROM PUBLIC;


--
-- Name: FUNCTION cubegate_04a8f472e53f7221_1_any(); Type: ACL; Schema: cubegate_tracking; Owner: managed_service
--

REVOKE ALL ON FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_any() FROM PUBLIC;


--
-- Name: FUNCTION cubegate_04a8f472e53f7221_1_delete(); Type: ACL; Schema: cubegate_tracking; Owner: managed_service
--

REVOKE ALL ON FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_delete() FROM PUBLIC;


--
-- Name: FUNCTION cubegate_04a8f472e53f7221_1_heir(); Type: ACL; Schema: cubegate_tracking; Owner: managed_service
--

REVOKE ALL ON FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_heir() FROM PUBLIC;


--
-- Name: FUNCTION cubegate_04a8f472e53f7221_1_insert(); Type: ACL; Schema: cubegate_tracking; Owner: managed_service
--

REVOKE ALL ON FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_insert() FROM PUBLIC;


--
-- Name: FUNCTION cubegate_04a8f472e53f7221_1_move(); Type: ACL; Schema: cubegate_tracking; Owner: managed_service
--

REVOKE ALL ON FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_move() FROM PUBLIC;


--
-- Name: FUNCTION cubegate_04a8f472e53f7221_1_routed(); Type: ACL; Schema: cubegate_tracking; Owner: managed_service
--

REVOKE ALL ON FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_routed() FROM PUBLIC;


--
-- Name: FUNCTION cubegate_04a8f472e53f7221_1_shuffle(); Type: ACL; Schema: cubegate_tracking; Owner: managed_service
--

REVOKE ALL ON FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_shuffle() FROM PUBLIC;


--
-- Name: FUNCTION cubegate_04a8f472e53f7221_1_start(); Type: ACL; Schema: cubegate_tracking; Owner: managed_service
--

REVOKE ALL ON FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_start() FROM PUBLIC;


--
-- Name: FUNCTION cubegate_04a8f472e53f7221_1_update(); Type: ACL; Schema: cubegate_tracking; Owner: managed_service
--

REVOKE ALL ON FUNCTION cubegate_tracking.cubegate_04a8f472e53f7221_1_update() FROM PUBLIC;


--
-- Name: TABLE visits; Type: ACL; Schema: public; Owner: postgres
--

GRANT SELECT ON TABLE public.visits TO analyst;


--
-- Name: TABLE sales; Type: ACL; Schema: public; Owner: postgres
--

GRANT SELECT ON TABLE public.sales TO analyst;


--
-- Name: TABLE stores; Type: ACL; Schema: public; Owner: postgres
--

GRANT SELECT ON TABLE public.stores TO analyst;


--
-- PostgreSQL database dump complete
--


--
-- PostgreSQL database cluster dump complete
--

