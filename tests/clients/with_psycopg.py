"""psycopg 3: typed parameters, automatic preparing, binary results, pipelines and server cursors."""

import sys
from datetime import UTC, date, datetime

import psycopg

QUERY = """
    SELECT carrier, count(*), avg(delay), sum(distance), sum(hours), min(day), max(departed) FROM trips
    WHERE origin = ANY(%s) AND carrier <> %s AND stops < %s AND day >= %s AND departed < %s GROUP BY 1 ORDER BY 1"""


def parameters(run: int) -> tuple[object, ...]:
    return (["EWR", "LGA"], "AA", 1 + run % 4, date(2013, 1, 1 + run), datetime(2013, 2, 1, tzinfo=UTC))


def repeated(connection: psycopg.Connection, binary: bool) -> None:
    """The driver prepares the statement on its sixth run, and deallocates it after a rollback."""
    for run in range(8):
        cursor = connection.execute(QUERY, parameters(run), binary=binary)
        print(cursor.description, cursor.statusmessage, cursor.fetchall())
    connection.rollback()


def pipeline(connection: psycopg.Connection) -> None:
    """Fetching sends Flush, and waits for the rows before any Sync."""
    with connection.pipeline():
        cursors = [connection.execute(QUERY, parameters(1)), connection.execute("SELECT 1")]
        cursors.append(connection.execute(QUERY, parameters(2)))
        print([cursor.fetchall() for cursor in cursors])
    connection.commit()


def server_cursor(connection: psycopg.Connection) -> None:
    with connection.cursor("pages") as cursor:
        cursor.execute(QUERY, parameters(3))
        print(cursor.description, cursor.fetchmany(1), cursor.fetchall())
    connection.commit()


def main(url: str) -> None:
    with psycopg.connect(url) as connection:
        repeated(connection, binary=False)
        repeated(connection, binary=True)
        pipeline(connection)
        server_cursor(connection)
        connection.autocommit = True
        pipeline(connection)


if __name__ == "__main__":
    main(sys.argv[1])
