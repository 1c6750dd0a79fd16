"""A run's page, apart from its charts and checkpoints."""

import base64
import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.rest import Run, Worker, file_spec, ok, unique, upload
from tests.web.accessibility import assert_accessible

pytestmark = pytest.mark.slow

DIFF = "diff --git a/train.py b/train.py\n--- a/train.py\n+++ b/train.py\n@@ -1 +1 @@\n-old\n+<b>new</b>\n"


def show(run, text):
    ok(run.api.post(f"{run.path}/console", json={"attempt": run.attempt, "text": text}))


def log_media(run, kind, name, step, path, content):
    body = {"key": unique(), "name": name, "kind": kind, "step": step, "file": file_spec(path, content)}
    declared = ok(run.api.post(f"{run.path}/media", json=body))
    upload(run.api, run.project, declared["missing"], [content])
    ok(run.api.post(f"{run.path}/media/{declared['id']}/commit", json={}))


def gif(width):
    """One pixel, on a screen of this width."""
    pixel = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAkQBADs=")
    return pixel[:6] + bytes([width]) + pixel[7:]


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def test_the_page_follows_a_run_from_empty_to_failed(visit, run):
    page = visit(run.path, timezone_id="Asia/Kolkata")
    expect(page.get_by_text("run.save(")).to_be_visible()
    expect(page.get_by_role("region", name="Config")).to_contain_text("optimizer.lr0.001")
    expect(page.locator(".page-header time")).to_have_attribute("title", re.compile(r"GMT\+5:30"))

    environment = {"command": ["train.py", "a b"], "git": {"commit": "c0ffee", "diff": DIFF}}
    ok(run.api.patch(run.attempt_path, json={"environment": environment, "dropped": 3}))
    run.save(3, {"val/acc": 0.5})
    run.finish("failed", cause="out_of_memory", exit_code=1, error="\x1b[31mCUDA\x1b[0m has no room")
    expect(page.get_by_role("alert")).to_contain_text("out of memory (exit code 1)CUDA has no room")
    expect(page.get_by_text("dropped 3 bad values")).to_be_visible()
    expect(page.get_by_role("region", name="Model")).to_contain_text("Best and latest step 3")
    assert_accessible(page)

    page.get_by_role("link", name="Details").press("Enter")
    expect(page.get_by_role("region", name="Attempts")).to_contain_text("Attempt 1failedout of memory")
    expect(page.locator(".diff-file summary")).to_contain_text("train.py+1")
    expect(page.locator(".diff-file .added")).to_have_text("+<b>new</b>")
    assert page.url.endswith("?tab=details")
    with page.expect_download() as download:
        press(page, "Download as a patch")
    assert download.value.path().read_text() == DIFF
    assert_accessible(page)

    press(page, "Resume")
    expect(page.get_by_role("dialog")).to_contain_text(f'id="{run.id}", resume="must"')
    expect(page.get_by_role("dialog")).to_contain_text("train.py 'a b'")
    press(page, "Done")
    assert run.view()["status"] == "failed"


def test_a_job_is_edited_cancelled_resumed_deleted_and_brought_back(visit, server, project):
    config = {f"key{number:04}": f"<i>{number}</i>" for number in range(2000)}
    job = Worker(server.api).submit(project, name="job", tags=["old"], config=config)
    page = visit(job.path)
    values = page.get_by_role("region", name="Config").locator("dd")
    expect(values.first).to_have_text("<i>0</i>")
    assert values.count() < 200
    page.get_by_label("Find a key or value").fill(">1999<")
    expect(values).to_have_text(["<i>1999</i>"])

    press(page, "Edit")
    page.get_by_label("Name").fill("<b>new</b>")
    page.get_by_label("Colour 8").check()
    press(page, "Remove the tag old")
    page.get_by_label("Add a tag").fill("a, b")
    page.keyboard.press("Enter")
    page.get_by_label("Add a tag").fill("not entered")
    assert_accessible(page)
    press(page, "Save")
    expect(page.get_by_role("heading", level=1)).to_have_text("<b>new</b>")
    press(page, "Add notes")
    page.keyboard.type("<b>note</b>")
    press(page, "Save")
    expect(page.get_by_label("The notes")).to_have_text("<b>note</b>")
    assert (job.view()["color"], job.view()["tags"]) == (7, ["a, b", "not entered"])
    expect(page.locator("main :is(b, i)")).to_have_count(0)

    cancel = ("Cancel run", "Yes, cancel it", "cancelled")
    for action, consent, status in (cancel, ("Resume", "Queue it again", "queued"), cancel):
        press(page, action)
        press(page, consent)
        expect(page.locator(".page-header .status")).to_have_text(status)
    press(page, "Delete")
    press(page, "Move to the trash")
    expect(page.get_by_role("button", name="Bring it back")).to_be_focused()
    assert server.api.get(job.path).json()["code"] == "trashed"
    page.reload()
    press(page, "Bring it back")
    expect(page.locator(".page-header .status")).to_have_text("cancelled")


