import io
import os
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import epochal
from epochal._tracking import images
from tests.support.proxy import Fault, always, chaos
from tests.support.waiting import wait_for

RGB = np.random.default_rng(0).integers(0, 256, (4, 4, 3), np.uint8)


def pixels(data):
    return np.asarray(Image.open(io.BytesIO(data))).tolist()


def encoded(form):
    out = io.BytesIO()
    Image.fromarray(RGB).save(out, form)
    return out.getvalue()


@pytest.fixture
def logged(client, run_id):
    return lambda name=None, run=run_id: [(item.step, item.read()) for item in client.run(run).media(name)]


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (RGB, RGB),
        (RGB / 255, RGB),
        (np.zeros((3, 2, 5), np.int8), np.zeros((2, 5, 3))),
        (torch.tensor(RGB / 255, requires_grad=True).permute(2, 0, 1), RGB),
        (torch.ones(1, 2, 5, dtype=torch.bfloat16), np.full((2, 5), 255)),
        (np.array([[True, False]]), [[255, 0]]),
        (np.array([[-5, 7, 300]]), [[0, 7, 255]]),
        (np.array([[-1, 3, 0, np.nan, np.inf]]), [[0, 255, 64, 0, 255]]),
        (np.array([[-1.7e308, 1.7e308]]), [[0, 255]]),
        (Image.fromarray(RGB), RGB),
        (Image.fromarray(np.array([[0, 0.2, 1]], np.float32)), [[0, 51, 255]]),
        (encoded("BMP"), RGB),
        (SimpleNamespace(savefig=lambda out, format: out.write(encoded(format))), RGB),
    ],
    ids=range(13),
)
def test_images_become_png(image, expected):
    name, data = images.encode(image)
    assert (pixels(data), name) == (np.asarray(expected).tolist(), "image.png")


def test_each_kind_comes_back_as_it_was_at_the_call(start, client, logged, tmp_path):
    photo, odd, array = tmp_path / "photo.jpeg", tmp_path / "c:a\\b\n δ.html", RGB.copy()
    photo.write_bytes(encoded("JPEG"))
    odd.write_bytes(b"<html>")
    with start(strict=True) as run:
        run.log_text("../<b>", "δ\0\n")
        run.log_text("../<b>", "")
        run.log_image("image", array, np.int64(5), caption=0)
        run.log_image("image", photo, caption="a\x1b\n cat")
        run.log_file("page", odd, 7)
        run.log_file(photo)
        array[:] = 0
        odd.unlink()
    assert logged("../<b>") == [(0, "δ\0\n".encode()), (1, b"")]
    first, second = client.run(run.id).media("image")
    assert (first.step, first.caption, pixels(first.read())) == (5, "0", RGB.tolist())
    assert (second.step, second.caption, second.read()) == (6, "a cat", photo.read_bytes())
    assert logged("photo.jpeg") == [(0, photo.read_bytes())]
    [page] = client.run(run.id).media("page")
    path = page.download(tmp_path / "out")
    assert (page.kind, path.name, path.read_bytes()) == ("file", "c_a_b_ δ.html", b"<html>")


@pytest.mark.parametrize("strict", [False, True])
def test_a_bad_value_is_dropped_alone_or_raises(start, client, logged, tmp_path, strict):
    os.mkfifo(tmp_path / "pipe")
    with start(strict=strict) as run:
        bad_images = [None, "absent.png", b"<svg/>", np.zeros((2, 5, 5)), np.zeros((0, 5)), torch.eye(2).to_sparse()]
        calls = [
            *((run.log_image, "x", image) for image in bad_images),
            *((run.log_file, path) for path in (None, tmp_path, tmp_path / "pipe", tmp_path / "absent")),
            *((run.log_text, *rest) for rest in [("x", 5), ("a\n", "t"), (None, "t"), ("x", "t", 0.5)]),
        ]
        for method, *arguments in calls:
            if strict:
                with pytest.raises(epochal.UsageError, match="Cannot log"):
                    method(*arguments)
            else:
                method(*arguments)
        run.log_text("x", "good")
    assert (logged(), client.run(run.id).details()["dropped"]) == ([(0, b"good")], 0 if strict else len(calls))


@pytest.mark.parametrize("seed", range(2))
def test_exactly_once_under_chaos(start, proxy, logged, spooled, seed):
    proxy.rule = chaos(seed, 0.25)
    with start() as run:
        for number in range(8):
            run.log_text("t", f"{run.id} {number}")
    assert proxy.faults
    assert (logged(), spooled()) == ([(n, f"{run.id} {n}".encode()) for n in range(8)], [])


