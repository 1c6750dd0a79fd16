import argparse

from benchmarks.harness import heading
from benchmarks.scalars import charts, crowd, ingest, overhead, search

PARTS = {"ingest": ingest, "charts": charts, "search": search, "overhead": overhead, "crowd": crowd}

parser = argparse.ArgumentParser(prog="python -m benchmarks.scalars")
parser.add_argument("--only", action="append", choices=list(PARTS), help="run just this part; repeatable")
chosen = parser.parse_args().only or list(PARTS)
heading()
for name in chosen:
    PARTS[name].measure()
