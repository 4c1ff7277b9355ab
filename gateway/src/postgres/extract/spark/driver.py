"""Runs a plan of the gateway's on Spark: spark-submit driver.py PLAN OUTPUT.

The plan has JDBC options, the queries whose rows make up each table, and one statement over those tables, whose rows
are written to OUTPUT as Parquet. This file knows nothing of cubes. It reports in lines of JSON on standard output.
"""

from __future__ import annotations

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from functools import reduce
from pathlib import Path
from typing import TypedDict

from pyspark.sql import DataFrame, Observation, SparkSession, functions

SETTINGS = {
    # A sum that overflows must fail.
    "spark.sql.ansi.enabled": "true",
    "spark.sql.parquet.compression.codec": "snappy",
}


class Plan(TypedDict):
    jdbc: dict[str, str]
    tables: dict[str, list[str]]
    sql: str


def report(**news: float | str) -> None:
    print(json.dumps(news), flush=True)


def write(spark: SparkSession, plan: Plan, output: Path) -> int:
    """Returns the number of rows written."""

    def read(query: str) -> DataFrame:
        reader = spark.read.format("jdbc").options(**plan["jdbc"])
        return reader.load(dbtable=f"({query}) AS slice", password=os.environ["CUBEGATE_WAREHOUSE_PASSWORD"])

    for name, queries in plan["tables"].items():
        reduce(lambda rows, more: rows.union(more), map(read, queries)).createOrReplaceTempView(name)
    written = Observation()
    spark.sql(plan["sql"]).observe(written, functions.count("*").alias("rows")).write.parquet(f"file://{output}")
    return int(written.get["rows"])


def finished_tasks(spark: SparkSession) -> int:
    tracker = spark.sparkContext.statusTracker()
    jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup()))
    stages = filter(None, map(tracker.getStageInfo, {stage for job in jobs for stage in job.stageIds}))
    return sum(stage.numCompletedTasks for stage in stages)


def run(plan: Plan, output: Path) -> None:
    slices = sum(map(len, plan["tables"].values()))
    with ThreadPoolExecutor() as threads, SparkSession.builder.config(map=SETTINGS).getOrCreate() as spark:
        writing = threads.submit(write, spark, plan, output)
        while wait([writing], timeout=1).not_done:
            report(done=min(1, finished_tasks(spark) / slices))
        report(rows=writing.result())


def cause(error: Exception) -> str:
    """The warehouse's own message if there is one, and otherwise the start of Spark's."""
    lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("\t")]
    marker = "PSQLException: "
    return next((line.partition(marker)[2] for line in lines if marker in line), "\n".join(lines[:3]))


if __name__ == "__main__":
    try:
        run(json.loads(Path(sys.argv[1]).read_bytes()), Path(sys.argv[2]))
    except Exception as error:
        report(error=cause(error))
        sys.exit(1)
