"""A colleague's first and last day, in Chromium."""

import re
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from scripts.screenshot import CHROMIUM_FLAGS
from tests.support.dumps import dump
from tests.support.processes import EPOCHAL, Process, Server, Worker, clean_environment
from tests.support.programs import require_program
from tests.support.provider import OLD_PROVIDER, Provider
from tests.support.rest import Run, new_token, ok, refused, sha256
from tests.support.waiting import wait_for

pytestmark = OLD_PROVIDER

SECRET = "hf_a-value-that-only-the-job-may-see"
JOB = 'printf %s "$HF_TOKEN" | sha256sum; exec sleep 600'


@contextmanager
def chromium():
    """Gives a function that opens an address in a browser of its own."""
    faults = []
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require_program("chromium"), args=CHROMIUM_FLAGS)

        def visit(url):
            page = browser.new_page()
            page.on("pageerror", lambda error: faults.append(error))
            # The provider's own page takes its styles from the internet.
            page.route(re.compile(r"^https://"), lambda route: route.abort())
            page.goto(url)
            return page

        yield visit
    assert not faults


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def at_the_provider(page, subject):
    press(page, "Continue with localhost")
    page.get_by_placeholder("sub").fill(subject)
    page.keyboard.press("Enter")


def journey(server, provider, url, folder, laptop=lambda *words: words, adopt=lambda process: process):
    api, home = server.api, clean_environment(EPOCHAL_HOME=folder / "laptop")
    (code := folder / "code").mkdir()
    (code / "job.sh").write_text(JOB)

    def epochal(*arguments, stdin="", status=0):
        command = laptop(*EPOCHAL, *arguments)
        done = subprocess.run(command, cwd=code, env=home, input=stdin, capture_output=True, text=True)
        assert done.returncode == status, done
        return done.stdout + done.stderr

    ours, theirs = Run.start(api, "vision", name="our-baseline"), Run.start(api, "payroll", name="their-run")
    provider.add("1234", email="noor@new.example", email_verified=True, name="Noor")
    worker_token = new_token(api, "gpu-1", "work")
    with chromium() as visit, adopt(Worker(server, folder / "worker", EPOCHAL_TOKEN=worker_token)):
        noor = visit(f"{url}/runs/{ours.id}")
        at_the_provider(noor, "1234")
        expect(noor.get_by_role("alert")).to_contain_text("epochal user invite NAME --email noor@new.example")

        admin = visit(f"{url}/people#token={server.token}")
        press(admin, "Invite")
        admin.get_by_role("dialog").get_by_label("User", exact=True).fill("noor")
        admin.get_by_role("dialog").get_by_label("Project", exact=True).fill("vision")
        press(admin, "Make link")
        link = admin.get_by_role("region", name="New invitation").locator("pre").inner_text()
        noor.goto(link)
        expect(noor.get_by_text("invited you to join as noor")).to_be_visible()
        at_the_provider(noor, "1234")
        noor.wait_for_url(re.compile(rf"{url}/(projects.*)?$"))
        noor.goto(f"{url}/projects")
        expect(noor.get_by_role("link", name="vision", exact=True)).to_be_visible()
        expect(noor.get_by_text("payroll")).to_have_count(0)
        assert noor.request.get(f"{url}/api/v1{theirs.path}").status in (403, 404)

        with Process(laptop(*EPOCHAL, "login", url), home, folder / "login.log") as login:
            # Her phone has no session, and still comes back from the provider to the login that it was sent to.
            phone = visit(login.wait_for_output(r"http\S+/login#\S+").group())
            at_the_provider(phone, "1234")
            press(phone, "Approve")
            assert login.wait() == 0 and "as noor" in login.output
        epochal("secret", "set", "HF_TOKEN", stdin=SECRET)
        epochal("submit", "--project", "vision", "--secret", "HF_TOKEN", "--", "sh", "job.sh")
        (job,) = [run for run in ok(api.get("/runs", params={"project": "vision"}))["items"] if run["owner"] == "noor"]
        path = f"/runs/{job['id']}"
        wait_for(lambda: sha256(SECRET.encode()) in api.get(f"{path}/console").text, timeout=120)

        (token,) = re.findall(r"ep_[\w-]+", (folder / "laptop" / "credentials.json").read_text())
        cookies = [cookie["value"] for cookie in noor.context.cookies(url)]
        taken = dump(server)
        assert b"noor@new.example" in taken and cookies
        client_secret = provider.env["EPOCHAL_OIDC_CLIENT_SECRET"]
        for secret in (SECRET, token, worker_token, server.token, client_secret, link.partition("=")[2], *cookies):
            assert secret.encode() not in taken and secret not in server.output

        press(admin, "Disable noor")
        admin.get_by_label("Also stop their 1 job").check()
        press(admin, "Disable")
        expect(admin.get_by_role("button", name="Enable noor")).to_be_visible()
        with server.http(token) as cli:
            refused(cli.get("/auth/me"), 401)
        assert [page.request.get(f"{url}/api/v1/auth/me").status for page in (noor, phone)] == [401, 401]
        wait_for(lambda: ok(api.get(path))["status"] == "cancelled", timeout=120)
        noor.reload()
        at_the_provider(noor, "1234")
        expect(noor.get_by_role("alert")).to_contain_text("disabled")


