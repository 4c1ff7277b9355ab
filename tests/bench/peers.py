"""Runs DuckDB or chdb for the benchmark: `peers.py ENGINE`, with one statement on each line of its input.

Each statement is answered with the milliseconds that it took and its number of rows. Results are fetched as Arrow
columns, so that no time goes into making Python objects.
"""

import sys
import time
from collections.abc import Callable


def open_duckdb() -> Callable[[str], int]:
    import duckdb

    connection = duckdb.connect()
    connection.execute("SET enable_progress_bar = false")

    def run(sql: str) -> int:
        relation = connection.sql(sql)
        return 0 if relation is None else int(relation.to_arrow_table().num_rows)

    return run


def open_chdb() -> Callable[[str], int]:
    import chdb.session

    session = chdb.session.Session()
    session.query("SET max_query_size = 1000000, output_format_arrow_compression_method = 'none'")
    return lambda sql: int(session.query(sql, "Arrow").rows_read())


def main() -> None:
    run = {"DuckDB": open_duckdb, "chdb": open_chdb}[sys.argv[1]]()
    for sql in sys.stdin:
        start = time.perf_counter()
        rows = run(sql)
        print((time.perf_counter() - start) * 1000, rows, flush=True)


if __name__ == "__main__":
    main()
