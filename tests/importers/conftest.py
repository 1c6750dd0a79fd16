import pytest

from epochal.importers import reading, sources
from epochal.importers.rows import Options


@pytest.fixture
def read(tmp_path):
    """Reads one file's content. Gives each series' (step, value) pairs, and the notes as one text."""

    def read(name, content, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        [source] = sources.find(path).sources
        series = {}
        with reading.staged(source, Options(**options)) as stage:
            for run in stage.runs.values():
                names = list(run.series)
                for block in stage.blocks(run):
                    for number, step, _, value in block.tolist():
                        series.setdefault(names[number], []).append((step, value))
            return series, "\n".join(stage.notes())

    return read
