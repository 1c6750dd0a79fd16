"""Each service's own command, environment and health check run, as plain processes or in the images, by buildah."""

import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

import epochal
from tests.support.images import Builder
from tests.support.ports import free_port
from tests.support.postgres import Postgres, program
from tests.support.processes import EPOCHAL, NO_AWS, Process, Server, Worker, clean_environment
from tests.support.programs import require_program
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
SECRETS = {"EPOCHAL_ADMIN_TOKEN": Server.token, "POSTGRES_PASSWORD": "p@ss:w/rd%20#", "S3_PASSWORD": "s3 p@ss/word+"}

JOB = """
import pathlib, epochal
with epochal.init() as run:
    pathlib.Path("model.bin").write_text("weights")
    run.save_files("model.bin", 1)
"""
COMPILING = ["python", "-c", "import os, torch; torch.compile(torch.sin)(torch.ones(8)); assert os.getuid() == 1000"]


def configure(secrets):
    command = [require_program("docker-compose"), "--env-file", "/dev/null", "--profile", "gpu", "config"]
    return subprocess.run([*command, "--format", "json"], cwd=ROOT, env=secrets, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    done = configure(SECRETS)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def image(target):
    """The settings that the Dockerfile gives a stage, its own or inherited."""
    stages = re.findall(r"(?ms)^FROM (\S+) AS (\S+)\n(.*?)(?=^FROM|\Z)", (ROOT / "Dockerfile").read_text())
    found = next(((base, body) for base, name, body in stages if name == target), None)
    if found is None:
        return {"ENV": {}}
    settings = image(found[0])
    for word, rest in re.findall(r"(?m)^(ENV|USER|ENTRYPOINT|CMD) (.*)", found[1]):
        if word == "ENV":
            settings["ENV"] |= dict(pair.split("=", 1) for pair in rest.split())
        else:
            settings[word] = rest if word == "USER" else json.loads(rest)
    return settings


def test_no_password_has_a_default():
    for name in SECRETS:
        done = configure(SECRETS | {name: ""})
        assert (done.returncode != 0, name in done.stderr) == (True, True)


def test_nothing_runs_as_root_and_only_the_server_reaches_the_storage(services):
    assert set(services) == {"postgres", "s3", "server", "worker", "gpu-worker"}
    for name, service in services.items():
        drops_root = "--reuid=epochal" in (service.get("entrypoint") or ())  # tests/worker/test_isolation.py runs it.
        assert drops_root or (service.get("user") or image(service["build"]["target"])["USER"]) in (
            "epochal",
            "postgres",
        )
        assert [volume["source"] for volume in service["volumes"]] == [name] + ["token"] * (
            name not in ("postgres", "s3")
        )
        assert ("storage" in service["networks"]) == ("worker" not in name)
        assert [port["host_ip"] for port in service.get("ports", [])] == ["127.0.0.1"] * (name == "server")
    assert services["gpu-worker"]["environment"] == services["worker"]["environment"]
    assert services["gpu-worker"]["build"] == services["worker"]["build"]


@pytest.fixture(params=["processes", pytest.param("images", marks=[pytest.mark.exhaustive, pytest.mark.timeout(3600)])])
def containers(request, tmp_path_factory):
    """By service. Those that have none run on this machine."""
    if request.param == "processes":
        yield {}
        return
    with Builder(tmp_path_factory.mktemp("images")) as builder:
        yield {target: builder.container(ROOT, target) for target in ("server", "worker")}


def test_the_services_run_a_job_together(services, containers, tmp_path):
    require_program("minio")
    if not containers:
        (tmp_path / "token").mkdir()
    ports = {port: str(free_port()) for port in ("5432", "9000", "8642")}
    programs = {"epochal": EPOCHAL, "python": [sys.executable], "pg_isready": [program("pg_isready")]}

    def local(name, text):
        """A service's volume becomes a folder, and every address one on loopback."""
        text = re.sub(r"0\.0\.0\.0|(?<=[/@])(postgres|s3|server)(?=:\d)", "127.0.0.1", text)
        text = re.sub(r"\b(5432|9000|8642)\b", lambda match: ports[match[0]], text)
        if name in containers:
            return text
        return text.replace("/data", str(tmp_path / name)).replace("/token/", f"{tmp_path}/token/")

    def command(name, words, env=()):
        if name in containers:
            volumes = {tmp_path / volume["source"]: volume for volume in services[name]["volumes"]}
            return containers[name].command([local(name, word) for word in words], dict(env), volumes)
        return [*programs.get(words[0], words[:1]), *(local(name, word) for word in words[1:])]

    def process(name, **extra):
        service, built = services[name], image(services[name]["build"]["target"])
        env = {key: local(name, value) for key, value in (built["ENV"] | service["environment"]).items()}
        words = [*built["ENTRYPOINT"], *(service.get("command") or built["CMD"])]
        env |= extra | NO_AWS
        outside = clean_environment(**({} if name in containers else env), HOME=tmp_path / name)
        return Process(command(name, words, env), outside, tmp_path / f"{name}.log")

    def is_healthy(name):
        check = command(name, services[name]["healthcheck"]["test"][1:])
        return subprocess.run(check, capture_output=True).returncode == 0

    with Postgres(port=ports["5432"]) as cluster, process("s3") as s3:
        # What the PostgreSQL image does with its variables.
        asked = services["postgres"]["environment"]
        assert asked["POSTGRES_USER"] == "epochal"
        cluster.set_password(asked["POSTGRES_PASSWORD"])
        cluster.new_database(asked["POSTGRES_DB"])
        s3.wait_for_output("API: ")
        wait_for(lambda: is_healthy("postgres") and is_healthy("s3"))
        assert not is_healthy("server")

        with process("server", EPOCHAL_PORT=ports["8642"]) as server:
            server.url = server.wait_for_output(r"serving on (\S+)")[1]
            assert is_healthy("server")
            worker = process("worker")
            assert Server.token not in worker.env.values()
            with Server.http(server, (tmp_path / "token/worker").read_text().strip()) as api:
                assert api.get("/auth/me").json()["scopes"] == ["work"]
            if Worker._recipes and not containers:
                (tmp_path / "worker/work").mkdir(parents=True)
                (tmp_path / "worker/work/recipes.json").write_bytes(Worker._recipes)
            with worker, epochal.Client(server.url, Server.token) as client:
                job = client.submit(project="p", command=["python", "-c", JOB])
                job.wait(120)
                assert job.status == "finished", worker.output
                job.checkpoint("latest").download(tmp_path / "out")
                if containers:
                    for job in (client.submit("classify", config={"epochs": 1}), client.submit(command=COMPILING)):
                        assert job.wait(900).status == "finished", "".join(job.logs())
                    assert "assets/" in httpx.get(server.url).text
    assert (tmp_path / "out/model.bin").read_text() == "weights"
    assert list(tmp_path.glob("s3/epochal/blobs/v1/*/*/*")) and not list(tmp_path.glob("server/*.db"))
    assert not any(secret in server.output for secret in SECRETS.values())
