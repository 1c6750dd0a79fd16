"""Real workers that are not root, and jobs that look for their tokens."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import yaml

import epochal
from epochal_worker.agent.options import Options
from epochal_worker.separation.channel import Call
from epochal_worker.separation.gate import Rules
from tests.support import users
from tests.support.proxy import Fault, always
from tests.support.rest import new_token, ok
from tests.support.users import CAPABILITIES, JOB, RUN_AS, VIDEO, WORKER, UsersWorker, as_user, folder_of
from tests.support.waiting import wait_for
from tests.support.wheels import wheel
from tests.worker.jobs import (
    FAMILY,
    TRAINING,
    WAIT_FOR_GO,
    WHOLE_CURVE,
    Jobs,
    causes,
    curve,
    ended,
    living,
    output,
    unique_queue,
)

exhaustive = pytest.mark.exhaustive

# It looks only at itself, the processes above it up to its worker, and that worker's folder.
SEARCH = """
import glob, json, os, pathlib, re, sys
token, found, pid = sys.argv[1][::-1].encode(), [], os.getpid()

def look(path, start=0, size=1 << 27):
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            file.seek(start)
            if token in (file.read(size) or b""):
                found.append(str(path))
    except (OSError, ValueError, OverflowError):
        pass

while pid != int(sys.argv[2]):
    descriptors = filter(os.path.isfile, glob.glob(f"/proc/{pid}/fd/*"))
    for path in [f"/proc/{pid}/environ", f"/proc/{pid}/cmdline", *descriptors]:
        look(path)
    if pid != os.getpid() and os.access(f"/proc/{pid}/mem", os.R_OK):
        for start, end in re.findall(r"(?m)^(\\w+)-(\\w+) rw", open(f"/proc/{pid}/maps").read()):
            look(f"/proc/{pid}/mem", int(start, 16), int(end, 16) - int(start, 16))
    pid = int(open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[1])
for path in [*sys.argv[4:], *(os.path.join(top, name) for top, _, names in os.walk(sys.argv[3]) for name in names)]:
    look(path)
status = dict(re.findall(r"(\\w+):\\s*(.*)", open("/proc/self/status").read()))
rights = {int(status[name], 16) for name in ("CapPrm", "CapEff", "CapAmb", "CapInh")}
pathlib.Path.home().joinpath("written").touch()
print(json.dumps([found, os.getresuid(), sorted(os.getgroups()), sorted(rights)]))
"""


@pytest.fixture(scope="module")
def top():
    with users.open_folder() as folder:
        yield folder


@pytest.fixture
def host(top, server, project):
    """A worker's folder and token, and jobs for its queue."""
    queue = unique_queue()
    folder, token = folder_of(WORKER, top / queue), new_token(server.api, queue, "work")
    (token_file := folder_of(WORKER, top / f"{queue}-token", 0o700) / "token").write_text(token)

    def worker(*flags, prefix=None, **env):
        prefix = as_user(WORKER, *CAPABILITIES) if prefix is None else prefix
        env = env or {"EPOCHAL_TOKEN": token}
        return UsersWorker(top, prefix, folder, server, "--queue", queue, "--name", queue, "--slots", 2, *flags, **env)

    def search(*files):
        run = jobs.python(SEARCH, token[::-1], str(os.getpid()), str(folder), *map(str, files))
        assert ended(run) == ("finished", None), output(run)
        return json.loads(output(run))

    with epochal.Client(server.url, server.token) as client:
        jobs = Jobs(client, project, queue, folder_of(0, top / f"{queue}-shared", 0o777))
        with_sdk = ("--python", top / "python/bin/python")
        yield SimpleNamespace(**locals())
        jobs.go()


def test_with_one_user_a_job_finds_no_token_in_any_process_and_its_spool_reaches_no_other_run(host):
    variables = {"EPOCHAL_TOKEN": host.token, "HEADER": f"Bearer {host.token}", "HOME": host.folder}
    variables["EPOCHAL_SECRET_KEY"] = "the server's"
    with host.worker(prefix=as_user(WORKER), **variables) as worker:
        assert host.search() == [[], [WORKER] * 3, [], [0]]
        assert host.token.encode() not in Path(f"/proc/{worker.pid}/environ").read_bytes()
        assert output(host.jobs.shell('echo "${EPOCHAL_SECRET_KEY-unset}"')) == "unset\n"
        assert "can read" not in worker.output
        check_a_forged_spool(host)


