"""The dashboard's datasets and charts, as Superset's chart editor would save them."""

from server import Json

DATASETS: dict[str, Json] = {
    "flights": {},
    "named_flights": {
        "sql": """
            SELECT f.flight_date, f.origin, f.arr_delay, f.distance, al.name AS airline, ap.name AS airport
            FROM flights f
            LEFT JOIN airlines al ON al.carrier = f.carrier
            LEFT JOIN airports ap ON ap.faa = f.dest"""
    },
}


def metric(aggregate: str, column: str) -> Json:
    label = f"{aggregate}({column})"
    return {"expressionType": "SIMPLE", "aggregate": aggregate, "column": {"column_name": column}, "label": label}


def during(column: str, span: str) -> list[Json]:
    term = {"subject": column, "operator": "TEMPORAL_RANGE", "comparator": span}
    return [{"expressionType": "SIMPLE", "clause": "WHERE", **term}]


# Rows of charts: each has a title, a dataset and its settings.
ROWS: list[list[tuple[str, str, Json]]] = [
    [
        ("Flights", "flights", {"viz_type": "big_number_total", "metric": "count"}),
        ("Planes", "flights", {"viz_type": "big_number_total", "metric": metric("COUNT_DISTINCT", "tailnum")}),
        (
            "Miles a week, June to August",
            "flights",
            {
                "viz_type": "big_number",
                "metric": metric("SUM", "distance"),
                "x_axis": "flight_date",
                "time_grain_sqla": "P1W",
                "show_trend_line": True,
                "adhoc_filters": during("flight_date", "2013-06-03 : 2013-08-26"),
            },
        ),
    ],
    [
        (
            "Top five destinations by month",
            "flights",
            {
                "viz_type": "echarts_timeseries_line",
                "metrics": ["count"],
                "groupby": ["dest"],
                "limit": 5,
                "order_desc": True,
                "x_axis": "flight_date",
                "time_grain_sqla": "P1M",
                "show_legend": True,
            },
        ),
        (
            "Departure delay by week",
            "flights",
            {
                "viz_type": "echarts_timeseries_bar",
                "metrics": [metric("AVG", "dep_delay")],
                "x_axis": "time_hour",
                "time_grain_sqla": "P1W",
                "adhoc_filters": during("time_hour", "2013-01-07 : 2013-12-30"),
            },
        ),
    ],
    [
        ("Origins", "flights", {"viz_type": "pie", "metric": "count", "groupby": ["origin"]}),
        (
            "Airlines, from a virtual dataset",
            "named_flights",
            {
                "viz_type": "table",
                "query_mode": "aggregate",
                "groupby": ["airline"],
                "metrics": ["count", metric("AVG", "arr_delay"), metric("SUM", "distance")],
                "order_desc": True,
                "show_totals": True,
                "row_limit": 100,
            },
        ),
    ],
]