def test_a_colleague_joins_works_and_is_disabled(server, provider, tmp_path):
    journey(server, provider, server.url, tmp_path)


@pytest.mark.exhaustive
def test_the_same_below_a_root_path(provider, tmp_path):
    with Server(tmp_path / "server", "--root-path", "/ml", **provider.env) as server:
        journey(server, provider, server.url, tmp_path)


@pytest.mark.exhaustive
def test_a_browser_that_is_signed_in_is_not_turned_into_another(server, provider, browser):
    provider.add("ida", email="ida@lab.example", email_verified=True)
    link = ok(server.api.post("/invitations", json={"name": "jo"}))["url"]
    with chromium() as visit:
        at_the_provider(page := visit(server.url), "ida")
        expect(page.get_by_role("button", name="Menu of")).to_contain_text("ida")
        page.goto(f"{server.url}/signin?{urlencode(provider.begin(browser, 'someone-else'))}")
        expect(page.get_by_role("alert")).to_contain_text("another browser")
        expect(page.get_by_role("link", name="Go on as ida")).to_be_visible()
        page.goto(link)
        expect(page.get_by_text("signed in as ida")).to_be_visible()
        at_the_provider(page, "ida")
        expect(page.get_by_role("alert")).to_contain_text("It is still unused")
        page.get_by_role("link", name="Go on as ida").click()
        expect(page.get_by_role("button", name="Menu of")).to_contain_text("ida")


@pytest.mark.exhaustive
def test_the_same_with_their_command_line_on_another_host(network, tmp_path):
    hub, laptop = network.host("server"), network.host("laptop")
    with (
        hub.entered(),
        Provider() as provider,
        hub.adopt(Server(tmp_path / "server", "--host", "0.0.0.0", **provider.env)) as server,
    ):
        journey(server, provider, f"http://{hub.address}:{server.port}", tmp_path, laptop.command, hub.adopt)


@pytest.mark.exhaustive
def test_with_no_provider_a_link_from_the_command_line_signs_in_below_a_root_path(tmp_path):
    with Server(tmp_path, "--root-path", "/ml") as server, chromium() as visit:

        def user(*arguments):
            env = server.client_environment(tmp_path / "admin")
            return subprocess.run([*EPOCHAL, "user", *arguments], env=env, capture_output=True, text=True, check=True)

        link = user("invite", "ann", "-p", "vision", "--role", "viewer").stdout.strip()
        expect(visit(link).get_by_text("join as ann")).to_be_visible()
        assert "ann" in user("invitations").stdout
        press(page := visit(link), "Accept and sign in")
        expect(page.get_by_role("button", name="Menu of")).to_contain_text("ann")
        expect(visit(link).get_by_role("alert")).to_contain_text("has been used")
        made = user("invite", "bo")
        link = made.stdout.strip()
        assert "--public-url" in made.stderr
        user("uninvite", "bo")
        expect(visit(link).get_by_role("alert")).to_contain_text("withdrawn")