def check_a_forged_spool(host):
    (host.jobs.shared / "waiting").unlink(missing_ok=True)
    victim = host.jobs.shell(WAIT_FOR_GO)
    host.jobs.wait_for_file()
    script = f"""
        import os, pathlib
        from epochal._spool.records import Kind
        from epochal._spool.spool import Meta, Spool
        spool = Spool.create(pathlib.Path(os.environ["EPOCHAL_HOME"]), Meta(url=None, run={victim.id!r}, attempt=1))
        spool.append(Kind.FINISH, b'{{"outcome": "failed"}}')
    """
    forger = host.jobs.submit(str(host.with_sdk[1]), "-c", textwrap.dedent(script))
    assert ended(forger) == ("failed", "undelivered"), output(forger)
    assert "reaches only its own run" in forger.details()["error"]
    host.jobs.go()
    assert ended(victim) == ("finished", None)


@exhaustive
def test_with_one_user_a_file_is_within_reach_and_the_worker_and_the_doctor_say_so(host):
    with host.worker(prefix=as_user(WORKER), EPOCHAL_TOKEN_FILE=host.token_file, HOME=host.folder) as worker:
        assert host.search(host.token_file)[0] == [str(host.token_file)]
    assert f"can read a token in {host.token_file}" in worker.output
    command = [*as_user(WORKER), host.top / "python/bin/epochal", "doctor", "--python", host.top / "plain/bin/python"]
    said = subprocess.run(command, env=worker.env, cwd="/", capture_output=True, text=True).stdout
    assert f"can read a token in {host.token_file}" in said


@exhaustive
def test_a_token_from_a_pipe_is_in_no_place_and_a_build_has_not_the_workers_home(host, tmp_path):
    (code := tmp_path / "code").mkdir()
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    (code / "pyproject.toml").write_text(f'[project]\nname = "own"\nversion = "1"\n{system}')
    (code / "backend.py").write_text("import os; raise SystemExit(f\"home {os.environ['EPOCHAL_HOME']}\")")
    os.mkfifo(pipe := host.token_file.with_name("pipe"))
    threading.Thread(target=pipe.write_text, args=[host.token], daemon=True).start()
    variables = {"EPOCHAL_TOKEN_FILE": pipe, "HOME": host.folder, "UV_OFFLINE": 1}
    with host.worker(prefix=as_user(WORKER), **variables) as worker:
        assert (host.search(pipe)[0], "can read" in worker.output) == ([], False)
        assert f"home {worker.folder}/jobs/" in output(host.jobs.submit("true", code=code))


@exhaustive
def test_the_job_of_someone_who_is_disabled_meanwhile_keeps_its_outputs(host):
    name, server = f"owner-{host.queue}", host.server
    with epochal.Client(server.url, new_token(server.api, name, "submit")) as client, host.worker("--run-as", RUN_AS):
        jobs = Jobs(client, host.project, host.queue, host.jobs.shared)
        run = host.client.run(jobs.shell(f"{WAIT_FOR_GO}; echo {name} | tee result.txt").id)
        jobs.wait_for_file()
        ok(server.api.post(f"/users/{name}/disable", json={}))
        jobs.go()
        assert (ended(run), output(run)) == (("finished", None), f"{name}\n")
        assert [file["path"] for file in run.files()] == ["result.txt"]


@exhaustive
def test_the_console_of_a_run_that_has_ended_while_it_was_cut_off_still_arrives(host, proxy):
    proxy.rule = always(Fault.DROP_REQUEST, "POST", "/console$")
    with host.worker("--run-as", RUN_AS, EPOCHAL_TOKEN=host.token, EPOCHAL_URL=proxy.url) as worker:
        run = host.jobs.shell(f"echo said | tee result.txt; {WAIT_FOR_GO}")
        wait_for(lambda: proxy.faults, "its output")
        ok(host.server.api.post(f"/runs/{run.id}/attempts/1/finish", json={"outcome": "cancelled"}))
        proxy.rule = None
        wait_for(lambda: not [*worker.folder.glob("users/*/jobs/*")], "the folder to go")
        assert (output(run)[:5], [file["path"] for file in run.files()]) == ("said\n", ["result.txt"]), worker.output


