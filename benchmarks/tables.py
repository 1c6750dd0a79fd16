"""A table of 100,000 rows: logging it, its first rows beside a scalar chart, and reading all of it."""

import statistics
from functools import partial
from typing import Any

import httpx
import numpy as np

import epochal
from benchmarks.harness import MB, Growth, heading, installation, report, timed
from benchmarks.scalars.charts import fill

ROWS = 100_000
ROUNDS = 51
TABLES = 5


def predictions(seed: int) -> list[dict[str, Any]]:
    random = np.random.default_rng(seed)
    words = np.array([f"word{number}" for number in range(5000)])
    columns = {
        "id": random.permutation(ROWS).tolist(),
        "text": list(map(" ".join, words[random.integers(0, len(words), (ROWS, 12))].tolist())),
        "label": words[random.integers(0, 10, ROWS)].tolist(),
        "pred": words[random.integers(0, 10, ROWS)].tolist(),
        "loss": random.exponential(size=ROWS).tolist(),
        "confidence": random.random(ROWS).tolist(),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def post(api: httpx.Client, path: str, **body: object) -> None:
    api.post(path, json=body).raise_for_status().json()


def main() -> None:
    heading()
    with installation() as (server, _), server.api() as api:
        charted = fill(api, ROWS)
        with epochal.init("tables") as run:
            logging = [timed(partial(run.log_table, "predictions", predictions(seed))) for seed in range(TABLES)]
        items = api.get(f"/runs/{run.id}/media").json()["items"]
        tables = [{"run": run.id, "id": item["id"]} for item in items]
        size = items[0]["file"]["size"] / MB
        report("`log_table` of 100,000 dicts of 6 values", f"{statistics.median(logging):.2f} s, {size:.1f} MB stored")

        chart = partial(post, api, "/charts/query", runs=[charted], names=["loss"], buckets=1000)
        rows = partial(post, api, "/tables/rows")
        chart()
        never_read = statistics.median(timed(partial(rows, tables=[table])) for table in tables)
        pairs = [(timed(partial(rows, tables=tables[:1])), timed(chart)) for _ in range(ROUNDS)]
        first, scalar = map(statistics.median, zip(*pairs, strict=True))
        for work, seconds in [("The first 50 rows", first), ("The same, of a table that was never read", never_read)]:
            result = f"{seconds * 1e3:.1f} ms, {seconds / scalar:.2f} times a chart's {scalar * 1e3:.1f} ms"
            report(work, result, "3 times", seconds <= 3 * scalar)

        choices: dict[str, dict[str, Any]] = {
            "Sorting by a number": {"tables": tables[:1], "sort": "loss"},
            "Sorting by text": {"tables": tables[:1], "sort": "text"},
            "Filtering": {"tables": tables[:1], "filter": "pred != label and loss > 1"},
            "The rows in which two tables differ, by a key": {"tables": tables[:2], "key": "id", "differing": "pred"},
        }
        with Growth(server.process.pid) as growth:
            for work, choice in choices.items():
                once, again = (timed(partial(rows, **choice, offset=offset)) * 1e3 for offset in (0, 50))
                report(work, f"{once:.0f} ms, and {again:.0f} ms for the next page")
        report("The server's growth over these four", f"{growth.bytes / MB:.0f} MB")
        for kind, name in [("csv", "CSV"), ("parquet", "Parquet")]:
            download = partial(api.get, f"/runs/{run.id}/media/{items[0]['id']}/table", params={"format": kind})
            download().raise_for_status()
            report(f"Downloading as {name}", f"{timed(download):.2f} s")


if __name__ == "__main__":
    main()
