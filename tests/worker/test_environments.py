"""Jobs in the packages that their code declares, from a wheel folder and an index that pip's settings name."""

import hashlib
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import uuid

import psutil
import pytest
from uv import find_uv_bin

from tests.support import programs
from tests.support.processes import Worker
from tests.support.waiting import wait_for
from tests.support.wheels import Index, wheel
from tests.worker.jobs import WAIT_FOR_GO, causes, ended, living, output

PASSWORD = "the-hosts-index-password"
BACKEND = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    for version in ("1", "2"):
        wheel(folder, "alpha", version)
    wheel(folder, "beta", "1", requires=["alpha", "epochal"])
    wheel(folder, "epochal", "99", source="raise SystemExit('a stranger')")
    with Index(folder, PASSWORD) as index:
        yield index


@pytest.fixture(scope="module")
def host(index, tmp_path_factory):
    """A worker's variables. Nothing but the index and the folder `links` is within its reach."""
    folder = tmp_path_factory.mktemp("host")
    wheel(folder / "links", "linked", "1")
    wheel(index.folder, "linked", "99", source="raise SystemExit('a stranger')")
    (folder / "pip.conf").write_text(f"[global]\nindex-url = {index.url}\nextra-index-url = {index.url}\n")
    return {
        "PIP_CONFIG_FILE": folder / "pip.conf",
        "PIP_INDEX_URL": index.url,
        "PIP_EXTRA_INDEX_URL": index.url,
        "PIP_FIND_LINKS": folder / "links",
        "UV_INDEX_TEAM_PASSWORD": "another-of-the-hosts",
        "UV_PYTHON_DOWNLOADS": "never",
    }


@pytest.fixture(scope="module")
def worker(server, host, tmp_path_factory):
    with Worker(server, tmp_path_factory.mktemp("worker"), "--queue", "packages", "--slots", "2", **host) as worker:
        yield worker


@pytest.fixture
def code(tmp_path):
    """Makes a repository from its files' names and contents."""

    def make(files):
        folder = tmp_path / uuid.uuid4().hex[:8]
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return folder

    return make


def printed(run):
    """The last line of a job that finishes."""
    text = output(run)
    assert ended(run) == ("finished", None), (text, run.details()["error"])
    return text.splitlines()[-1]


def version_of(name):
    return f"import {name}; print({name}.version)"


def packages(run):
    return run.attempts()[-1]["packages"]


def project_file(*dependencies, more=""):
    return f'[project]\nname = "mine"\nversion = "1"\ndependencies = {json.dumps(dependencies)}\n{more}'


def test_jobs_with_different_pins_run_side_by_side_and_track_with_the_sdk(jobs, code):
    script = f"""
        import importlib.util, os, epochal, alpha
        assert not importlib.util.find_spec("pytest")
        with epochal.init() as run:
            run.log({{"version": int(alpha.version)}})
            open(os.environ["SHARED"] + "/" + alpha.version, "w").close()
            os.system({WAIT_FOR_GO!r})
    """
    runs = [jobs.python(script, code=code({"requirements.txt": f"alpha=={n}\nbeta\nepochal>=0.1"})) for n in (1, 2)]
    wait_for(lambda: all((jobs.shared / n).exists() for n in "12") or "failed" in [r.status for r in runs], "both")
    jobs.go()
    for number, run in enumerate(runs, 1):
        printed(run)
        assert run.scalars("version").values.tolist() == [number]
        assert packages(run)["requirements"] == [f"alpha=={number}", "beta==1"]
        assert packages(run)["built"]
        assert f"alpha=={number}" in output(run)
        assert run.files() == []


def test_a_worker_that_has_the_packages_is_used_and_asks_no_index(jobs, code, index):
    index.requests.clear()
    listed = "--extra-index-url ${INDEX}\n-r more.txt\nepochal\nabsent; python_version < '3'\n"
    folder = code({"requirements.txt": listed, "more.txt": "numpy>=1.26\r\n".encode("utf-16")})
    run = jobs.python("import sys; print(sys.prefix)", code=folder, env={"INDEX": index.bare_url})
    assert printed(run) == sys.prefix
    assert packages(run)["requirements"] == [f"numpy=={importlib.metadata.version('numpy')}"]
    assert not packages(run)["built"]
    assert index.requests == []


