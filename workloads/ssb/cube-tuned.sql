-- The cube of cube.sql, with cuboids picked for the queries of queries.sql.
CREATE CUBE ssb
FROM lineorder
    JOIN dates ON lo_orderdate = d_datekey
    JOIN customer ON lo_custkey = c_custkey
    JOIN supplier ON lo_suppkey = s_suppkey
    JOIN part ON lo_partkey = p_partkey
DIMENSIONS (
    d_year, d_yearmonthnum, d_yearmonth, d_weeknuminyear,
    c_region, c_nation, c_city,
    s_region, s_nation, s_city,
    p_mfgr, p_category, p_brand1,
    lo_discount, lo_quantity
)
MEASURES (
    sum(lo_revenue), sum(lo_extendedprice * lo_discount), sum(lo_revenue - lo_supplycost)
)
PARTITION BY lo_orderdate
CUBOID (d_year, lo_discount, lo_quantity)
CUBOID (d_yearmonthnum, lo_discount, lo_quantity)
CUBOID (d_year, d_weeknuminyear, lo_discount, lo_quantity)
CUBOID (s_region, p_category, p_brand1, d_year)
CUBOID (c_region, s_region, d_year, c_nation, s_nation)
CUBOID (c_nation, s_nation, c_city, s_city, d_year)
CUBOID (c_city, s_city, d_year, d_yearmonth)
CUBOID (c_region, s_region, p_mfgr, d_year, c_nation)
CUBOID (c_region, s_region, p_mfgr, d_year, s_nation, p_category)
CUBOID (c_region, s_nation, p_category, d_year, s_city, p_brand1);
