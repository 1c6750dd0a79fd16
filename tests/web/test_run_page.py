import re
import zipfile

from playwright.sync_api import expect

from tests.support.rest import ok


def chart(page, name):
    return page.get_by_role("figure", name=name, exact=True)


def show(run, text):
    ok(run.api.post(f"{run.path}/console", json={"attempt": run.attempt, "text": text}))


def test_the_page_follows_a_run_from_empty_to_failed(visit, run):
    page = visit(run.path, timezone_id="Asia/Kolkata")
    expect(page.get_by_text("run.log(")).to_be_visible()
    expect(page.get_by_text("run.save(")).to_be_visible()
    expect(page.get_by_role("region", name="Config")).to_contain_text("optimizer.lr0.001")
    expect(page.locator(".page-header time")).to_have_attribute("title", re.compile(r"GMT\+5:30"))

    run.log("loss", [1, 2], [4.0, 2.0])
    expect(chart(page, "loss").get_by_role("img", name="2 points")).to_be_visible()

    environment = {"command": ["train.py", "a b"], "git": {"commit": "c0ffee", "diff": "+<b>new</b>"}}
    ok(run.api.patch(run.attempt_path, json={"environment": environment, "dropped": 3}))
    run.log("loss", [3], [0.125])
    run.save(3, {"val/acc": 0.5})
    show(run, "last words\n")
    run.finish("failed", cause="out_of_memory", exit_code=1, error="CUDA has no room")
    expect(chart(page, "loss").get_by_role("img", name="3 points")).to_be_visible()
    expect(chart(page, "loss")).to_contain_text("0.125")
    expect(page.get_by_role("alert")).to_contain_text("out of memory (exit code 1)CUDA has no room")
    for text in ("Best val/acc", "last words", "dropped 3 bad values", "train.py 'a b'", "c0ffee"):
        expect(page.get_by_text(text)).to_be_visible()
    page.get_by_text("Uncommitted changes").click()
    expect(page.get_by_text("+<b>new</b>")).to_be_visible()


def test_odd_names_and_values_are_charted(visit, run):
    series = {
        "<b>x</b>": [1.0, "NaN", "Infinity", 2.0, "-Infinity"],
        "../x": ["NaN", "NaN"],
        "huber[δ=1.3]": [1.7e308, -1.7e308],
        "__proto__": [5e-324, 0.0],
        "flat": [1e11, 1e11 + 1e-4],
    }
    for name, values in series.items():
        run.log(name, range(len(values)), values)
    run.log("far", [2**53 - 1], [1.0])
    run.log("far pair", [2**53 - 2, 2**53 - 1], [1.0, 2.0])
    page = visit(run.path)
    for name, values in series.items():
        expect(chart(page, name).get_by_role("heading")).to_have_text(name)
        expect(chart(page, name).get_by_role("img", name=f"{len(values)} points")).to_be_visible()
    expect(chart(page, "far")).to_contain_text("at step 9,007,199,254,740,991")
    expect(chart(page, "far pair").locator("canvas")).to_be_visible()
    expect(chart(page, "<b>x</b>").locator("figcaption")).to_contain_text("3 not finite-∞")
    expect(chart(page, "../x").locator("figcaption")).to_contain_text("2 not finiteNaN")
    expect(page.locator("main b")).to_have_count(0)


def test_dragging_zooms_in_on_finer_data(visit, run):
    run.log("loss", range(10_000), [1 / (step + 1) for step in range(10_000)])
    page = visit(run.path)
    whole = chart(page, "loss").get_by_role("img", name="10,000 points")
    expect(whole.locator("canvas")).to_be_visible()
    area = whole.locator(".u-over")
    area.hover()
    expect(chart(page, "loss").locator(".readout")).to_contain_text("steps")
    box = area.bounding_box()
    page.mouse.down()
    with page.expect_response("**/charts/query") as refetch:
        page.mouse.move(box["x"] + box["width"] * 0.53, box["y"] + box["height"] / 2, steps=3)
        page.mouse.up()
    asked = refetch.value.request.post_data_json
    assert 4900 < asked["from"] < 5100 < 5200 < asked["to"] < 5400
    expect(chart(page, "loss").get_by_role("img", name=f"{asked['to'] - asked['from'] + 1} points")).to_be_visible()
    page.get_by_role("button", name="Reset zoom").click()
    expect(whole).to_be_visible()


def test_of_many_charts_only_the_visible_are_fetched(visit, run):
    ok(run.api.post(f"{run.path}/scalars", json={"series": {f"layer/{n}": {"values": [n]} for n in range(300)}}))
    page = visit(run.path)
    expect(chart(page, "layer/0")).to_contain_text("logged once")
    page.get_by_role("searchbox", name="Find among 300 metrics").fill("R/299")
    expect(chart(page, "layer/299")).to_contain_text("299logged once")
    requests = page.evaluate("performance.getEntriesByType('resource').map(resource => resource.name)")
    assert 1 < sum(url.endswith("/charts/query") for url in requests) < 20


def test_the_console_shows_what_a_terminal_would(visit, run):
    show(run, "".join(f"line {number}\n" for number in range(500)))
    show(run, "<b>text</b>\r\n\x1b[31mred\nstill red\x1b[0m plain\n 10%\r 20%\r\x1b[3")
    page = visit(run.path)
    log = page.get_by_role("log")
    lines = log.locator(".virtual > div")
    expect(lines.last).to_have_text("20%")
    expect(log.locator(".ansi-red")).to_have_text(["red", "still red"])
    expect(log.get_by_text("<b>text</b>")).to_be_in_viewport()

    show(run, "2m100%\x1b[0m\nbar 1\n\x1b[1A\x1b[2Kbar 2\n")
    expect(lines.last).to_have_text("bar 2")
    assert lines.all_inner_texts()[-3:] == ["still red plain", "100%", "bar 2"]
    expect(log.locator(".ansi-green")).to_have_text("100%")
    assert lines.count() < 100


def test_checkpoints_say_why_they_are_kept_and_download(visit, run):
    for step, score in ((100, 0.1), (200, 0.8), (300, 0.9), (400, 0.7)):
        run.save(step, {"val/acc": score}, {"model.bin": run.weights(step), "sub/a #1?.txt": b"odd"})
    page = visit(run.path)
    kept = page.locator(".checkpoint")
    expect(kept.locator("strong")).to_have_text(["Step 400", "Step 300", "Step 200"])
    expect(kept.locator(".chip")).to_have_text(["Most recent", "Best val/acc", "2nd best val/acc"])
    page.get_by_text("Pruned checkpoints").click()
    expect(page.get_by_role("row", name="Step 100")).to_contain_text("No rule kept it")

    best = kept.filter(has_text="Step 300")
    with page.expect_download() as download:
        best.get_by_role("link", name="Download").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        assert archive.read("model.bin") == run.weights(300)
    best.get_by_role("button", name="2 files").click()
    with page.expect_download() as download:
        best.get_by_role("link", name="sub/a #1?.txt").click()
    assert download.value.path().read_bytes() == b"odd"

    best.get_by_role("button", name="Pin").click()
    expect(best.get_by_text("Pinned")).to_be_visible()
    assert "pinned" in run.kept()[300]
    best.get_by_role("button", name="Unpin").click()
    expect(best.get_by_text("Pinned")).to_be_hidden()
