"""`epochal alias`, `models` and `lineage`."""

import pytest


@pytest.mark.exhaustive
def test_aliases_are_protected_and_traced(cli, project, trained):
    fork = trained.fork(name="tuned", checkpoint="best").reopen()
    fork.log_artifact("data", {"a": b"0"})
    fork.save(4, {"val/accuracy": 0.9})
    assert "is protected" in cli("alias", "production", fork.id, "latest", "--protect").text
    assert "data:clean is now v0" in cli("alias", "data:clean", "latest", "-p", project).text
    assert cli("models", "-p", project).rows[1:] == [
        ["@production", "step", "4", "tuned", f"({fork.id})", "val/accuracy", "0.9", "yes"],
        ["data:clean", "data:v0", "tuned", f"({fork.id})"],
    ]
    assert "no longer" in cli("alias", "production", "--unprotect", "-p", project).text
    assert "removed" in cli("alias", "data:clean", "--delete", "-p", project).text
    history = cli("alias", "data:clean", "--history", "-p", project)
    assert "v0" in history.rows[1] and "removed" in history.rows[2]
    assert "--history" in cli("alias", "production", "--delete", "--protect").error
    assert "no alias" in cli("alias", "prodution", "--protect", "-p", project).error

    traced = cli("lineage", "@production", "-p", project)
    assert ["step", "2", "baseline", f"({trained.id})", "tuned:", "fork", "best"] in traced.rows
    assert cli("lineage", fork.id, "latest").text == traced.text
    assert ["tuned", f"({fork.id})", "step", "2", "fork", "best"] in cli("lineage", trained.id).rows
    assert cli("lineage", "data:v0", "-p", project, "--json").json["made_from"][0]["item"]["run"]["id"] == fork.id
