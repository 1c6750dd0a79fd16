import asyncio
import csv
import gzip
import io
import random
import threading

import pytest

from epochal_server.api.thread_pool import in_scanning_thread
from tests.support.rest import ok, refused
from tests.support.tables import log_table, member, of_members, table_bytes


def tagged(kind, value):
    return {"type": kind, "value": value}


NAN, BIG = tagged("float", "NaN"), 2**63 + 1
COLUMNS = ["pred", "label", "val loss", "seed", "ok", "when", "tags"]
ROWS = [
    ["cat", "cat", 0.5, tagged("integer", str(BIG)), True, tagged("time", "2026-03-01T12:00:00+02:00"), ["a"]],
    ["dog", "cat", NAN, tagged("integer", str(BIG - 1)), False, tagged("time", "2026-03-01T11:00:00+00:00"), []],
    ["Ému", "dog", 2, 7, False, tagged("date", "2026-03-01"), ["a", "b"]],
    [None, "NaN", tagged("float", "-Infinity"), -1, None, None, None],
    [1, True, None, 7.0, True, "soon", "a"],
]


def ask(api, *tables, **query):
    return api.post("/tables/rows", json={"tables": tables, **query})


def numbers(api, *tables, **query):
    return [table["numbers"] for table in ok(ask(api, *tables, **query))["tables"]]


def test_filters_and_sorts_are_typed(api, run):
    table = log_table(run, table_bytes(COLUMNS, ROWS))
    page = ok(ask(api, table, offset=2, limit=2))
    assert page == {"total": 5, "tables": [{"columns": COLUMNS, "count": 5, "numbers": [2, 3], "rows": ROWS[2:4]}]}
    assert numbers(api, table, offset=9) == [[]]
    for text, expected in {
        "pred != label": [1, 2, 4],
        '0 < row["val loss"] <= 2': [0, 2],
        'row["val loss"] == nan': [1],
        'not row["val loss"] <= inf': [1, 4],
        "pred == None or seed == 7": [2, 3, 4],
        f"seed == {BIG}": [0],
        "ok": [0, 4],
        "label == 1": [],
        'when > "2026-03-01T10:30Z"': [1, 4],
        '"a" in tags and "b" not in tags': [0, 4],
        '"o" not in pred': [0, 2],
        'pred in ["cat", 1]': [0, 4],
        '"éMU"': [2],
        "label in [1, 2] or seed in [7, -1]": [2, 3, 4],
        'when in ["2026-03-01", "soon"]': [2, 4],
    }.items():
        assert numbers(api, table, filter=text) == [expected], text
    for column, up, down in [
        ("val loss", [3, 0, 2, 1, 4], [2, 0, 3, 1, 4]),
        ("seed", [3, 2, 4, 1, 0], [0, 1, 2, 4, 3]),
        ("pred", [4, 0, 1, 2, 3], [2, 1, 0, 4, 3]),
        ("when", [2, 0, 1, 4, 3], [4, 1, 0, 2, 3]),
    ]:
        assert numbers(api, table, sort=column) + numbers(api, table, sort=column, descending=True) == [up, down]
    refused(ask(api, table, filter="ok and labl == 1"), 422, "'label'", field="filter", position=8)
    refused(ask(api, table, filter="pred == cat"), 422, "quotes", field="filter")
    refused(ask(api, table, filter="open('x') == 1"), 422, "column", field="filter")
    refused(ask(api, table, sort="sed"), 422, "'seed'", field="sort")
    refused(ask(api, table, sort="seed", sort_table=1), 422, field="sort_table")
    refused(ask(api, table | {"id": "other"}), 404)


def test_tables_line_up_by_position_or_by_key(api, run, start):
    one = log_table(run, table_bytes(["id", "pred"], [[1, "a"], [2, "b"], [2, "c"], [3, NAN]]))
    two = log_table(start(), table_bytes(["pred", "id", "p"], [["x", 4, 1], [NAN, 3.0, 2], ["B", 2, 3]]))
    empty = log_table(run, table_bytes(["id"], []))
    assert numbers(api, one, two) == [[0, 1, 2, 3], [0, 1, 2, -1]]
    assert numbers(api, one, two, key="id") == [[0, 1, 2, 3, -1], [-1, 2, -1, 1, 0]]
    assert numbers(api, one, two, key="id", differing="pred") == [[0, 1, 2, -1], [-1, 2, -1, 0]]
    assert numbers(api, one, two, key="id", filter='p > 2 or pred == "a"') == [[0, 1], [-1, 2]]
    assert numbers(api, one, two, key="id", sort="p", sort_table=1, descending=True)[1] == [2, 1, 0, -1, -1]
    assert numbers(api, empty, two, key="id", sort="id", filter="id > 0") == [[-1, -1, -1], [0, 1, 2]]
    assert numbers(api, empty, key="id", differing="id") == [[]]
    assert [table["rows"] for table in ok(ask(api, one, two, key="id", limit=1))["tables"]] == [[[1, "a"]], [None]]
    refused(ask(api, one, two, key="p"), 422, "table 1", field="key")