def test_a_click_near_a_spike_forks_from_the_last_checkpoint_before_it(visit, server, project):
    run = Run.start(server.api, project, config={"optimizer": {"lr": 0.1, "name": "sgd"}, "a.b": 1, "version": "1"})
    index = json.dumps({"parts": {"model": {}, "optimizer": {}, "epochal.random": {}}}).encode()
    for last in range(100, 500, 100):
        steps = range(last - 99, last + 1)
        run.log("loss", steps, [9.0 if step == 299 else 1.0 for step in steps])
        run.save(last, files={"epochal.json": index}, kind="state")
    page = visit(run.path)
    press(page, "Fork")
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("button", name="Fork from step 400")).to_be_enabled()
    plot = dialog.get_by_role("img", name="on the curve of loss, steps 1 to 400")
    plot.click(position={"x": plot.bounding_box()["width"] * 302 / 400, "y": 40})
    expect(dialog.get_by_label("Before step")).to_have_value("299")

    for key, value in (('"a.b"', "[2]"), ("version", "2"), ("optimizer.lr", "fast")):
        dialog.get_by_label("Key", exact=True).last.fill(key)
        dialog.get_by_label(f"Value of {key}").fill(value)
    expect(dialog.get_by_role("checkbox")).to_have_count(2)
    dialog.get_by_role("checkbox", name="optimizer").uncheck()
    dialog.get_by_label("Name").fill("calmer")
    press(dialog, "Fork from step 200")
    expect(dialog.get_by_role("alert")).to_contain_text("optimizer.lr is 0.1")
    assert_accessible(page)
    dialog.get_by_label("Value of optimizer.lr").fill("1e-3")
    page.keyboard.press("Enter")

    expect(page.get_by_role("heading", level=1)).to_have_text("calmer")
    path = page.url.removeprefix(server.url)
    fork = ok(server.api.get(path))
    assert fork["config"] == {"optimizer": {"lr": 0.001, "name": "sgd"}, "a.b": [2], "version": "2"}
    assert fork["forked_from"]["step"] == 200
    assert ok(server.api.get(f"{path}/restore-points"))["parts"] == ["model"]


def test_the_console_shows_what_a_terminal_would(visit, run):
    show(run, "".join(f"line {number}\n" for number in range(500)))
    show(run, "<b>text</b>\r\n\x1b[31mred\nstill red\x1b[0m \x1b[38;5;21mblue\x1b[0m\n 10%\r 20%\r\x1b[3")
    page = visit(f"{run.path}?tab=console")
    log = page.get_by_role("log")
    lines = log.locator(".virtual > div")
    expect(lines.last).to_have_text("20%")
    expect(log.locator(".ansi-red")).to_have_text(["red", "still red"])
    expect(log.locator(".ansi-blue")).to_have_text("blue")
    expect(log.get_by_text("<b>text</b>")).to_be_in_viewport()

    show(run, "2m100%\x1b[0m\nbar 1\n\x1b[1A\x1b[2Kbar 2\n")
    expect(lines.last).to_have_text("bar 2")
    assert lines.all_inner_texts()[-3:] == ["still red blue", "100%", "bar 2"]
    expect(log.locator(".ansi-green")).to_have_text("100%")
    assert lines.count() < 100


def test_output_too_long_to_hold_is_searched_whole_and_read_in_pages(visit, run):
    for first in range(0, 60_000, 10_000):
        lines = (f"line {n} {'NaN (x)' if n in (7, 45_000) else ''}".ljust(59) for n in range(first, first + 10_000))
        show(run, "\n".join(lines) + "\n")
    page = visit(f"{run.path}?tab=console")
    log = page.get_by_role("log")
    for button, line in (("Earlier", 49_999), ("Start", 0), ("Later", 20_000), ("Latest", 59_999)):
        press(page, button)
        expect(log.get_by_text(f"line {line}", exact=True)).to_be_in_viewport()

    page.get_by_label("Search all output").fill("nan (")
    expect(log.get_by_role("button")).to_have_text([re.compile("^8line 7 "), re.compile("^45,001line 45000 ")])
    expect(log.locator("mark")).to_have_text(["NaN ("] * 2)
    assert_accessible(page)
    log.get_by_role("button").last.click()
    expect(log.locator(".console-found")).to_contain_text("line 45000")
    expect(log.get_by_text("line 44999")).to_be_in_viewport()
    assert_accessible(page)


def test_media_are_shown_by_step_and_never_as_markup(visit, run):
    markup = b"<svg xmlns='http://www.w3.org/2000/svg'><script>throw 1</script><b>bold</b></svg>"
    page = visit(f"{run.path}?tab=media")
    expect(page.get_by_text("run.log_image(")).to_be_visible()
    for step in (1, 2):
        log_media(run, "image", "clip", step * 10, "clip.gif", gif(step))
    log_media(run, "image", "disguised", 0, "image.png", markup)
    log_media(run, "text", "sample", 0, "text.txt", markup + b"." * 100_000)
    log_media(run, "file", "report", 0, "report.html", markup)

    clip = page.get_by_role("figure", name="clip")
    expect(clip.get_by_role("img", name="step 20")).to_have_js_property("naturalWidth", 2)
    clip.get_by_role("slider").press("ArrowLeft")
    expect(clip.get_by_role("img", name="step 10")).to_have_js_property("naturalWidth", 1)
    expect(page.get_by_role("figure", name="disguised")).to_contain_text("is no image")
    sample = page.get_by_role("figure", name="sample").locator("pre")
    expect(sample).to_contain_text(markup.decode())
    assert len(sample.inner_text()) == 64 * 1024
    with page.expect_download() as download:
        page.get_by_role("figure", name="report").get_by_role("link", name="Download").click()
    assert download.value.path().read_bytes() == markup
    expect(page.locator("main :is(b, script)")).to_have_count(0)
    assert_accessible(page)


def test_save_now_asks_a_script_that_listens(visit, run):
    page = visit(run.path)
    press(page, "Save now")
    press(page, "Ask for a checkpoint")
    expect(page.get_by_role("dialog")).to_contain_text("has not read run.should_save")
    ok(run.api.patch(f"{run.path}/attempts/1", json={"saves_on_request": True}))
    press(page, "Ask for a checkpoint")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert ok(run.api.get(f"{run.path}/events"))["items"][-1]["kind"] == "save_requested"
