import csv
import io

from tests.support.rest import Run, ok


def test_the_log_is_a_table_json_or_csv(cli, server, project):
    run = Run.start(server.api, project, name="[bold]=x")
    ok(server.api.patch(run.path, json={"name": "@y"}))
    rows = cli("audit", "-p", project, "--since", "1h").rows
    assert rows[1][2:] == f"admin {project} edited run [bold]=x ({run.id}); name: [bold]=x → @y 127.0.0.1".split()
    assert "first 1" in cli("audit", "-p", project, "--limit", 1).err
    assert [entry["action"] for entry in cli("audit", "--target", run.id, "--json").json] == ["edit_run", "start_run"]
    exported = cli("audit", "-p", project, "--csv").text
    assert exported == server.api.get("/audit/csv", params={"project": project}).text
    assert [row["target_id"] for row in csv.DictReader(io.StringIO(exported))] == [run.id, run.id, project]
    assert cli("audit", "-p", project, "--until", "1h").text == "No entry matches.\n"
    assert "edit_run" in cli("audit", "--action", "edit_runs", "--csv").error
