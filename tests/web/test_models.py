"""The Models page, and a run's lineage."""

import re
import zipfile

import pytest
from playwright.sync_api import expect

from tests.support.rest import Run, Worker, file_spec, new_token, ok, refused, upload
from tests.web.accessibility import assert_accessible

pytestmark = pytest.mark.slow

DIFF = "--- a/train.py\n+++ b/train.py\n@@ -1 +1 @@\n-lr = 1\n+lr = {}\n"


def report(run, commit, lr):
    git = {"commit": commit * 8, "diff": DIFF.format(lr)}
    ok(run.api.patch(run.attempt_path, json={"environment": {"git": git, "packages": {"torch": "2.6.0"}}}))


def downloaded(page, link):
    with page.expect_download() as download:
        link.click()
    return download.value.path()


@pytest.fixture
def world(server, project):
    """A script pretrains on `words:v0`, a job tunes that into `production`, and another run evaluates it."""
    api, worker = server.api, Worker(server.api)
    prepare = Run.start(api, project, name="prepare")
    prepare.log_artifact("words", {"train #1.txt": b"old", "val.txt": b"same"}, type="dataset", aliases=["clean"])
    pretrain = Run.start(api, project, name="pretrain")
    report(pretrain, "aaaaa", 2)
    ok(api.post(f"{pretrain.path}/artifacts/use", json={"ref": "words:latest", "attempt": 1}))
    base = pretrain.save(100, {"val/acc": 0.7})
    pretrain.finish("failed")
    report(pretrain.reopen(), "bbbbb", 3)
    prepare.log_artifact("words", {"train #1.txt": b"new", "val.txt": b"same"}, metadata={"lines": 2})

    code = ok(api.post(f"/projects/{project}/code", json=file_spec("code.tar.gz", b"snapshot")))
    upload(api, project, code["missing"], [b"snapshot"])
    worker.submit(project, name="tune", code=code["id"], inputs={"base": f"{pretrain.id}:step:100"})
    tune = worker.take()
    model = tune.save(200, {"val/acc": 0.93})
    for checkpoint in (base, model):
        ok(api.put(f"/projects/{project}/aliases/production", json={"checkpoint": checkpoint["id"]}))
    tune.finish()
    worker.submit(project, name="evaluate", inputs={"model": "@production", "data": "words:latest"})
    worker.take()
    return tune


def test_two_clicks_lead_from_production_to_its_code_and_its_data(visit, project, world):
    page = visit(f"/projects/{project}/models")
    page.get_by_role("link", name="production").click()
    origins = page.get_by_role("region", name="Made from")
    assert downloaded(page, origins.get_by_role("link", name="snapshot")).read_bytes() == b"snapshot"
    origins.get_by_role("link", name="words:v0").click()
    assert downloaded(page, page.get_by_role("link", name="train #1.txt")).read_bytes() == b"old"


@pytest.mark.exhaustive
def test_the_pages_show_a_models_origins_users_and_history(visit, project, world):
    page = visit(f"/projects/{project}")
    page.get_by_role("link", name="Models").click()
    production = page.get_by_role("row", name="production")
    expect(production).to_contain_text(re.compile(r"step 200.*tune.*val/acc 0\.93"))
    with zipfile.ZipFile(downloaded(page, production.get_by_role("link", name="Download"))) as archive:
        assert archive.read("model.bin") == world.weights(200)
    expect(page.get_by_role("table", name="Artifacts")).to_contain_text("wordsdatasetv1")
    assert_accessible(page)

    page.get_by_role("link", name="production").click()
    origins = page.get_by_role("region", name="Made from")
    expect(origins.get_by_role("rowheader")).to_have_text(["step 200", "step 100", "words:v0"])
    expect(page.get_by_role("region", name="Used by")).to_contain_text("evaluatejob input as @production")
    expect(page.get_by_role("region", name="History")).to_contain_text(re.compile("step 200tune.*step 100pretrain"))
    assert downloaded(page, origins.get_by_role("link", name="snapshot")).read_bytes() == b"snapshot"
    assert_accessible(page)

    # The script has been resumed with other code since, which is not what made the model.
    origins.get_by_role("link", name="aaaaaaaa + diff").click()
    expect(page.get_by_role("region", name="Code")).to_contain_text(re.compile(r"a{40}.*\+lr = 2", re.DOTALL))
    page.go_back()
    origins.get_by_role("link", name="words:v0").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("words:v0")
    assert downloaded(page, page.get_by_role("link", name="train #1.txt")).read_bytes() == b"old"
    expect(page.get_by_role("region", name="Versions").get_by_role("rowheader")).to_have_text(["v1", "v0"])
    assert_accessible(page)

    page.get_by_role("region", name="Used by").get_by_role("link", name="pretrain").click()
    page.get_by_role("link", name="Lineage").click()
    for region, text in (("Inputs", "words:v0"), ("Outputs", "step 100"), ("Used by", "tune")):
        expect(page.get_by_role("region", name=region).get_by_role("rowheader")).to_have_text([text])


@pytest.mark.exhaustive
def test_aliases_are_moved_protected_and_removed_on_the_page(visit, server, project, world):
    def press(name):
        page.get_by_role("button", name=name, exact=True).click()

    page = visit(f"/projects/{project}/models?alias=production")
    page.get_by_role("link", name="evaluate").click()
    page.get_by_role("link", name="words:v1").click()
    press("Alias")
    page.get_by_role("textbox", name="Alias").fill("clean")
    expect(page.get_by_role("dialog")).to_contain_text("words:clean now names v0")
    press("Move the alias")
    expect(page.get_by_role("row", name="v1 latest clean")).to_be_visible()

    page.get_by_role("link", name="v0", exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("words:v0")
    (pretrain,) = ok(server.api.get("/runs", params={"project": project, "filter": 'name == "pretrain"'}))["items"]
    Run(server.api, pretrain).finish()
    for name in ("Delete", "Move to the trash", "Bring it back"):
        press(name)
    expect(page.get_by_role("link", name="val.txt")).to_be_visible()

    version = f"/projects/{project}/artifacts/words/versions/v0"
    for presses, status in ((["Bring back words:v0"], 200), (["Purge words:v0", "Delete for good"], 404)):
        ok(server.api.delete(version))
        page.goto(f"{server.url}/trash")
        page.get_by_label("Find a run or project").fill(project)
        for name in presses:
            press(name)
        expect(page.get_by_role("row", name="words:v0")).to_have_count(0)
        assert server.api.get(version).status_code == status
    refused(server.api.get(version), 404, "has been deleted")

    page.goto(f"{server.url}/projects/{project}/models?alias=production")
    press("Protect")
    expect(page.get_by_role("button", name="Unprotect")).to_be_visible()
    member = visit(f"/projects/{project}/models?alias=production", signed_in=False)
    member.get_by_label("Token").fill(new_token(server.api, "ann", "read", "log"))
    member.get_by_role("button", name="Sign in").click()
    expect(member.get_by_text("protected", exact=True)).to_be_visible()
    expect(member.get_by_role("button", name=re.compile("protect|Remove alias", re.IGNORECASE))).to_have_count(0)

    for alias in ("production", "words:clean"):
        page.goto(f"{server.url}/projects/{project}/models?alias={alias}")
        press("Remove alias")
        press("Remove")
        expect(page.get_by_role("region", name="History").get_by_role("rowheader").first).to_have_text("removed")