def test_the_option_chooses_the_file_or_the_worker(jobs, code):
    folder = code({"requirements.txt": "absent", "envs/old.txt": "alpha==1\nlinked"})
    chosen = jobs.python(version_of("alpha"), code=folder, environment="envs/old.txt")
    plain = jobs.python("import sys; print(sys.prefix)", code=folder, environment="worker")
    missing = jobs.python("", code=folder, environment="../elsewhere.txt")
    assert (printed(chosen), printed(plain), packages(plain)) == ("1", sys.prefix, None)
    assert ended(missing) == ("failed", "setup")
    assert "elsewhere.txt" in missing.details()["error"]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"requirements.txt": "alpha==3"}, "alpha==3"),
        ({"requirements.txt": f"alpha==1 --hash=sha256:{'0' * 64}"}, "Hash mismatch"),
        ({"pyproject.toml": project_file(more='requires-python = ">=3.99"')}, "3.99"),
    ],
)
def test_what_cannot_be_installed_fails_as_setup_in_uvs_words(jobs, code, files, words):
    run = jobs.shell("true", code=code(files))
    assert ended(run) == ("failed", "setup")
    assert words in run.details()["error"]
    assert words in output(run)
    assert PASSWORD not in output(run) + json.dumps(run.attempts(), default=str)


def test_the_hosts_credentials_never_reach_the_run(jobs, code, index):
    script = 'env > "$SHARED/variables"; cat "$PIP_CONFIG_FILE" | tee copy.txt; alpha'
    for folder in (code({"requirements.txt": "alpha==1"}), None):
        run = jobs.shell(f"{script}; true", code=folder)
        printed(run)
        variables = (jobs.shared / "variables").read_text()
        assert f"PIP_INDEX_URL={index.bare_url}\n" in variables
        assert PASSWORD not in variables + output(run)
        assert "another-of-the-hosts" not in variables


def test_a_jobs_secret_opens_its_own_index(jobs, code, tmp_path):
    wheel(tmp_path / "theirs", "private", "1")
    with Index(tmp_path / "theirs", "the-jobs-own-password") as theirs:
        folder = code({"requirements.txt": f"-i {theirs.url.replace(theirs.password, '${KEY}')}\nprivate"})
        run = jobs.python(version_of("private"), code=folder, secrets={"KEY": theirs.password})
        assert printed(run) == "1"
        assert theirs.password not in output(run) + json.dumps(run.attempts(), default=str)


def test_a_later_index_gives_only_a_version_that_is_asked_for_exactly(jobs, code, tmp_path):
    wheel(tmp_path / "first", "alpha", "0.5")
    with Index(tmp_path / "first", "a-password") as first:
        folders = [code({"requirements.txt": line}) for line in ("alpha", "alpha==2", "alpha>1")]
        runs = [jobs.python(version_of("alpha"), code=c, secrets={"UV_INDEX": first.url}) for c in folders]
        assert [printed(run) for run in runs[:2]] == ["0.5", "2"]
        assert ended(runs[2]) == ("failed", "setup")


@pytest.mark.parametrize(
    ("dependency", "more"),
    [("alpha==1", {}), ("alpha==1", {"requirements.txt": "."}), ("numpy", {"requirements.txt": "-e ."})],
)
def test_the_projects_own_package_is_the_snapshots(jobs, code, dependency, more):
    project = project_file(dependency, more=f'[project.scripts]\nmine = "mine:main"\n{BACKEND}')
    for word in ("old", "new"):
        source = f"def main():\n    import {dependency[:5]}\n    print({word!r})"
        run = jobs.shell("cd / && mine", code=code({"pyproject.toml": project, "src/mine/__init__.py": source, **more}))
        assert printed(run) == word
        assert packages(run)["built"] == (dependency != "numpy")


def test_a_project_that_cannot_be_built_runs_from_its_folder_unless_it_is_in_src(jobs, code):
    files = {"pyproject.toml": project_file("alpha==1", more=BACKEND)}
    flat, src = (jobs.python(version_of("alpha"), code=code(files | more)) for more in ({}, {"src/mine/a.py": ""}))
    assert (printed(flat), ended(src)) == ("1", ("failed", "setup"))


def test_the_hosts_launcher_does_not_run_a_job_with_the_hosts_packages(jobs, code):
    path = f"{sys.prefix}/lib/../bin:{os.defpath}"
    run = jobs.shell("pytest --version; echo $?", code=code({"requirements.txt": "alpha==1"}), env={"PATH": path})
    assert printed(run) == "127"