@pytest.mark.exhaustive
def test_long_rows_come_a_few_at_a_time_and_none_is_left_out(api, run):
    ranks = random.Random(0).sample(range(12), 12)
    data = table_bytes(["rank", "text"], [[rank, "x" * 1_000_000] for rank in ranks], group=2)
    table = log_table(run, [data[:10], data[10:3000], data[3000:]])
    (first,) = numbers(api, table, sort="rank")
    (rest,) = numbers(api, table, sort="rank", offset=len(first))
    assert (len(first), [ranks[number] for number in first + rest]) == (8, sorted(ranks))
    text = api.get(f"{run.path}/media/{table['id']}/table", params={"sort": "rank"}).text
    assert [line.partition(",")[0] for line in text.splitlines()[1:]] == [str(rank) for rank in range(12)]


def test_text_in_a_csv_is_no_formula(api, run):
    cells = ["=1+1", " @x", "-2", -2, 'a,"b"\nc', "'", [1, "é"], NAN, tagged("integer", str(-BIG))]
    table = log_table(run, table_bytes(["+name"], [[cell] for cell in cells]), name='val/a"b', step=3)
    reply = api.get(f"{run.path}/media/{table['id']}/table")
    assert 'filename="val-a-b-step-3.csv"' in reply.headers["content-disposition"]
    read = [cell for (cell,) in csv.reader(io.StringIO(reply.content.decode("utf-8-sig"), newline=""))]
    assert read == ["'+name", "'=1+1", "' @x", "'-2", "-2", 'a,"b"\nc', "''", '[1, "é"]', "NaN", str(-BIG)]


def test_a_damaged_table_is_refused_with_the_reason(api, run):
    def with_row(line):
        return of_members(["x"], [1], [member(line)])

    whole, bomb = table_bytes(["x"], [[1]]), gzip.compress(bytes(8 << 20), 1)
    for content, reason in [
        (b"", "cut short"),
        (b"<html>", "gzip"),
        (whole[:-1], "size"),
        (whole[:-5] + b"\xff" + whole[-4:], "gzip"),
        (bomb, "2 MiB"),
        (of_members(["x"], [1], [bomb]), "2 MiB"),
        (member(b"[]"), "header"),
        (table_bytes(["x"], [[1]], version=2), "version 2"),
        (table_bytes(["x"], [[1]], group_rows=[2]), "does not match"),
        (table_bytes(["x"], [[1]], group_rows=[-1]), "group_rows"),
        (table_bytes(["x"], [[1], [2]], group=1, group_rows=[10**6, 10**6]), "1,000,000 rows"),
        (table_bytes(["x", "x"], []), "same name"),
        (with_row(b"[1, 2]"), "each column"),
        (with_row(b'[1]], "total": [7'), "not JSON"),
        (with_row(b'["\\ud800"]'), "not JSON"),
        (with_row(b"[" * 500 + b"]" * 500), "32 levels"),
        (with_row(b'[{"type": "script", "value": "x"}]'), "no known type"),
        (with_row(b'[{"type": "time", "value": "never"}]'), "never"),
    ]:
        table = log_table(run, content)
        for reply in (ask(api, table), ask(api, table, sort="x"), api.get(f"{run.path}/media/{table['id']}/table")):
            refused(reply, 422, reason, code="unreadable_table")


@pytest.mark.exhaustive
def test_many_small_groups_cannot_pass_the_limit_together(api, run):
    group = member(b'["' + b"x" * 1_000_000 + b'"]')
    table = log_table(run, of_members(["x"], [1] * 2000, [group] * 2000))
    refused(ask(api, table, filter="x == 1"), 422, "256 MiB")


@pytest.mark.exhaustive
def test_a_large_parquet_file_has_every_row_in_a_few_groups(api, run):
    import pyarrow.parquet

    rows = [[number, str(number % 10) * 500_000] for number in range(60)]
    table = log_table(run, table_bytes(["n", "text"], rows))
    reply = api.get(f"{run.path}/media/{table['id']}/table", params={"format": "parquet"})
    file = pyarrow.parquet.ParquetFile(io.BytesIO(reply.content))
    assert (file.num_row_groups, [list(row.values()) for row in file.read().to_pylist()]) == (2, rows)


def test_a_slow_filter_holds_up_only_its_users_next():
    release, done = threading.Event(), []

    async def scans():
        slow = [in_scanning_thread("ann", lambda: release.wait(10) and done.append("ann")) for _ in range(9)]
        waiting = asyncio.gather(*slow)
        await asyncio.sleep(0)
        await in_scanning_thread("bob", lambda: done.append("bob"))
        release.set()
        await waiting

    asyncio.run(scans())
    assert done == ["bob", *["ann"] * 9]
