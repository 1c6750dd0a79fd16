import gzip
import io
import json
import subprocess
import sys
from collections import namedtuple
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas
import pyarrow.parquet
import pytest
import torch
from PIL import Image

import epochal
from epochal import _masking
from epochal._tracking import tables
from epochal.protocol import limits
from epochal.protocol.logged_tables import read_cell

NOON = datetime(2026, 3, 1, 12)
_SERIES = [SimpleNamespace(name="a", to_list=lambda: [1, 3]), SimpleNamespace(name="b", to_list=lambda: [2, 4])]
POLARS = SimpleNamespace(shape=(2, 2), get_columns=lambda: _SERIES)
LOOP = []
LOOP.append(LOOP)


def stored(rows, columns=None):
    """The names, and then the rows. Any gzip reader must be able to read the file."""
    header, *lines = map(json.loads, gzip.decompress(tables.encode(rows, columns)[0].content).splitlines())
    return [header["columns"], *([read_cell(cell, lambda *both: both) for cell in line] for line in lines)]


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        ([{"a": 1, "b": 2}, {"b": 4, "a": 3}], None),
        (({"c": 0, "b": a + 1, "a": a} for a in (1, 3)), ["a", "b"]),
        ({"a": torch.tensor([1, 3]), "b": np.array([2, 4])}, None),
        ({"b": pandas.Series([2, 4], [7, 8]), "a": range(1, 4, 2)}, ("a", "b")),
        (zip([1, 3], torch.tensor([2, 4]), strict=True), ["a", "b"]),
        (torch.tensor([[1, 2], [3, 4]]), np.array(["a", "b"])),
        ([np.array([1, 2]), torch.tensor([3, 4])], ["a", "b"]),
        ([namedtuple("Row", "a b")(a, a + 1) for a in (1, 3)], None),
        (np.array([(1, 2), (3, 4)], [("a", int), ("b", int)]), None),
        (pandas.DataFrame({"a": [1, 3], "b": [2, 4]}, index=[5, 2]), None),
        (pandas.Series([2, 4], pandas.Index([1, 3], name="a"), name="b"), None),
        (pyarrow.table({"a": [1, 3], "b": [2, 4]}), None),
        (POLARS, None),
    ],
    ids=range(13),
)
def test_every_shape_gives_the_same_table(rows, columns):
    assert repr(stored(rows, columns)) == repr([["a", "b"], [1, 2], [3, 4]])


def test_gaps_and_odd_names():
    assert stored([{"a": 1}, {"b": 2}, {}]) == [["a", "b"], [1, None], [None, 2], [None, None]]
    assert stored([{"a": 1}], ["a", "error"]) == [["a", "error"], [1, None]]
    assert stored([{1: "a", "1": "b", "1 (2)": "c"}]) == [["1", "1 (3)", "1 (2)"], ["a", "b", "c"]]
    assert (stored([]), stored([], ["a"]), stored([[5]])) == ([[]], [["a"]], [["0"], [5]])
    frame = pandas.DataFrame(
        {
            "float": [0.5, np.nan],
            "int": pandas.array([2**62 + 1, None], "Int64"),
            "text": ["a", None],
            "kind": pandas.Categorical(["x", None]),
            "time": [pandas.Timestamp(NOON), pandas.NaT],
            "took": pandas.to_timedelta([1.5, None], unit="s"),
        },
        index=["mean", "std"],
    )
    first, second = ["mean", 0.5, 2**62 + 1, "a", "x", NOON, 1.5], ["std", float("nan"), *[None] * 5]
    assert repr(stored(frame)) == repr([["index", *frame.columns], first, second])
    assert stored(pandas.DataFrame([[1, 2, 3, 4]], columns=["a", "a", 0, ("b", "c")]))[0] == ["a", "a (2)", "0", "b/c"]


def test_cells_keep_their_values_and_lose_their_secrets(monkeypatch):
    monkeypatch.setattr(_masking, "known", {"hunter2-hunter2"})
    for given, expected in [
        (torch.tensor(0.5, requires_grad=True), 0.5),
        (torch.ones(2, 1, dtype=torch.bfloat16), [[1.0], [1.0]]),
        (np.uint64(2**64 - 1), 2**64 - 1),
        (-(10**40), -(10**40)),
        (np.True_, True),
        (np.longdouble(2), 2.0),
        (
            [np.float32("-inf"), (1e308, 1e308), {"type": "image", 1: {2}}],
            [-np.inf, [1e308] * 2, {"type": "image", "1": [2]}],
        ),
        ("NaN", "NaN"),
        (np.str_("a\udc80\0"), "a?\0"),
        (b"\xff", "\\xff"),
        (np.array(["2026-03-01T12", "NaT"], "datetime64[ns]"), [NOON, None]),
        (np.datetime64("2026-03-01"), NOON.date()),
        ([timedelta(minutes=1), np.timedelta64(1, "m")], [60.0, 60.0]),
        ([Decimal("0.5"), Decimal(10**20), 1j, pandas.NA], [0.5, 10**20, "1j", None]),
        ("my hunter2-hunter2", "my ***"),
        ({"hunter2-hunter2": [f"hf_{'a' * 34}", "s3://me:pw@host"]}, {"***": ["***", "s3://me:***@host"]}),
    ]:
        assert repr(stored([{"hunter2-hunter2": given}])) == repr([["***"], [expected]])


