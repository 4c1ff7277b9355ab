-- With no CUBOID clause, the gateway chooses the cuboids.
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
PARTITION BY lo_orderdate;