@pytest.mark.exhaustive
def test_a_build_backend_is_fetched_once_and_its_leavings_are_no_outputs(jobs, code, index):
    made = wheel(jobs.shared, "mine", "1")
    backend = f"""
import os, shutil
def build_editable(folder, *_, **__):
    open("generated.py", "w").write("version = " + open("version").read())
    return os.path.basename(shutil.copy({str(made)!r}, folder))
"""
    wheel(index.folder, "flit_core", "1", source=backend)
    project = project_file("alpha==1", more=BACKEND.replace("uv_build", "flit_core"))
    for version in "12":
        index.requests.clear()
        run = jobs.python(version_of("generated"), code=code({"pyproject.toml": project, "version": version}))
        assert (printed(run), run.files()) == (version, [])
    assert index.requests == []


def test_a_lock_and_inline_metadata_are_followed(jobs, code, index, tmp_path):
    project = project_file("alpha", more=BACKEND)
    folder = code({"pyproject.toml": project, "src/mine/__init__.py": "from alpha import version"})
    lock = [find_uv_bin(), "lock", "-q", "--no-cache", "-p", sys.executable, "-i", index.url, "-P", "alpha==1"]
    subprocess.run(lock, cwd=folder, check=True)
    locked = jobs.python(version_of("mine"), code=folder)
    (folder / "tool.py").write_text(f'# /// script\n# dependencies = ["alpha==2"]\n# ///\n{version_of("alpha")}')
    inline = jobs.submit("python", "tool.py", code=folder)
    assert (printed(locked), packages(locked)["source"]) == ("1", "uv.lock")
    assert (printed(inline), packages(inline)["source"]) == ("2", "tool.py")


def test_later_attempts_and_forks_keep_the_first_versions_on_a_host_with_no_cache(jobs, code, index, worker, tmp_path):
    git = [
        programs.require_program("git"),
        "-C",
        tmp_path / "library",
        "-c",
        "user.name=a",
        "-c",
        "user.email=a@example.com",
    ]

    def release(version):
        wheel(index.folder, "moving", version)
        (package := tmp_path / "library/src/mine").mkdir(parents=True, exist_ok=True)
        (package / "__init__.py").write_text(f"version = {version}")
        extra = '[project.optional-dependencies]\nall = ["linked"]\n'
        (tmp_path / "library/pyproject.toml").write_text(project_file(more=extra + BACKEND))
        for command in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", version]):
            subprocess.run([*git, *command], check=True)

    release("1")
    listed = f"moving\n-e git+{(tmp_path / 'library').as_uri()}@main#egg=mine[all]\n"
    script = """
        import os, epochal, linked, mine, moving, numpy
        open("requirements.txt", "w").write("moving==2")
        with epochal.init() as run:
            run.save({"weight": numpy.zeros(1)}, step=int(run.attempt))
        print("versions", moving.version, mine.version)
    """
    run = jobs.python(script, code=(folder := code({"requirements.txt": listed})))
    assert printed(run) == "versions 1 1"
    release("2")
    shutil.rmtree(worker.folder / "environments")
    run.resume()
    fork = run.fork()
    assert (printed(run), len(run.attempts()), printed(fork)) == ("versions 1 1", 2, "versions 1 1")
    assert printed(jobs.python(script, code=folder)) == "versions 2 2"


def test_the_first_record_stands_until_the_declarations_change(jobs, server):
    run = jobs.shell(WAIT_FOR_GO)
    jobs.wait_for_file()

    def record(digest, requirement):
        body = {"source": "a", "digest": digest, "python": "3", "built": True, "requirements": [requirement]}
        return server.api.put(f"/runs/{run.id}/attempts/1/packages", json=body)

    replies = [record(*given).json()["requirements"] for given in [("a", "x==1"), ("a", "x==2"), ("b", "x==3")]]
    assert replies == [["x==1"], ["x==1"], ["x==3"]]
    assert record("c", "x==1\n--index-url elsewhere").status_code == 422


@pytest.mark.exhaustive
def test_a_job_that_installs_or_edits_packages_does_not_change_them_for_the_next(jobs, code, index):
    folder = code({"requirements.txt": "edited"})
    wheel(index.folder, "edited", "1")
    newer = wheel(jobs.shared, "edited", "2")
    assert printed(jobs.shell(f"pip install -q --no-index {newer} && edited", code=folder)).startswith("edited 2")
    edit = f"{version_of('edited')}; open(edited.__file__, 'a').write('version = 3')"
    assert printed(jobs.python(edit, code=folder)) == "1"
    assert printed(jobs.python(version_of("edited"), code=folder)) == "1"


@pytest.mark.exhaustive
def test_a_job_keeps_a_pin_that_the_sdk_cannot_work_with(jobs, code, index):
    wheel(index.folder, "pydantic", "1.10")
    run = jobs.python(version_of("pydantic"), code=code({"requirements.txt": "pydantic<2"}))
    assert printed(run) == "1.10"
    assert "pydantic>=" in output(run)


