"""psqlODBC as Tableau is reported to use it: temp-table probes and filters, with and without cursors."""

import sys
from contextlib import closing
from datetime import date
from itertools import product
from urllib.parse import urlsplit

import pyodbc

PROBES = [
    'CREATE LOCAL TEMPORARY TABLE "#Tableau_1_Connect_Check" ("COL" INTEGER) ON COMMIT PRESERVE ROWS',
    'DROP TABLE "#Tableau_1_Connect_Check"',
    'CREATE LOCAL TEMPORARY TABLE "#Tableau_2_Filter" ("X_origin" VARCHAR(3)) ON COMMIT PRESERVE ROWS',
    """INSERT INTO "#Tableau_2_Filter" VALUES ('EWR'), ('LGA')""",
]
WITH_PARAMETERS = """
    SELECT carrier, day, SUM(1), AVG(CAST(delay AS DOUBLE PRECISION)), SUM(distance) FROM trips
    WHERE origin = ? AND day >= ? GROUP BY 1, 2 ORDER BY 1, 2"""
WITH_TEMP_TABLE = """
    SELECT CAST("trips"."carrier" AS TEXT) AS "carrier", SUM("trips"."distance") AS "sum:distance:ok"
    FROM "public"."trips" "trips"
      INNER JOIN "#Tableau_2_Filter" "Filter_1" ON ("trips"."origin" = "Filter_1"."X_origin")
    GROUP BY 1 HAVING (COUNT(1) > 0) ORDER BY 1 /* { "tableau-query-origins": "Data" } */"""


def session(settings: str, autocommit: bool) -> None:
    with closing(pyodbc.connect(settings, autocommit=autocommit)) as connection:
        cursor = connection.cursor()
        for probe in PROBES:
            cursor.execute(probe)
        connection.commit()
        for origin in ("JFK", "LGA"):
            cursor.execute(WITH_PARAMETERS, origin, date(2013, 1, 30))
            print(cursor.description, cursor.fetchall())
        cursor.execute(WITH_TEMP_TABLE)
        print(cursor.description, cursor.fetchall())
        connection.commit()


def main(url: str) -> None:
    parts = urlsplit(url)
    server = f"Server={parts.hostname};Port={parts.port};Database={parts.path[1:]};Uid={parts.username}"
    for cursors, autocommit in product((0, 1), (True, False)):
        session(f"Driver={{PostgreSQL Unicode}};{server};UseDeclareFetch={cursors};Fetch=10", autocommit)


if __name__ == "__main__":
    main(sys.argv[1])
