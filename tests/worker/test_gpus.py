"""Discovery and assignment, against a stand-in for NVML."""

import importlib.util
import sys
from pathlib import Path

import pytest

import epochal
from epochal import _cuda
from epochal import _gpus as gpus
from tests.support.rest import ok
from tests.support.waiting import wait_for
from tests.worker.jobs import FAMILY, WAIT_FOR_GO, ended, output, wait_for_reason, wait_until

STAND_IN = Path(__file__).with_name("nvml_stand_in")
SHOW = 'echo "$CUDA_VISIBLE_DEVICES"'


@pytest.fixture
def start_gpu_worker(start_worker, own):
    # With a Python that has no recipes, the changed PYTHONPATH does not make the worker describe them again.
    return lambda *flags: start_worker(
        "--python", "false", "--no-gpu-check", *flags, PYTHONPATH=STAND_IN, NVML_FOLDER=own.shared
    )


@pytest.fixture
def nvml(monkeypatch, tmp_path):
    monkeypatch.setenv("NVML_FOLDER", str(tmp_path))
    spec = importlib.util.spec_from_file_location("pynvml", STAND_IN / "pynvml.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    monkeypatch.setattr(gpus, "pynvml", module)
    return module


@pytest.fixture(autouse=True)
def all_devices_are_visible(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(
    ("devices", "visible", "indexes"),
    [
        (None, None, [0, 1, 2]),
        ("2, 0", "1", [2, 0]),
        ("1,GPU-1,1", None, [1]),
        ("", None, []),
        (None, "GPU-2", [2]),
        (None, "-1", []),
        (None, "0,7,2", [0]),
    ],
)
def test_devices_are_chosen_by_the_flag_or_else_by_cuda(nvml, monkeypatch, devices, visible, indexes):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu.index for gpu in gpus.discover(devices)] == indexes


def test_an_unknown_device_is_refused(nvml):
    with pytest.raises(epochal.EpochalError, match=r"'7'.*0, 1, 2"):
        gpus.discover("0,7")


def test_a_host_without_the_driver_has_none(nvml, monkeypatch):
    monkeypatch.setattr(nvml, "nvmlInit", nvml.fail)
    assert gpus.discover(None) == []


def test_jobs_get_gpus_of_their_own_and_one_that_cannot_fit_blocks_nobody(own, start_gpu_worker, server):
    worker = start_gpu_worker()
    too_large = own.shell("true", gpus=4, priority=9)
    pair = own.shell(f"{SHOW}; {WAIT_FOR_GO}", gpus=2)
    second_pair = own.shell(SHOW, gpus=2)

    assert output(own.shell(SHOW, gpus=1)) == "GPU-2-ab\n"
    assert output(own.shell(SHOW)) == "\n"
    assert (pair.status, second_pair.status) == ("running", "queued")
    assigned = [{"run": pair.id, "node": 0, "gpu_count": 2, "gpus": [0, 1]}]
    wait_for(lambda: assigned in [listed["jobs"] for listed in ok(server.api.get("/workers"))["items"]])
    own.go()
    assert output(pair) == output(second_pair) == "GPU-0-ab,GPU-1-ab\n"
    wait_for_reason(too_large, "more than 3")
    assert too_large.cancel().status == "cancelled"

    (listed,) = [w for w in ok(server.api.get("/workers"))["items"] if w["id"] == (worker.folder / "id").read_text()]
    assert (listed["slots"], listed["gpus"][1]) == (
        3,
        {"index": 1, "uuid": "GPU-1-ab", "name": "Card", "memory": 2**34},
    )


def test_small_jobs_fill_one_gpu_before_the_next_and_leave_the_others_whole(own, start_gpu_worker):
    start_gpu_worker("--devices", "0,1")
    small = [own.shell(f'{SHOW} > "$SHARED/$EPOCHAL_RUN_ID"; {SHOW}; {WAIT_FOR_GO}', gpus=0.25) for _ in range(4)]
    wait_for(lambda: all((own.shared / run.id).exists() for run in small))
    assert output(own.shell(f"{SHOW}; echo $EPOCHAL_GPUS", gpus=1)) == "GPU-1-ab\n1\n"
    own.go()
    assert {output(run) for run in small} == {"GPU-0-ab\n"}


def test_a_job_waits_for_a_gpu_that_another_process_holds(own, start_gpu_worker):
    (own.shared / "busy-1").touch()
    start_gpu_worker("--devices", "1")
    run = own.shell(SHOW, gpus=1)

    wait_for_reason(run, "other processes on GPU 1")
    assert run.attempt == 0
    (own.shared / "busy-1").unlink()
    assert output(run) == "GPU-1-ab\n"


def test_a_cancelled_jobs_processes_are_gone_before_its_gpu_is_given_out_again(own, start_gpu_worker):
    start_gpu_worker("--devices", "0", "--slots", "2")
    first = own.shell(f"trap '' TERM; {FAMILY}{WAIT_FOR_GO}", gpus=1, grace=1)
    own.wait_for_file()
    check = "import os, psutil; print([p for p in open(os.environ['SHARED'] + '/pids') if psutil.pid_exists(int(p))])"
    second = own.submit(sys.executable, "-c", check, gpus=1)
    first.cancel()

    wait_until(first, "cancelled")
    assert (ended(second), output(second)) == (("finished", None), "[]\n")


def test_slices_stand_in_for_their_gpu_and_a_lost_gpu_shifts_no_name(nvml, tmp_path):
    for name in ("lost-0", "mig-1"):
        (tmp_path / name).touch()
    assert [(gpu.index, gpu.uuid) for gpu in gpus.discover(None)] == [(3, "MIG-1-0"), (4, "MIG-1-2"), (2, "GPU-2-ab")]
    chosen = {word: [gpu.index for gpu in gpus.discover(word)] for word in ("1", "GPU-1", "MIG-1-2", "3,2")}
    assert chosen == {"1": [3, 4], "GPU-1": [3, 4], "MIG-1-2": [4], "3,2": [3, 2]}


@pytest.mark.parametrize(
    ("process", "exclusive", "is_held"),
    [("250 3", False, False), ("250 3", True, True), ("250 90", False, True), ("2000 0", False, True)],
)
def test_a_desktops_idle_process_holds_no_gpu(nvml, tmp_path, process, exclusive, is_held):
    (tmp_path / "busy-0").write_text(process)
    (tmp_path / ("exclusive" if exclusive else "shared")).touch()
    assert gpus.occupied(gpus.discover(None)) == [0] * is_held


def test_where_cuda_numbers_the_gpus_otherwise_only_cuda_says_which_a_script_has(nvml, tmp_path, monkeypatch):
    (tmp_path / "mixed").touch()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    monkeypatch.setattr(_cuda, "visible_uuids", list)
    assert gpus.of_this_process() is None
    monkeypatch.setattr(_cuda, "visible_uuids", lambda: ["GPU-2-ab"])
    assert [gpu.index for gpu in gpus.of_this_process()] == [2]
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert [gpu.index for gpu in gpus.of_this_process()] == [0]


def test_only_a_job_of_one_gpu_gets_a_slice(own, start_gpu_worker):
    (own.shared / "mig-0").touch()
    start_gpu_worker()
    too_large = own.shell("true", gpus=3, priority=9)
    assert output(own.shell(SHOW, gpus=2)) == "GPU-1-ab,GPU-2-ab\n"
    assert output(own.shell(SHOW, gpus=1)) == "MIG-0-0\n"
    wait_for_reason(too_large, "MIG")
    too_large.cancel()


def test_a_worker_takes_no_job_for_a_gpu_that_its_python_cannot_use(own, start_worker):
    # Even with real GPUs, none has the stand-in's UUID.
    worker = start_worker("--devices", "1", PYTHONPATH=STAND_IN)
    assert "Not offering GPU 1" in worker.output and "GPUs: none" in worker.output
    run = own.shell("true", gpus=1)
    wait_for_reason(run, "more than 0")
    run.cancel()


def test_a_recipe_that_holds_a_gpu_does_not_train_on_the_cpu(own, start_worker):
    start_worker("--no-gpu-check", PYTHONPATH=STAND_IN)
    run = own.client.submit("classify", project=own.project, queue=own.queue, gpus=1)
    assert (ended(run)[0], "holds a GPU" in output(run)) == ("failed", True)