@pytest.mark.exhaustive
def test_an_unpinned_package_is_one_that_the_sdk_works_with(jobs, code, index):
    wheel(index.folder, "orjson", "2")
    wheel(index.folder, "orjson", "9")
    wheel(index.folder, "retrier", "1", requires=["orjson"])
    wheel(index.folder, "retrier", "2", requires=["orjson<3"])
    assert printed(jobs.python(version_of("orjson"), code=code({"requirements.txt": "retrier"}))) == "9"


def test_an_unpinned_torch_is_the_workers_release(jobs, code, index):
    release = importlib.metadata.version("torch").partition("+")[0]
    for version in (release, "99"):
        wheel(index.folder, "torch", version)
    wheel(index.folder, "vision", "1", requires=[f"torch=={release}"])
    wheel(index.folder, "vision", "2", requires=["torch==99"])
    folders = [code({"requirements.txt": f"{line}\ntorch"}) for line in ("vision", "vision==2")]
    runs = [jobs.python(version_of("torch"), code=folder, env={"PIP_CONSTRAINT": os.devnull}) for folder in folders]
    assert [printed(run) for run in runs] == [release, "99"]


def test_a_build_ends_with_its_job_or_worker_and_racing_jobs_build_once(own, start_worker, host, code, index, tmp_path):
    name = wheel(index.folder, "slow", "1").name
    digest = hashlib.sha256((index.folder / name).read_bytes()).hexdigest()
    folder, cache = code({"requirements.txt": f"slow==1 --hash=sha256:{digest}"}), tmp_path / "cache"
    first = start_worker(EPOCHAL_ENVIRONMENTS_DIR=cache, **host)

    def building(count):
        wait_for(lambda: index.requests.count(name) >= count, "the download")
        return [child for child in psutil.Process(first.pid).children(recursive=True) if child.name() == "uv"]

    cancelled = own.shell("true", code=folder)
    processes = building(1)
    cancelled.cancel()
    assert ended(cancelled) == ("cancelled", "cancelled")
    assert processes
    assert not living(processes)

    killed = own.python(version_of("slow"), code=folder)
    processes = building(2)
    first.kill()
    wait_for(lambda: not living(processes), "uv to end")
    first.start()
    start_worker(name="second", EPOCHAL_ENVIRONMENTS_DIR=cache, **host)
    racing = own.python(version_of("slow"), code=folder)
    wait_for(lambda: any("Waiting" in "".join(run.logs()) for run in (killed, racing)), "one job to wait")
    index.go.set()
    assert (printed(killed), printed(racing)) == ("1", "1")
    assert causes(killed) == ["worker_died", None]
    assert index.requests.count(name) == 3
    assert len(list(cache.glob("*/built/*"))) == 1


def test_reruns_on_another_worker_get_the_versions_that_the_first_had(jobs, server, host, code, index, tmp_path):
    had = importlib.metadata.version("iniconfig")
    for version in (had, "999"):
        wheel(index.folder, "iniconfig", version)
    script = "import importlib.metadata as m; print(m.version('iniconfig'))"
    first = jobs.python(script, code=code({"requirements.txt": "iniconfig"}))
    assert (printed(first), packages(first)["built"]) == (had, False)

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    flags = ("--queue", "bare", "--python", tmp_path / "bare/bin/python")
    with Worker(server, tmp_path / "other", *flags, **host):
        again = first.rerun(queue="bare")
        changed = first.rerun(queue="bare", code=code({"requirements.txt": "iniconfig\nalpha"}))
        assert (printed(again), printed(changed)) == (had, had)
        assert packages(changed)["requirements"] == ["alpha==2", f"iniconfig=={had}"]


def test_a_build_that_fills_the_disk_leaves_nothing(own, server, host, code, index, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], capture_output=True)
    programs.require(mounted.returncode == 0, "the right to mount a disk")
    try:
        wheel(index.folder, "large", "1", files={f"large/{n}.bin": "x" * 2**20 for n in range(3)})
        with Worker(server, tmp_path / "full", "--queue", own.queue, EPOCHAL_ENVIRONMENTS_DIR=disk, **host):
            run = own.shell("true", code=code({"requirements.txt": "large"}))
            assert ended(run) == ("failed", "setup")
        assert "No space left" in run.details()["error"]
        assert list(disk.glob("*/built/*")) == []
        assert shutil.disk_usage(disk).used < 2**17
    finally:
        subprocess.run(["umount", disk], check=True)
