"""Workers, waiting jobs and the submit form."""

import re
from typing import Any, Literal

import pytest
from playwright.sync_api import expect
from pydantic import BaseModel, ConfigDict, Field

from tests.support.processes import Server
from tests.support.rest import Worker, ok, unique
from tests.web.accessibility import assert_accessible

pytestmark = pytest.mark.slow


class Optimizer(BaseModel):
    lr: float = Field(default=0.1, gt=0, le=1, description="The <b>learning</b> rate of `sgd`.")
    momentum: float = 0.9


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid")

    data: str = Field(pattern="^/")
    preset: Literal["small", "large"] = "small"
    steps: int = 100
    optimizer: Optimizer = Optimizer()
    hidden: list[int] = [256, 256]
    patience: int | None = 3
    decay: bool = True
    label: str = "a"
    options: dict[str, Any] = {}


@pytest.fixture
def runs(server, project):
    return lambda: ok(server.api.get("/runs", params={"project": project}))["items"]


def fill(form, texts):
    for label, text in texts.items():
        form.get_by_label(label, exact=True).fill(text)


def test_it_shows_what_holds_each_gpu_and_drains_and_cancels(visit, server, project):
    worker = Worker(server.api, gpus=4)
    worker.submit(project, name=f"<i>{project}</i>", gpus=2)
    running = worker.take(free_gpus=4)
    worker.beat(occupied=[3], holding=[{"run": running.id, "attempt": 1, "gpus": [0, 2]}])
    waiting = worker.submit(project, name=f"{project}-large", gpus=8)
    page = visit("/queue")
    card = page.get_by_role("listitem", name=worker.id)
    expect(card).to_contain_text("4 \N{MULTIPLICATION SIGN} Card")
    expect(card.locator("dl > div")).to_have_text(
        [f"GPU 0, 2<i>{project}</i>", "GPU 3held by another process", "GPU 1free"]
    )
    expect(page.get_by_role("row", name=f"{project}-large")).to_contain_text(waiting.view()["waiting"])
    assert_accessible(page)

    card.get_by_role("button", name="Drain").click()
    expect(card).to_contain_text("draining")
    assert worker.beat()["draining"]
    page.keyboard.press("Enter")
    expect(card).to_contain_text("busy")
    assert not worker.beat()["draining"]

    for name in (f"{project}-large", f"<i>{project}</i>"):
        page.get_by_role("button", name=f"Cancel {name}").click()
        page.get_by_role("button", name="Yes, cancel it").click()
        expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.get_by_role("row", name=f"<i>{project}</i>")).to_contain_text("stopping")
    assert waiting.view()["status"] == "cancelled"
    running.finish("cancelled")