def as_in_compose(host):
    """Compose's own entrypoint, with ids for its users."""
    words = yaml.safe_load((Path(__file__).parents[2] / "docker-compose.yml").read_text())["x-worker"]["entrypoint"]
    for old, new in {"=epochal": f"={WORKER}", "/data": str(host.folder), " job": f" {RUN_AS}", "$$": "$"}.items():
        words = [word.replace(old, new) for word in words]
    host.folder.chmod(0o700)
    return words[:-1]


def test_as_another_user_a_job_finds_no_token_and_no_link_gets_it_anything(host):
    (precious := folder_of(WORKER, host.folder / "precious") / "file").write_text("intact")
    os.chown(precious, WORKER, WORKER)
    with host.worker(prefix=as_in_compose(host), EPOCHAL_TOKEN_FILE=host.token_file) as worker:
        assert host.search(host.token_file) == [[], [JOB] * 3, [JOB, VIDEO], [0]]
        links = f"""
            echo result > result.txt; ln -s {host.token_file} link; cd "$EPOCHAL_JOB"
            ln -s {precious} exit; ln -s {host.token_file} unsaved-1; ln -s {precious.parent} spool
        """
        run = host.jobs.shell(links)
        assert ended(run) == ("failed", "undelivered"), worker.output
        assert sorted(file["path"] for file in run.files()) == ["link", "result.txt"]
        assert host.token not in json.dumps([run.details(), run.files(), output(run)], default=str)

        run = host.jobs.shell(f"{FAMILY}\n{WAIT_FOR_GO}")
        family = host.jobs.family()
        worker.stop()
        assert (worker.wait(), living(family), causes(run)) == (0, [], ["worker_stopped"]), worker.output
    assert precious.read_text() == "intact"
    assert not [*worker.folder.glob("users/*/jobs/*"), *worker.folder.glob("assigned/*/*")]


@exhaustive
@pytest.mark.parametrize("killed", ["gate", "agent"])
def test_after_a_kill_what_is_left_is_delivered_even_with_another_token(host, killed):
    with host.worker("--run-as", RUN_AS, *host.with_sdk) as worker:
        run = host.jobs.python(f"open('early.txt', 'a').write('x')\n{TRAINING}")
        host.jobs.wait_for_file()
        agent, *rest = psutil.Process(worker.pid).children(recursive=True)
        (psutil.Process(worker.pid) if killed == "gate" else agent).kill()
        assert worker.wait() == (-signal.SIGKILL if killed == "gate" else 1)
        wait_for(lambda: not living([agent, *rest]), "the job to end with its worker")
        assert "with that --run-as once more" in host.worker().refusal()

        listed = ok(host.server.api.get("/tokens"))["items"]
        ok(host.server.api.delete(f"/tokens/{next(own['id'] for own in listed if own['user'] == host.queue)}"))
        worker.env["EPOCHAL_TOKEN"] = new_token(host.server.api, host.queue, "work")
        host.jobs.go()
        worker.start()
        assert (ended(run), causes(run), curve(run)) == (("finished", None), ["worker_died", None], WHOLE_CURVE)
        assert [(file["path"], file["size"]) for file in run.files()] == [("early.txt", 2)]


@exhaustive
def test_code_inputs_packages_stacks_and_stops_work_as_another_user(host, saved_input, tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "requirements.txt").write_text("alpha\n")
    wheel(host.folder / "links", "alpha", "1")
    (code / "main.py").write_text("import alpha; print(alpha.version, open('in/model.bin').read())")
    variables = {"EPOCHAL_TOKEN": host.token, "UV_OFFLINE": 1, "PIP_FIND_LINKS": host.folder / "links"}
    with host.worker("--run-as", RUN_AS, *host.with_sdk, **variables) as worker:
        run = host.jobs.submit("python", "main.py", code=code, inputs={"in": saved_input})
        assert output(run).endswith("1 weights\n"), output(run)
        assert {path.lstat().st_uid for path in (worker.folder / f"users/{JOB}/environments").rglob("*")} == {JOB}

        run = host.jobs.python(TRAINING)
        host.jobs.wait_for_file()
        command = [sys.executable, "-m", "epochal", "stacks", run.id]
        stacks = subprocess.run(command, env=host.server.client_environment(tmp_path), capture_output=True, text=True)
        assert "<string>" in stacks.stdout, stacks
        run.cancel()
        assert (ended(run), run.checkpoint("latest").step) == (("cancelled", "cancelled"), 3)
        check_a_forged_spool(host)


