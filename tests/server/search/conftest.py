import pytest

from tests.support.rest import Run, ok


@pytest.fixture
def add(api, project):
    """Makes a finished run with these series."""

    def make(name, metrics=None, **body):
        run = Run.start(api, project, name=name, **body)
        for metric, values in (metrics or {}).items():
            run.log(metric, None, values)
        run.finish()
        return run

    return make


@pytest.fixture
def find(api, project):
    """The names of the runs on all pages. `between` is called with each page that has a next."""

    def names(filter="", sort="", limit=100, between=lambda _: None):
        found, params = [], {"project": project, "filter": filter, "sort": sort, "limit": limit}
        while True:
            page = ok(api.get("/runs", params=params))
            found += [run["name"] for run in page["items"]]
            if page["next_cursor"] is None:
                return found
            params["cursor"] = page["next_cursor"]
            between(page["items"])

    return names
