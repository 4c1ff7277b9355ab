"""Writes the tables and the queries of TPC-H or TPC-DS into a directory: tpc.py tpch|tpcds SCALE DIRECTORY."""

import sys
from importlib.resources import files
from pathlib import Path

import duckdb

# Each other table's first column is its key.
COMPOSITE_KEYS = {
    "lineitem": "l_orderkey, l_linenumber",
    "partsupp": "ps_partkey, ps_suppkey",
    "store_sales": "ss_item_sk, ss_ticket_number",
    "store_returns": "sr_item_sk, sr_ticket_number",
    "catalog_sales": "cs_item_sk, cs_order_number",
    "catalog_returns": "cr_item_sk, cr_order_number",
    "web_sales": "ws_item_sk, ws_order_number",
    "web_returns": "wr_item_sk, wr_order_number",
    "inventory": "inv_date_sk, inv_item_sk, inv_warehouse_sk",
}
INDEXES = {"lineitem": "l_partkey, l_suppkey", "orders": "o_custkey"}


def write_workload(benchmark: str, scale: float, directory: Path) -> None:
    database = duckdb.connect()
    extension = files(f"duckdb_extension_{benchmark}") / "extensions" / f"v{duckdb.__version__}"
    database.load_extension(str(extension / f"{benchmark}.duckdb_extension"))
    database.execute(f"CALL {'dbgen' if benchmark == 'tpch' else 'dsdgen'}(sf = {scale})")
    script = []
    for (table,) in database.execute("SHOW TABLES").fetchall():
        columns = database.execute(f"SELECT column_name, column_type FROM (DESCRIBE {table})").fetchall()
        database.execute(f"COPY {table} TO '{directory / table}.csv' (HEADER false)")
        script.append(f"CREATE TABLE {table} ({', '.join(' '.join(column) for column in columns)});")
        script.append(f"\\copy {table} FROM '{directory / table}.csv' (FORMAT csv)")
        script.append(f"ALTER TABLE {table} ADD PRIMARY KEY ({COMPOSITE_KEYS.get(table, columns[0][0])});")
        if table in INDEXES:
            script.append(f"CREATE INDEX ON {table} ({INDEXES[table]});")
    (directory / "load.sql").write_text("\n".join([*script, "VACUUM ANALYZE;"]))
    queries = database.execute(f"SELECT query_nr, query FROM {benchmark}_queries()").fetchall()
    (directory / "queries.sql").write_text("".join(f"-- name: {number}\n{sql}\n" for number, sql in queries))


if __name__ == "__main__":
    write_workload(sys.argv[1], float(sys.argv[2]), Path(sys.argv[3]))