def test_offline_then_sync(start, sync, logged, spooled, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("EPOCHAL_MODE", "offline")
        with start() as run:
            run.log_text("t", "kept")
    sync()
    assert (logged(), spooled()) == ([(0, b"kept")], [])


def test_a_resume_rewinds_all_but_a_side_writers_and_a_fork_inherits(start, client, logged):
    with start() as run:
        run.log_text("t", "kept")
        run.save({"n": 1}, 1)
        run.log_text("t", "lost")
    with epochal.attach(run.id) as side:
        side.log_text("side", "late", 9)
    with start() as run:
        run.restore({"n": 0})
        run.log_text("t", "again")
    assert logged() == [(9, b"late"), (0, b"kept"), (1, b"again")]
    assert logged(run=client.run(run.id).fork().id) == [(0, b"kept")]


def test_an_upload_that_keeps_failing_does_not_hold_a_flush_for_ever(start, proxy, logged, monkeypatch):
    monkeypatch.setenv("EPOCHAL_SYSTEM_SECONDS", "0.05")
    with start() as run:
        proxy.rule = always(Fault.CUT_REQUEST, "PUT", "/blobs/")
        run.log_text("t", run.id)
        assert run.flush(timeout=1.5) is False
        proxy.rule = None
    assert logged() == [(0, run.id.encode())]


def test_what_a_fenced_attempt_had_declared_reaches_its_fork_in_order(
    start, proxy, server, client, project, sync, logged, abandon
):
    run = start()
    proxy.rule = always(Fault.DROP_REQUEST, "PUT", "/blobs/")
    for text in "abc":
        run.log_text("t", text)
    run.log({"sent": 1})
    wait_for(lambda: "sent" in client.run(run.id).summary)
    proxy.down = True
    run.log_text("t", "d")
    abandon(run)
    server.api.post(
        "/runs", json={"project": project, "id": run.id, "resume": "must", "takeover": True}
    ).raise_for_status()
    proxy.rule, proxy.down = None, False
    sync()
    [fork] = [handle.id for handle in client.runs(project) if handle.id != run.id]
    assert logged(run=fork) == [(0, b"a"), (1, b"b"), (2, b"c"), (3, b"d")]


def test_lists_videos_sounds_and_figures_come_back_and_rewind_and_fork(start, client, tmp_path):
    (film := tmp_path / "wrong.avi").write_bytes(b"\0\0\0\x18ftypisom")
    with start() as run:
        run.log_image("list", [RGB, epochal.Image(RGB[:2], "own")], 1, caption=["first", None])
        run.log_image("list", torch.zeros(2, 1, 5, 5), 2, caption=torch.tensor([7, 8]))
        run.log_video("video", [film, [RGB, RGB]], 2, caption="both")
        run.log_audio("audio", np.zeros(8), 2, sample_rate=8000)
        run.log_figure("figure", SimpleNamespace(savefig=lambda out, **_: out.write(encoded("PNG"))), 2)
        run.log_video("too/long", np.broadcast_to(RGB, (10_001, 4, 4, 3)))
        run.save({"n": 1}, 2)
        run.log_image("list", [RGB, RGB], 3)
    assert client.run(run.id).details()["dropped"] == 1
    with start() as run:
        run.restore({"n": 0})
    for handle in (client.run(run.id), client.run(run.id).fork()):
        media = handle.media()
        assert [(m.name, m.kind, m.step, m.index, m.caption, m.download(tmp_path).name) for m in media] == [
            ("audio", "audio", 2, 0, None, "audio.wav"),
            ("figure", "image", 2, 0, None, "image.png"),
            ("list", "image", 1, 0, "first", "image-0.png"),
            ("list", "image", 1, 1, "own", "image-1.png"),
            ("list", "image", 2, 0, "7", "image-0.png"),
            ("list", "image", 2, 1, "8", "image-1.png"),
            ("video", "video", 2, 0, "both", "video-0.mp4"),
            ("video", "video", 2, 1, "both", "video-1.webm"),
        ]
        assert (pixels(media[3].read()), media[6].read()) == (RGB[:2].tolist(), film.read_bytes())


def test_files_that_wait_are_synced_away_from_the_loop(start, monkeypatch):
    synced = []
    monkeypatch.setattr("epochal._spool.staging.sync_file", lambda _: synced.append(threading.current_thread()))
    monkeypatch.setenv("EPOCHAL_MODE", "offline")
    with start() as run:
        run.log_image("batch", [RGB, RGB])
        wait_for(lambda: len(synced) == 2)
        assert threading.current_thread() not in synced
        run.log_image("one", RGB)
        run.flush(0)
        assert len(synced) == 3
        run.log_image("last", RGB)
    assert len(synced) == 4
