"""A job runs in a fresh folder that holds its code."""

import io
import subprocess
import tarfile

import pytest

import epochal
from epochal import _snapshot as snapshot
from tests.support.programs import require_program
from tests.support.rest import file_spec, ok, upload
from tests.worker.jobs import ended, output

SHIPPED = [".gitignore", "pkg/.gitignore", "pkg/keep.log", "pkg/model.py", "train.py"]
LEFT_OUT = [".env", ".env.local", "id_rsa", "pkg/tls.key", "pkg/cert.pem", "out.log", "data/set.bin", "pkg/scratch"]


def archive_of(*entries):
    """Each entry is (name, bytes), or (name, type, link's target)."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as tar:
        for name, *rest in entries:
            info = tarfile.TarInfo(name)
            if len(rest) == 1:
                info.size = len(rest[0])
                tar.addfile(info, io.BytesIO(rest[0]))
            else:
                info.type, info.linkname = rest
                tar.addfile(info)
    return stream.getvalue()


@pytest.fixture
def code(tmp_path):
    (tmp_path / "code").mkdir()
    return tmp_path / "code"


@pytest.mark.parametrize("is_checkout", [True, False])
def test_a_snapshot_leaves_out_ignored_files_and_keys(jobs, code, is_checkout):
    for name in SHIPPED + LEFT_OUT:
        (code / name).parent.mkdir(exist_ok=True)
        (code / name).write_text(name)
    (code / ".gitignore").write_text("*.log\ndata/\n")
    (code / "pkg/.gitignore").write_text("!keep.log\nscratch\n")
    if is_checkout:
        git = [require_program("git"), "-C", code]
        subprocess.run([*git, "init", "-q"], check=True)
        subprocess.run([*git, "add", "-f", "train.py", ".env"], check=True)

    run = jobs.shell("find . -type f | cut -c3-", code=code)

    assert sorted(output(run).split()) == SHIPPED


def test_executable_bits_and_links_survive(jobs, code, tmp_path):
    (tmp_path / "dataset").write_text("outside\n")
    (code / "inside").write_text("inside\n")
    (code / "near").symlink_to("inside")
    (code / "far").symlink_to(tmp_path / "dataset")
    (code / "twin").hardlink_to(code / "inside")
    (code / "run.sh").write_text("#!/bin/sh\ncat near far twin; readlink near; test -x inside || echo plain\n")
    (code / "run.sh").chmod(0o755)

    assert output(jobs.submit("./run.sh", code=code)).split() == ["inside", "outside", "inside", "inside", "plain"]


def test_a_job_can_zip_its_own_code(jobs, code):
    (code / "train.py").touch()
    assert ended(jobs.submit("python", "-m", "zipfile", "-c", "a.zip", "train.py", code=code)) == ("finished", None)


def test_each_attempt_gets_the_code_and_the_outputs_and_nothing_else(jobs, code):
    (code / "train.py").touch()
    run = jobs.shell("ls; touch litter kept; rm train.py; exit 1", code=code, retries=1, outputs="kept")
    assert output(run).split() == ["train.py", "kept", "train.py"]


def test_a_snapshot_that_is_too_large_names_its_largest_files(jobs, code):
    for name, mebibytes in [("small.py", 0), ("big.bin", 200), ("medium.bin", 100)]:
        with (code / name).open("wb") as file:
            file.truncate(mebibytes * 2**20)

    with pytest.raises(epochal.EpochalError, match=r"256 MiB.*big\.bin.*medium\.bin"):
        jobs.shell("true", code=code)


def test_a_job_whose_archive_leaves_its_folder_fails_before_it_starts(jobs, server, worker, project):
    content = archive_of(("../../../escaped", b"x"))
    declared = ok(server.api.post(f"/projects/{project}/code", json=file_spec("code.tar.gz", content)))
    upload(server.api, project, declared["missing"], [content])
    job = {"project": project, "queue": jobs.queue, "code": declared["id"], "command": ["echo", "started"]}
    run = jobs.client.run(ok(server.api.post("/jobs", json=job))["id"])

    assert ended(run) == ("failed", "setup")
    assert "'../../../escaped' leaves" in run.details()["error"]
    assert output(run) == ""
    assert not (worker.folder / "escaped").exists()


@pytest.mark.parametrize(
    ("entries", "complaint"),
    [
        ([("../victim", b"new")], "leaves"),
        ([("{outside}/victim", b"new")], "leaves"),
        ([("up", tarfile.SYMTYPE, ".."), ("up/victim", b"new")], "leaves"),
        ([("link", tarfile.SYMTYPE, "../victim"), ("link", b"new")], "leaves"),
        ([("link", tarfile.LNKTYPE, "../victim"), ("link", b"new")], "not a sound"),
        ([("a", tarfile.SYMTYPE, "../victim"), ("b", tarfile.LNKTYPE, "a")], "not a file"),
        ([("pipe", tarfile.FIFOTYPE, "")], "not a file"),
        ([("a", b"x" * 60), ("b", tarfile.LNKTYPE, "a")], "over its limit"),
    ],
)
def test_a_bad_archive_touches_nothing_outside(code, tmp_path, monkeypatch, entries, complaint):
    monkeypatch.setattr(snapshot, "_MOST_BYTES", 100)
    (tmp_path / "victim").write_text("old")
    archive = tmp_path / "code.tar.gz"
    archive.write_bytes(archive_of(*((name.format(outside=tmp_path), *rest) for name, *rest in entries)))

    with pytest.raises(epochal.EpochalError, match=complaint):
        snapshot.unpack(archive, code)
    assert (tmp_path / "victim").read_text() == "old"


@pytest.mark.parametrize("content", [b"not an archive", archive_of(("a", bytes(range(256)) * 99))[:-150]])
def test_a_damaged_archive_is_named_as_such(code, tmp_path, content):
    (tmp_path / "code.tar.gz").write_bytes(content)
    with pytest.raises(epochal.EpochalError, match="tar file"):
        snapshot.unpack(tmp_path / "code.tar.gz", code)


def test_unpacking_needs_none_of_the_filters_that_early_python_3_11_lacks(code, tmp_path, monkeypatch):
    for name in ("data_filter", "tar_filter"):
        monkeypatch.delattr(tarfile, name, raising=False)
    monkeypatch.delattr(tarfile.TarFile, "extractall")
    (tmp_path / "code.tar.gz").write_bytes(archive_of((".", tarfile.DIRTYPE, ""), ("./pkg/a.py", b"a")))

    snapshot.unpack(tmp_path / "code.tar.gz", code)

    assert (code / "pkg/a.py").read_text() == "a"