@exhaustive
def test_two_nodes_of_which_one_has_root_for_its_worker(host):
    flags = ("--queue", host.queue, "--name", f"{host.queue}-2", "--run-as", "nobody")
    other = UsersWorker(host.top, [], folder_of(0, host.top / "of-root"), host.server, *flags, EPOCHAL_TOKEN=host.token)
    with host.worker("--run-as", RUN_AS), other:
        run = host.jobs.shell('echo "node $NODE_RANK $(id -u)"; touch "of-$NODE_RANK"', nodes=2)
        assert ended(run) == ("finished", None)
        assert (f" {JOB}\n" in output(run), " 65534\n" in output(run), len(run.files())) == (True, True, 2)


@exhaustive
def test_slurm_gets_the_jobs_from_the_other_user(host, slurm):
    slurm.folder.chmod(0o755)
    variables = {"EPOCHAL_TOKEN_FILE": host.token_file, "SLURM_CONF": slurm.config}
    with host.worker("--run-as", "nobody", "--slurm", **variables):
        run = host.jobs.shell(f'echo "$(id -u) $SLURM_JOB_PARTITION"; ! cat {host.token_file} 2> denied.txt')
        assert (ended(run), output(run)) == (("finished", None), "65534 main\n")
        assert [file["path"] for file in run.files()] == ["denied.txt"]


@exhaustive
def test_jobs_that_a_worker_left_as_its_own_user_are_reported_before_it_changes(host):
    with host.worker(prefix=as_user(WORKER)) as worker:
        run = host.jobs.shell(f"id -u >> users.txt; cat users.txt; {WAIT_FOR_GO}")
        host.jobs.wait_for_file()
        (host.jobs.shared / "waiting").unlink()
        worker.kill()
    host.jobs.go()
    with host.worker("--run-as", RUN_AS):
        assert output(run).split()[-2:] == [str(WORKER), str(JOB)]
        assert causes(run)[0] == "worker_died"


@exhaustive
def test_what_cannot_work_is_refused_by_name(host, tmp_path):
    def refusal(*flags, **options):
        return host.worker("--run-as", RUN_AS, *flags, **options).refusal()

    assert "no user here" in refusal("--run-as", "no-such-user")
    assert "root or the worker's own user" in refusal("--run-as", "root")
    assert "CAP_CHOWN, CAP_SETGID, CAP_SETUID" in refusal(prefix=as_user(WORKER))
    (readable := host.folder / "token").write_text(host.token)
    assert f"can read {readable}" in refusal(EPOCHAL_TOKEN_FILE=readable)
    assert f"can write to {host.jobs.shared}" in refusal(EPOCHAL_TOKEN=host.token, PYTHONPATH=host.jobs.shared)
    assert "must belong to the worker's own user" in refusal(prefix=[])
    parent = [*as_user(WORKER, *CAPABILITIES), "sh", "-c", '"$@"; exit $?', host.token]
    assert "command line of sh" in refusal(prefix=parent)
    assert f"cannot write to {host.folder}" in refusal(EPOCHAL_TOKEN=host.token, EPOCHAL_ENVIRONMENTS_DIR=host.folder)
    host.folder.chmod(0o700)
    assert f"cannot enter {host.folder}" in refusal()


def test_the_gate_speaks_only_of_its_own_worker_and_attempts(tmp_path):
    sent = []
    transport = SimpleNamespace(call=lambda _, path, body, timeout: sent.append((path, body)))
    rules = Rules(transport, "own", Options.model_construct(name="box", queues=["q"]), tmp_path)
    (tmp_path / "given-1").touch()

    def call(method, path, **body):
        rules.call(Call(id=1, method=method, path=path, body=body, timeout=1))

    for path, body in {
        "/tokens": {},
        "/workers/other/claim": {"key": "k"},
        "/workers/own/../../tokens": {},
        "/workers/own/tokens": {"run": "other", "attempt": 1},
        "/runs/given/attempts/2/finish": {"outcome": "failed"},
        "/runs/other/outputs/left": {"attempt": 1, "message": "m"},
    }.items():
        with pytest.raises(epochal.ApiError):
            call("POST", path, **body)
    call("PUT", "/workers/own", name="other", host="h", queues=["private"], slots=1)
    call("POST", "/runs/given/attempts/1/finish", outcome="failed")
    assert [path for path, _ in sent] == ["/workers/own", "/runs/given/attempts/1/finish"]
    assert (sent[0][1].name, sent[0][1].queues, list(tmp_path.iterdir())) == ("box", ["q"], [])