def test_a_bad_table_is_dropped_by_name_and_the_run_goes_on(start, client, run_id, monkeypatch, caplog):
    monkeypatch.setattr(limits, "TABLE_BYTES", 2 * limits.MIB)
    monkeypatch.setattr(limits, "MEDIA_FILES", 3)
    bad = [
        ("text", None, "a str"),
        ({"a": 1}, None, "column 'a' is a int"),
        ({"a": [1], "b": []}, None, "column 'b' has 0 values"),
        ([[1], [1, 2]], ["a"], "row 1 has 2 values"),
        ([{"a": 1}], ["b"], "no column 'b'"),
        ([[1]], "a", "columns is a str"),
        ([{"a": 1}, {"a": LOOP}], None, "in row 1 of column 'a', a cell is at most 32 levels"),
        ([{"a": epochal.Image("nowhere.png")}], None, "nowhere.png"),
        ([{"a": epochal.Audio(np.zeros(9))}], None, "sample_rate"),
        ([{"a": torch.zeros(1000, 1000)}], None, "epochal.Image"),
        ([{"a": torch.eye(2).to_sparse()}], None, "cannot be encoded"),
        (np.zeros((1_000_001, 1), bool), None, "1,000,000 rows"),
        ([range(1001)], None, "1,000 columns"),
        (np.broadcast_to(0, (30_000, 1000)), None, "20,000,000 values"),
        ([["x" * 600_000] * 2], None, "1 MiB"),
        ([["x" * 800_000]] * 3, None, "256 MiB"),
        ([[Image.new("L", (1, 1), shade)] for shade in range(3)], None, "different images"),
    ]
    for rows, columns, reason in bad:
        with pytest.raises(ValueError, match=reason):
            tables.encode(rows, columns)
    with start() as run:
        run.log_table("wide", [range(1001)])
        run.log_table("good", [[1]])
    assert "Dropped 'wide': a table has at most 1,000 columns" in caplog.text
    assert [item.name for item in client.run(run_id).media()] == ["good"]


def test_a_table_comes_back_whole_and_as_files(start, client, run_id, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 4, 3), np.uint8)
    count = 12_000
    zoned = NOON.replace(tzinfo=timezone(timedelta(hours=2)))
    odd = {
        "seed": [2**64 - 1, None],
        "loss": [1, np.inf],
        "day": [date(2026, 3, 1), None],
        "at": [zoned, None],
        "mixed": ["=A1", [1]],
        "none": [None, None],
        "image": [epochal.Image(pixels, "a cat"), Image.fromarray(pixels)],
    }
    with start(strict=True) as run:
        run.log_table("odd", odd, 7)
        run.log_table("long", {"n": range(count), "-n": [f"row {n % 7}" for n in range(count)]})
        run.log_table("long", [])
    handle = client.run(run_id)
    long, table = handle.table("long", 0), handle.table("odd")
    assert (handle.table("long").rows(), len(long), table.step, table.columns) == ([], count, 7, list(odd))
    assert [row["n"] for row in long.rows()] == list(range(count))
    assert [row["n"] for row in long.rows('"row 3" in row["-n"]', "-n")] == list(range(3, count, 7))
    assert table.to_pandas(sort="-loss")["seed"].tolist() == [None, 2**64 - 1]
    first, second = (row["image"] for row in table.rows())
    assert (first.caption, second.caption, first.path) == ("a cat", None, second.path)
    assert np.array_equal(Image.open(io.BytesIO(first.read())), pixels)
    written = pyarrow.parquet.read_table(table.download(tmp_path / "new/odd.parquet"))
    assert written.to_pydict() == odd | {"mixed": ["=A1", "[1]"], "image": [first.path] * 2}
    assert [str(kind) for kind in written.schema.types[:2]] == ["uint64", "double"]
    assert pandas.read_csv(long.download(tmp_path / "long.csv", "n < 2")).values.tolist() == [
        [0, "row 0"],
        [1, "row 1"],
    ]
    assert handle.table("long").download(tmp_path / "empty.parquet").read_bytes().startswith(b"PAR1")
    for name, step, advice in [("od", None, "'odd'"), ("odd", 5, "step 7")]:
        with pytest.raises(epochal.NotFoundError, match=advice):
            handle.table(name, step)


def test_tables_rewind_and_fork_with_their_images(start, client, run_id):
    def shades(run):
        table = client.run(run).table("t")
        return table.step, [Image.open(io.BytesIO(row["x"].read())).getpixel((0, 0)) for row in table.rows()]

    state = {"w": np.zeros(1)}
    with start() as run:
        run.log_table("t", [{"x": Image.new("L", (1, 1), 1)}], 1)
        run.save(state, 1)
        run.log_table("t", [{"x": Image.new("L", (1, 1), 2)}], 2)
    assert shades(run_id) == (2, [2])
    fork = client.run(run_id).fork()
    with start() as run:
        run.restore(state)
    assert shades(run_id) == shades(fork.id) == (1, [1])


@pytest.mark.exhaustive
def test_logging_imports_neither_pandas_nor_pyarrow():
    code = (
        "import sys; from epochal._tracking import tables; tables.encode([{'a': object()}], None);"
        "assert not {'pandas', 'pyarrow', 'torch'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