def test_the_form_follows_the_schema_and_sends_only_what_changed(visit, server, project, runs):
    recipe = unique("recipe")
    worker = Worker(server.api, recipes={recipe: {"config_schema": Config.model_json_schema()}})
    page = visit("/queue")
    page.get_by_role("button", name="Submit a job").click()
    form = page.get_by_role("dialog")
    form.get_by_label("Recipe").select_option(recipe)
    rate, data = form.get_by_label("optimizer.lr"), form.get_by_label("data", exact=True)
    expect(rate).to_have_attribute("placeholder", "0.1")
    expect(rate).to_have_accessible_description("The <b>learning</b> rate of sgd.")
    form.get_by_label("preset").select_option("large")
    expect(rate).to_have_attribute("placeholder", "from the preset")

    fill(form, {"Project": project, "optimizer.lr": "2", "steps": "1.5", "options": "[1]"})
    page.keyboard.press("Enter")
    expect(form.get_by_role("alert")).to_have_text(
        [
            "Fill this in.",
            "Give a whole number.",
            "Give a number that is above 0 and at most 1.",
            'Give a JSON object, as in {"key": 1}.',
        ]
    )
    expect(data).to_be_focused()
    assert_accessible(page)

    fill(form, {"data": "relative", "optimizer.lr": "1e-3", "steps": "", "options": '{"a": [1]}', "label": "1e-3"})
    fill(form, {"hidden": "64, 32", "patience": "none", "Name": "first", "Tags": "a, b", "Queue": worker.queue})
    fill(form, {"GPUs": "1", "Priority": "-2", "Number of latest": "2", "Best by metric": "loss"})
    form.get_by_label("decay").select_option("false")
    form.get_by_label("Best is").select_option("lowest")
    form.get_by_role("button", name="Submit").click()
    expect(form.get_by_role("alert")).to_have_text("'relative' does not match '^/'.")
    expect(data).to_be_focused()

    data.fill("/data")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("/runs/"))
    (run,) = runs()
    assert page.url.endswith(run["id"])
    assert run["config"] == {
        "data": "/data",
        "preset": "large",
        "optimizer": {"lr": 0.001},
        "hidden": [64, 32],
        "patience": None,
        "decay": False,
        "label": "1e-3",
        "options": {"a": [1]},
    }
    assert (run["name"], run["tags"]) == ("first", ["a", "b"])
    assert [run["job"][key] for key in ("recipe", "gpus", "queue", "priority")] == [recipe, 1, worker.queue, -2]
    assert (run["policy"]["last"], run["policy"]["best"]) == (2, [{"metric": "loss", "mode": "min", "keep": 1}])
    ok(server.api.post(f"/runs/{run['id']}/cancel"))


def test_a_new_user_submits_a_command_and_a_lost_reply_queues_it_once(visit, tmp_path):
    with Server(tmp_path) as server:
        page = visit("/", server=server)
        expect(page.get_by_text("No projects yet")).to_be_visible()
        page.get_by_role("button", name="Submit a job").click()
        form = page.get_by_role("dialog")
        expect(form).to_contain_text("epochal worker")
        command = """python -c 'print("a b")' "it's" \\\n --lr={config.optimizer.lr} ''"""
        config = "optimizer.lr=1e-3\nnote=a=b\namp=False\nclip=None\ndrop=.5\nsplit=007"
        fill(form, {"Project": "first", "Command": command, "Config": config})
        form.get_by_label("Stay here").check()

        def lose_the_reply(route):
            route.fetch()
            route.abort("connectionreset")

        page.route("**/api/v1/jobs", lose_the_reply, times=1)
        submit = form.get_by_role("button", name="Submit")
        submit.click()
        expect(form.get_by_role("alert")).to_have_text("The server does not answer.")
        submit.click()
        expect(form.get_by_text("Queued")).to_be_visible()
        (run,) = ok(server.api.get("/runs"))["items"]
        assert run["job"]["command"] == ["python", "-c", 'print("a b")', "it's", "--lr={config.optimizer.lr}", ""]
        typed = {"amp": False, "clip": None, "drop": 0.5, "split": "007"}
        assert (run["config"], run["policy"]) == ({"optimizer": {"lr": 0.001}, "note": "a=b", **typed}, None)

        submit.click()
        expect(page.get_by_text("2 queued")).to_be_attached()
        page.keyboard.press("Escape")
        expect(page.get_by_role("button", name="Submit a job")).to_be_focused()
        page.close()


@pytest.mark.exhaustive
def test_it_says_why_a_worker_is_set_aside_and_clears_it(visit, server, project):
    bad = Worker(server.api)
    good = Worker(server.api, bad.queue)
    for _ in range(3):
        bad.submit(project, retries=1)
        bad.take().finish("failed", cause="exit_code")
        good.take().finish()
    page = visit("/queue")
    card = page.get_by_role("listitem", name=bad.id)
    expect(card).to_contain_text("3 jobs in a row failed on it")
    expect(card.get_by_role("link")).to_have_count(3)
    assert_accessible(page)
    card.get_by_role("button", name="Clear").click()
    expect(card).not_to_contain_text("set aside")
    assert bad.beat()["set_aside"] is None
