from pathlib import Path


def test_an_artifact_is_put_listed_fetched_and_deleted(cli, project):
    def artifact(*words):
        return cli("artifact", *words, "-p", project)

    Path("data/sub").mkdir(parents=True)
    Path("data/sub/a.txt").write_text("first")
    assert "data:v0 is stored: 1 file, 5 B" in artifact("put", "data", "data", "--type", "set", "--alias", "old").text
    assert "data:v0 has these files already" in artifact("put", "data", "data").text
    Path("data/b.txt").touch()
    assert artifact("put", "data", "data", "--metadata", "rows=2", "--json").json["metadata"] == {"rows": 2}

    assert artifact("list").rows[1][:4] == ["data", "set", "v1", "2"]
    assert [row[:2] for row in artifact("list", "data").rows[1:]] == [["v1", "latest"], ["v0", "old"]]
    assert [row[-1] for row in artifact("list", "data:v1").rows] == ["b.txt", "sub/a.txt"]
    folder = Path(cli("artifact", "get", f"{project}/data:old").text.strip())
    assert [path.name for path in folder.rglob("*.txt")] == ["a.txt"]

    assert "by its number" in artifact("delete", "data").error
    assert "data:old" in artifact("delete", "data:v0").error
    assert "in the trash" in artifact("delete", "data:v1").text
    assert [one["version"] for one in artifact("list", "data", "--deleted", "--json").json] == [1]
    assert ["(artifact)", "data:v1", project] in [row[:3] for row in cli("trash").rows]
    # A script takes an entry without a run for a whole project, unless it has asked for versions.
    for flags, expected in (([], []), (["--versions"], [("data", 1)])):
        entries = [entry for entry in cli("trash", "--json", *flags).json if entry["project"] == project]
        assert [(entry["artifact"], entry["version"]) for entry in entries] == expected
    assert "is back" in artifact("undelete", "data:v1").text
