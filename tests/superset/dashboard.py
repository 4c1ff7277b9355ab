"""Opens a dashboard on the gateway in Chromium, and repeats each chart's request on a direct connection.

A query that misses the cube fails, because `cubegate.pushdown` is off for Superset's role.

    dashboard.py DIRECT_URL GATEWAY_URL SUPERSET_PORT SCREENSHOT
"""

import json
import shutil
import sys
from contextlib import closing
from typing import Any

import psycopg2
from charts import DATASETS, ROWS
from playwright.sync_api import sync_playwright
from server import PATIENCE_SECONDS, Json, Superset, running

CHART_COUNT = sum(map(len, ROWS))
GRID_COLUMNS = 12


def connection_to(url: str) -> Json:
    return {"database_name": "warehouse", "sqlalchemy_uri": url.replace("postgres://", "postgresql://")}


def add_datasets(superset: Superset, database: int) -> dict[str, int]:
    place = {"database": database, "schema": "public"}
    return {
        table: superset.create("dataset", {**place, "table_name": table, **rest}) for table, rest in DATASETS.items()
    }


def add_dashboard(superset: Superset, datasets: dict[str, int]) -> int:
    dashboard = superset.create("dashboard", {"dashboard_title": "New York flights, 2013", "published": True})
    layout: Json = {"DASHBOARD_VERSION_KEY": "v2", "ROOT_ID": {"type": "ROOT", "id": "ROOT_ID", "children": []}}

    def place(kind: str, key: str, parent: str, meta: Json) -> None:
        layout[key] = {"type": kind, "id": key, "children": [], "meta": meta}
        layout[parent]["children"].append(key)

    place("GRID", "GRID_ID", "ROOT_ID", {})
    for number, row in enumerate(ROWS):
        place("ROW", f"ROW-{number}", "GRID_ID", {"background": "BACKGROUND_TRANSPARENT"})
        for title, dataset, settings in row:
            source = {"datasource_id": datasets[dataset], "datasource_type": "table", "dashboards": [dashboard]}
            form = {"viz_type": settings["viz_type"], "params": json.dumps(settings)}
            chart = superset.create("chart", {"slice_name": title, **source, **form})
            size = {"width": GRID_COLUMNS // len(row), "height": 42 if number else 24}
            place("CHART", f"CHART-{chart}", f"ROW-{number}", {"chartId": chart, **size})
    superset.call("PUT", f"dashboard/{dashboard}", {"position_json": json.dumps(layout)})
    return dashboard


def open_dashboard(superset: Superset, dashboard: int, screenshot: str) -> list[tuple[Json, Json]]:
    """Each chart's request and the answer to it."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        cookies = superset.session.cookies.items()
        page.context.add_cookies([{"name": name, "value": value, "url": superset.url} for name, value in cookies])
        finished: list[Any] = []
        page.on("requestfinished", lambda request: finished.append(request))
        page.goto(f"{superset.url}/superset/dashboard/{dashboard}/?standalone=1")
        while len(charts := [request for request in finished if "/api/v1/chart/data" in request.url]) < CHART_COUNT:
            page.wait_for_event("requestfinished")
        # Charts animate into place, with no event at the end.
        page.wait_for_timeout(5000)
        page.screenshot(path=screenshot)
        return [(request.post_data_json, request.response().json()) for request in charts]


def rows_of(answer: Json) -> list[list[str]]:
    if "result" not in answer:
        raise RuntimeError(f"a chart failed: {answer}")
    return [sorted(map(json.dumps, result["data"])) for result in answer["result"]]


def main(direct_url: str, gateway_url: str, port: str, screenshot: str) -> None:
    with running(int(port)) as superset:
        database = superset.create("database", connection_to(gateway_url))
        dashboard = add_dashboard(superset, add_datasets(superset, database))
        # Not before now: to learn a virtual dataset's columns, Superset reads a row of it.
        with closing(psycopg2.connect(direct_url)) as connection, connection, connection.cursor() as cursor:
            cursor.execute("ALTER ROLE CURRENT_USER SET cubegate.pushdown = off")
        answers = open_dashboard(superset, dashboard, screenshot)
        superset.call("PUT", f"database/{database}", connection_to(direct_url))
        for request, answer in answers:
            rows, expected = rows_of(answer), rows_of(superset.call("POST", "chart/data", request | {"force": True}))
            chart = request["form_data"]["viz_type"]
            if rows != expected or not all(rows):
                raise RuntimeError(f"{chart}: {rows} through the gateway, {expected} directly")
            print(f"{chart}: {sum(map(len, rows))} rows from the cube, equal to PostgreSQL's")


if __name__ == "__main__":
    main(*sys.argv[1:])
