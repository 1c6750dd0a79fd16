"""Histograms, images, sounds and texts from event files."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tensorboardX import SummaryWriter

import epochal
from epochal.importers import event_media, logs, receipts
from tests.support import events

LOG = Path("board/events.out.tfevents.1.host")


def png(shade, format="PNG"):
    Image.new("L", (2, 2), shade).save(out := io.BytesIO(), format)
    return out.getvalue()


def tf2(step, tag, plugin, shape, **tensor):
    tensor = {"dtype": 7, "tensor_shape": {"dim": [{"size": size} for size in shape]}} | tensor
    return events.value(step, tag=tag, tensor=tensor, metadata={"plugin_data": {"plugin_name": plugin}})


def step_of(step, shade=0):
    histogram = {"min": 0, "max": 1 + shade, "bucket_limit": [1, 1e308], "bucket": [1, 1 + shade]}
    image = {"encoded_image_string": png(step + shade)}
    return events.value(step, tag="h", histo=histogram) + events.value(step, tag="i", image=image)


def test_each_kind_as_torch_and_tf2_write_it(imported):
    values = np.random.default_rng(0).normal(size=500)
    with SummaryWriter("board") as writer:
        writer.add_histogram("weights", values, 3, walltime=events.TIME)
        writer.add_histogram("ones", np.ones(4), 3)
        writer.add_image("picture", np.full((1, 2, 2), 9, np.uint8), 3)
        writer.add_text("note", "<b>é</b>", 4)
    rows = np.array([[0, 1, 2], [1, 2, 0], [2, 3, 5]], float)
    LOG.write_bytes(
        tf2(1, "tf/h", "histograms", [3, 3], dtype=2, tensor_content=rows.tobytes())
        + tf2(2, "tf/h", "", [0, 3], dtype=2)
        + tf2(1, "tf/images", "images", [4], string_val=[b"2", b"2", png(1), png(2)])
        + tf2(1, "tf/text", "text", [2, 2], string_val=[b"a", b"b", b"c", b"\xff"])
        + events.value(1, tag="clip", image={"encoded_image_string": png(0, "GIF")})
        + events.value(1, tag="sound", audio={"encoded_audio_string": b"RIFF\0\0\0\0WAVE"})
        + events.value(1, tag="script", image={"encoded_image_string": b"<svg onload=alert(1)>"})
        + events.value(1, tag="backwards", histo={"min": 0, "max": 9, "bucket_limit": [5, 2, 9], "bucket": [1, 1, 1]})
    )
    report = imported("board")
    [sent], run = report["runs"], epochal.Client().run(report["runs"][0]["id"])
    assert (sent["histograms"], sent["files"], run.status) == (4, 6, "finished")
    assert "('script'), first at step 1" in str(report["notes"]) and "('backwards')" in str(report["notes"])

    [weights], [ones], (tensor, empty) = map(run.histograms, ("weights", "ones", "tf/h"))
    assert (weights.step, weights.time, weights.min, weights.max) == (3, events.TIME, values.min(), values.max())
    assert weights.counts.tolist() == np.histogram(values, weights.edges)[0].tolist()
    assert (ones.edges.tolist(), ones.counts.tolist(), empty.counts.size) == ([1, 1], [4], 0)
    assert (tensor.edges.tolist(), tensor.counts.tolist()) == ([0, 1, 2, 3], [2, 0, 5])
    assert [(item.name, item.kind, item.step) for item in run.media()] == [
        ("clip", "video", 1),
        ("note", "text", 4),
        ("picture", "image", 3),
        ("sound", "audio", 1),
        *[("tf/images", "image", 1)] * 2,
        ("tf/text", "text", 1),
    ]
    assert [item.read() for item in run.media("tf/images")] == [png(1), png(2)]
    assert [run.media(name)[0].read().decode() for name in ("note", "tf/text")] == ["<b>é</b>", "a\tb\nc\t\ufffd"]

    again = imported("board", "--recheck")
    assert (again["runs"], again["notes"]) == ([sent | {"new_files": 0, "new_histograms": 0}], report["notes"])
    assert run.attempt == 1


@pytest.mark.exhaustive
def test_they_follow_a_log_that_was_imported_without_them_grows_and_is_purged(imported, monkeypatch):
    def sync(content=b""):
        with LOG.open("ab") as file:
            file.write(content) if content else None
        [sent] = imported("board")["runs"]
        run = epochal.Client().run(sent["id"])
        histograms = run.histograms("h") if "h" in run.histogram_names() else []
        shades = [(item.step, Image.open(io.BytesIO(item.read())).getpixel((0, 0))) for item in run.media()]
        assert shades == [(one.step, one.step + one.counts[1] - 1) for one in histograms]
        assert run.scalars("loss").steps.tolist() == [0, 1]
        return shades, sent["new_files"], sent["new_histograms"], sent["replaced"]

    LOG.parent.mkdir()
    monkeypatch.setattr(logs, "_CLOCK_TICK_SECONDS", -10)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(receipts, "_READERS", 1)
        earlier_release.setattr(event_media, "take", lambda *_: False)
        assert sync(events.scalars("loss", [0, 1]) + step_of(1)) == ([], 0, 0, False)
    assert sync() == ([(1, 1)], 1, 1, False)
    assert sync() == ([(1, 1)], 0, 0, False)
    assert sync(step_of(1, shade=7) + step_of(5)) == ([(1, 1), (1, 8), (5, 5)], 2, 2, False)
    assert sync(events.purge(4) + step_of(4)) == ([(1, 1), (1, 8), (4, 4)], 3, 3, True)
