-- Model-written cubes for the three fact tables of TPC-H.
CREATE CUBE shipments
FROM lineitem
    JOIN orders ON o_orderkey = l_orderkey
    JOIN customer ON c_custkey = o_custkey
    JOIN nation cn ON cn.n_nationkey = c_nationkey
    JOIN region cr ON cr.r_regionkey = cn.n_regionkey
    JOIN supplier ON s_suppkey = l_suppkey
    JOIN nation sn ON sn.n_nationkey = s_nationkey
    JOIN region sr ON sr.r_regionkey = sn.n_regionkey
    JOIN part ON p_partkey = l_partkey
    JOIN partsupp ON ps_partkey = l_partkey AND ps_suppkey = l_suppkey
DIMENSIONS (
    l_shipdate, l_receiptdate, l_returnflag, l_linestatus, l_shipmode, l_shipinstruct, l_discount, l_quantity,
    l_commitdate < l_receiptdate AS is_late, l_shipdate < l_commitdate AS is_shipped_early,
    l_orderkey, l_partkey, l_suppkey, o_orderdate, o_orderpriority, o_shippriority, o_orderstatus, o_custkey, c_mktsegment,
    c_nationkey = s_nationkey AS is_domestic, cn.n_name AS customer_nation, cr.r_name AS customer_region,
    sn.n_name AS supplier_nation, sr.r_name AS supplier_region, p_type, p_brand, p_container, p_size
)
MEASURES (
    sum(l_quantity), sum(l_extendedprice), sum(l_discount), sum(l_extendedprice * l_discount),
    sum(l_extendedprice * (1 - l_discount)), sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)),
    sum(l_extendedprice * (1 - l_discount) - ps_supplycost * l_quantity)
)
PARTITION BY l_shipdate
CUBOID (l_shipdate, l_returnflag, l_linestatus)
CUBOID (l_shipdate, l_discount, l_quantity)
CUBOID (l_shipdate, p_type)
CUBOID (supplier_region, is_domestic, o_orderdate, supplier_nation)
CUBOID (supplier_nation, customer_nation, l_shipdate)
CUBOID (l_shipmode, is_late, is_shipped_early, l_receiptdate, o_orderpriority)
CUBOID (l_orderkey);

CREATE CUBE supplies
FROM partsupp JOIN supplier ON s_suppkey = ps_suppkey JOIN nation ON n_nationkey = s_nationkey
    JOIN region ON r_regionkey = n_regionkey JOIN part ON p_partkey = ps_partkey
DIMENSIONS (ps_partkey, ps_suppkey, ps_availqty, n_name, r_name, p_brand, p_type, p_size)
MEASURES (sum(ps_supplycost * ps_availqty), min(ps_supplycost));

CREATE CUBE purchases
FROM orders
DIMENSIONS (o_custkey, o_orderkey, o_orderdate, o_orderpriority, o_comment NOT LIKE '%special%requests%' AS is_ordinary)
CUBOID (o_custkey, is_ordinary);
