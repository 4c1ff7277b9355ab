CREATE CUBE c FROM f WHERE a > 2 AND b IN ('x') DIMENSIONS (a, b) SHARD BY a DETAIL INDEX (f.id)
MEASURES (stddev(a), top_n(sum(a), b, 2), sum_last(a, b), count(DISTINCT (a, b)))
AGGREGATION GROUP (a, HIERARCHY (a, b), JOINT (a, b)) MAX DIMENSIONS 2;
ALTER CUBE c ADD DIMENSION (x AS y), DROP CUBOID (a)
