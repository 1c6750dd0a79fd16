"""What the SDK logs, as Chromium shows and plays it."""

import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect

import epochal
from tests.support.programs import require_program
from tests.support.rest import Run, ok
from tests.web.accessibility import assert_accessible
from tests.web.test_arranging import choose, press, shows
from tests.web.test_charts import drawn
from tests.web.test_run_page import gif, log_media

pytestmark = pytest.mark.slow

# Seeks, plays on from there, and gives the duration with the colour of a video's frame at that time.
PLAY = """async (player, time) => {
  const event = (name) => new Promise((done) => player.addEventListener(name, done, { once: true }));
  if (!player.readyState) await event("loadedmetadata");
  player.currentTime = time;
  await event("seeked");
  const found = [player.duration, player.currentTime];
  if (player.videoWidth) {
    while (player.readyState < 2) await event("canplay");
    const canvas = new OffscreenCanvas(1, 1).getContext("2d");
    canvas.drawImage(player, 0, 0, 1, 1);
    found.push([...canvas.getImageData(0, 0, 1, 1).data.slice(0, 3)]);
  }
  player.muted = true;
  await player.play();
  while (player.currentTime === time) await event("timeupdate");
  player.pause();
  return found;
}"""


@pytest.fixture
def sdk(server, project, monkeypatch, tmp_path):
    for name, value in {"URL": server.url, "TOKEN": server.token, "HOME": str(tmp_path)}.items():
        monkeypatch.setenv(f"EPOCHAL_{name}", value)
    return lambda name: epochal.attach(Run.start(server.api, project, name=name).id)


def test_one_page_has_several_runs_media_tables_and_sections(visit, sdk, project):
    """The main path of each. The exhaustive tests here, of tables and of arranging go through the rest."""
    with sdk("one") as one, sdk("two") as two:
        for run in (one, two):
            run.log_image("samples", np.zeros((2, 1, 5, 5)), 1, caption=[f"<b>{run.id}", "dog"])
            run.log_table("answers", {"id": [1, 2], "said": ["<i>yes", run.id]}, 1)
        one.log_video("film", np.broadcast_to(np.uint8([200, 100, 0]), (20, 9, 15, 3)), fps=10)
        one.log_audio("tone", np.sin(np.arange(16_000) / 5), sample_rate=8000)
        one.define_series("val/*", x="epoch")
        for step in range(2):
            one.log({"val/loss": step, "epoch": step + 5}, step)

    page = visit(f"/projects/{project}?panes=media")
    expect(page.get_by_role("figure", name="samples").get_by_role("listitem", name="two")).to_contain_text(
        f"<b>{two.id}dog"
    )
    assert page.locator("video").evaluate(PLAY, 1.25) == [2, 1.25, pytest.approx([200, 100, 0], abs=2)]
    assert page.locator("audio").evaluate(PLAY, 1.5) == [2, 1.5]
    answers = page.get_by_role("figure", name="answers")
    expect(answers.locator("tbody tr").first).to_contain_text("<i>yes<i>yes")
    answers.get_by_label("Differing in").select_option(label="said")
    expect(answers.get_by_role("status")).to_have_text("1 matching row")

    press(page, "Charts")
    drawn(page, "val/loss", "2 points by epoch")
    choose(page, "Arrange the section metrics", "Move up")
    shows(page, "metrics", "epoch", "val", "val/loss")
    press(page, "Save…")
    page.get_by_role("dialog").get_by_label("Name").press_sequentially("team\n")
    expect(page.get_by_role("button", name="View: team", exact=True)).to_be_visible()
    shows(page, "metrics", "epoch", "val", "val/loss")


