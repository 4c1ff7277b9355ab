DECLARE c CURSOR FOR WITH w AS (SELECT 1.5e3) SELECT k, sum(n) FILTER (WHERE k IN ($1, 'a')) /* x */
FROM f JOIN w ON true WHERE day > now() - interval '1' day GROUP BY ROLLUP (k) ORDER BY 1 LIMIT 2
