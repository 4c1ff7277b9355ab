CREATE CUBE IF NOT EXISTS "c" FROM s.f x LEFT JOIN d ON (d.k = x.k AND j = x.j) JOIN e USING (k)
DIMENSIONS (a AS b, d.c[1], E'\n' || $t$ $t$) MEASURES (sum(a * (b)), count(DISTINCT c)) -- last
PARTITION BY x.day CUBOID (b) WITH (freshness = '15 min') NOWAIT
