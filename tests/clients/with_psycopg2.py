"""psycopg2 as Superset uses it: simple queries with inlined parameters, in a transaction on a new connection."""

import sys
from contextlib import closing
from datetime import UTC, date, datetime

import psycopg2

QUERY = """
    SELECT carrier, DATE_TRUNC('WEEK', day) AS day, COUNT(*) AS count, AVG(delay) AS "AVG(delay)", SUM(hours)
    FROM trips WHERE day >= %s AND departed < %s AND origin IN %s GROUP BY carrier, DATE_TRUNC('WEEK', day)
    ORDER BY 1, 2 LIMIT 10000"""
PARAMETERS = (date(2013, 1, 5), datetime(2013, 2, 1, tzinfo=UTC), ("EWR", "JFK"))


def chart(url: str, zone: str) -> None:
    with closing(psycopg2.connect(url)) as connection, connection.cursor() as cursor:
        for probe in ("select pg_catalog.version()", "select current_schema()", "show transaction isolation level"):
            cursor.execute(probe)
        connection.rollback()
        cursor.execute('set search_path = "public"')
        cursor.execute("SET LOCAL TIME ZONE %s", (zone,))
        for _ in range(2):
            cursor.execute(QUERY, PARAMETERS)
            print(cursor.description, cursor.rowcount, cursor.fetchall(), connection.get_transaction_status())
            connection.rollback()


def named_cursor(url: str) -> None:
    with closing(psycopg2.connect(url)) as connection, connection.cursor("pages") as cursor:
        cursor.itersize = 7
        cursor.execute(QUERY, PARAMETERS)
        print(list(cursor))


if __name__ == "__main__":
    chart(sys.argv[1], "America/New_York")
    chart(sys.argv[1], "Asia/Kolkata")
    named_cursor(sys.argv[1])
