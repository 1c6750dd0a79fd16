"""A repository with its own packages fine-tunes a pretrained model on hosts that share nothing, and loses one."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from contextlib import ExitStack
from pathlib import Path

import pytest
from safetensors.numpy import load_file

import epochal
from tests.examples.conftest import EXAMPLES
from tests.support.processes import EPOCHAL, Server, Worker
from tests.support.waiting import wait_for
from tests.support.wheels import wheel

pytestmark = [pytest.mark.exhaustive, pytest.mark.timeout(900)]

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SMALL = ["steps=6", "eval_every=2", "batch_size=2"]
# So that the cut comes midway, a first attempt waits after step 3 for the file in HOLD.
HOLD = """
            while step == 3 and run.attempt == 1 and not os.path.exists(os.environ.get("HOLD", ".")):
                __import__("time").sleep(0.05)
            if stopping:
"""


def downloaded(folder):
    wanted = ["-r", EXAMPLES / "finetune/requirements.txt", "-c", EXAMPLES.parent / "constraints-dev.txt"]
    subprocess.run([sys.executable, "-m", "pip", "download", "-q", "-d", folder, *wanted], check=True)


def linked(folder):
    """Wheels that lead to the installed packages. To unpack and compile torch on three hosts takes minutes."""
    for line in (EXAMPLES / "finetune/requirements.txt").read_text().split():
        name, version = line.split("==")
        scripts = "[console_scripts]\ntorchrun = torch.distributed.run:main\n" if name == "torch" else None
        files = {f"{name}.pth": sysconfig.get_path("purelib"), f"{name}-{version}.dist-info/entry_points.txt": scripts}
        wheel(folder, name, version, files={**files, f"{name}/__init__.py": None})


def weights(checkpoint, folder):
    checkpoint.download(folder)
    return {name: tensor.tobytes() for name, tensor in load_file(folder / "model.safetensors").items()}


@pytest.mark.parametrize("get_wheels", [linked, downloaded])
def test_it_goes_on_with_a_third_host_to_the_same_weights_and_its_best_is_scored(network, get_wheels, tmp_path):
    from huggingface_hub import snapshot_download

    # The hosts reach no index and no hub, so they get the packages and the model beforehand.
    get_wheels(wheels := tmp_path / "wheels")
    files = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.txt", "special_tokens_map.json"]
    model = Path(snapshot_download(MODEL, allow_patterns=files)).parents[1]
    code = shutil.copytree(EXAMPLES / "finetune", tmp_path / "code")
    (code / "train.py").write_text((code / "train.py").read_text().replace("\n            if stopping:\n", HOLD))
    venv.create(bare := tmp_path / "bare", symlinks=True)
    hub, hosts = network.host("server"), {name: network.host(name) for name in ("a", "b", "c")}

    with ExitStack() as stack:
        stack.enter_context(hub.entered())
        server = stack.enter_context(Server(tmp_path / "server", "--host", hub.address, EPOCHAL_LEASE_SECONDS=8))
        client = stack.enter_context(epochal.Client(server.url, server.token))

        def start(name):
            shutil.copytree(model, tmp_path / name / "hub" / model.name, symlinks=True)
            own = {"HF_HUB_CACHE": tmp_path / name / "hub", "HF_HUB_OFFLINE": 1}
            flags = ("--name", name, "--python", bare / "bin/python")
            worker = Worker(server, tmp_path / name, *flags, PIP_NO_INDEX=1, PIP_FIND_LINKS=wheels, **own)
            return stack.enter_context(hosts[name].adopt(worker))

        def submit(*words):
            command, variables = [*EPOCHAL, "submit", "-p", "p", *words], server.client_environment(tmp_path / "home")
            printed = subprocess.run(command, cwd=code, env=variables, stdout=subprocess.PIPE, text=True, check=True)
            return client.run(printed.stdout.strip())

        def finished(run):
            assert run.wait(400).status == "finished", run.details()["error"]
            return run

        _, lost = start("a"), start("b")
        training = ["--nodes", "2", *SMALL, "--", "torchrun", "train.py"]
        undisturbed = finished(submit(*training))
        assert "Building the environment" in "".join(undisturbed.logs(node=1))

        run = submit("--name", "tune", "--env", f"HOLD={tmp_path / 'cut'}", *training)
        scoring = submit("--after", "tune", "--input", "model=tune:best", "--", "python", "score.py")
        wait_for(lambda: run.checkpoints() or run.status == "failed", "a checkpoint", timeout=300)
        start("c")
        hosts["b"].cut()
        (tmp_path / "cut").touch()

        first, second = finished(run).attempts()
        assert (first["cause"], second["restored_step"]) == ("lease_expired", 2)
        assert [{node["worker"] for node in one["nodes"]} for one in (first, second)] == [{"a", "b"}, {"a", "c"}]
        ends = [weights(one.checkpoint("latest"), tmp_path / one.id) for one in (undisturbed, run)]
        assert run.checkpoint("latest").step == 6 and ends[0] == ends[1]
        losses = [one.scalars("train/loss").values.tolist() for one in (undisturbed, run)]
        assert losses[0] == losses[1] and len(set(losses[0])) == 6

        score = finished(scoring).summary["test/loss"]["last"]
        assert run.checkpoint("best").metrics["test/loss"] == score

        hosts["b"].mend()
        lost.wait_for_output(f"(?s)Stopping run {run.id}.*Run {run.id}")
        assert (run.status, run.attempt) == ("finished", 2)