@pytest.mark.exhaustive
def test_media_play_and_runs_stand_side_by_side(visit, sdk, server, project):
    colours = np.array([[number * 5, 200, 250 - number * 5] for number in range(50)], np.uint8)
    with sdk("early") as early, sdk("late") as late:
        for run, steps in [(early, [10, 20]), (late, [10, 20, 30])]:
            for step in steps:
                run.log_image("samples", np.zeros((2, 1, 5, step)), step, caption=[f"<b>cat {step}", f"dog {step}"])
        early.log_video("film", np.broadcast_to(colours[:, None, None], (50, 9, 15, 3)), fps=10)
        early.log_audio("tone", np.sin(np.arange(32_000) / 5), sample_rate=8000)

    page = visit(f"/runs/{early.id}?tab=media")
    assert page.locator("video").evaluate(PLAY, 3.25) == [5, 3.25, pytest.approx(colours[32].tolist(), abs=2)]
    assert page.locator("audio").evaluate(PLAY, 2.5) == [4, 2.5]

    for path in ("?panes=media", "/compare"):
        page.goto(f"{server.url}/projects/{project}{path}")
        samples = page.get_by_role("figure", name="samples")
        first, second = (samples.get_by_role("listitem", name=name) for name in ("early", "late"))
        for cell in (first, second):  # This is the last step that both have.
            expect(cell).to_contain_text("<b>cat 20dog 20")
        expect(page.get_by_role("figure", name="film")).to_contain_text("Not logged by late")
    samples.get_by_role("slider").press("End")
    expect(first).to_contain_text("Nothing at step 30")
    second.get_by_role("img", name="dog 30").click()
    expect(second.get_by_role("img")).to_have_js_property("naturalWidth", 30)
    page.get_by_label("Fill gaps").check()
    expect(first.get_by_role("img")).to_have_accessible_name("dog 20")
    samples.get_by_role("textbox").fill("19")
    samples.get_by_role("textbox").press("Enter")
    expect(samples.get_by_role("img", name="dog 10")).to_have_count(2)
    assert_accessible(page)


@pytest.mark.exhaustive
def test_files_of_a_real_encoder_play_and_seek(visit, sdk, tmp_path):
    ffmpeg = require_program("ffmpeg")
    red, tone = "-f lavfi -i color=c=red:s=64x48:d=4:r=10 -pix_fmt yuv420p", "-f lavfi -i sine=440:d=4"
    videos = {"h264.mp4": red, "h264.mov": red, "h264.mkv": red, "vp9.webm": red, "sound.mp4": f"{tone} {red}"}
    sounds = dict.fromkeys(["a.mp3", "a.ogg", "a.opus", "a.flac", "a.m4a", "a.aac", "a.wav"], tone)
    sounds |= {"bare.mp3": f"{tone} -id3v2_version 0", "float.wav": f"{tone} -c:a pcm_f32le"}
    unknown = {"mp4v.mp4": f"{red} -c:v mpeg4", "mp4v-sound.mp4": f"{tone} {red} -c:v mpeg4"}
    with sdk("files") as run:
        for name, options in (videos | sounds | unknown).items():
            subprocess.run([ffmpeg, "-v", "error", *options.split(), tmp_path / name], check=True)
            (run.log_audio if name in sounds else run.log_video)(name, tmp_path / name)

    page = visit(f"/runs/{run.id}?tab=media")
    page.get_by_role("button", name="more").click()
    for name in sorted(videos | sounds | unknown):
        card = page.get_by_role("figure", name=name, exact=True)
        if name in unknown:
            expect(card).to_contain_text("cannot play")
            continue
        duration, time, *colour = card.locator("video, audio").evaluate(PLAY, 2.5)
        assert (duration, time) == (pytest.approx(4, abs=0.2), 2.5), name
        assert colour == [pytest.approx([255, 0, 0], abs=30)] * (name in videos), name


def test_no_logged_file_runs_in_the_dashboards_origin(visit, server, run):
    script = b"<script>localStorage.ran = 'yes'</script>"
    html, svg = b"<!doctype html>" + script, b"<svg xmlns='http://www.w3.org/2000/svg'>" + script + b"</svg>"
    logged = [("file", "a.html", html), ("file", "a.svg", svg), ("text", "a.html", html), ("image", "a.png", svg)]
    logged += [("video", "a.mp4", html), ("audio", "a.wav", html), ("image", "a.gif", gif(1) + html)]
    for number, (kind, path, content) in enumerate(logged):
        log_media(run, kind, f"{kind}{number}", 0, path, content)
    page = visit(f"{run.path}?tab=media")
    expect(page.get_by_text("did not load")).to_have_count(3)

    api = f"{server.url}/api/v1{run.path}"
    addresses = [f"{api}/media/{item['id']}/content" for item in ok(server.api.get(f"{run.path}/media"))["items"]]
    addresses += [f"{api}/files/{file['path']}" for file in ok(server.api.get(f"{run.path}/files"))["items"]]
    assert len(addresses) == len(logged) + 2
    for address in addresses:
        with page.expect_download():
            page.evaluate("address => { location.href = address }", address)
    assert page.evaluate("localStorage.ran") is None
