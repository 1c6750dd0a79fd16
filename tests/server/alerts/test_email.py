import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from pydantic import ValidationError

from epochal.protocol.alerts import AlertRun, CreateWebhook
from epochal_server.alerts import mailing, messages
from epochal_server.models import Delivery, Webhook
from epochal_server.settings import Settings
from tests.support.mailbox import Mailbox
from tests.support.processes import Server
from tests.support.rest import Run, ok


def send(url, name="baseline"):
    run = AlertRun(
        id="r1", name=name, project="p", owner="ann", status="finished", attempt=1, url="https://e.example/r"
    )
    delivery = Delivery(id="msg_1", alert=messages.about_run("run.ended", run, 0, {}).model_dump(mode="json"))
    settings = Settings(data=".", smtp_url=url, smtp_from="epochal@example.org")
    return mailing.send(settings, Webhook(id="w1", url="mailto:ann@example.org", creator="ann"), [delivery]).error


@pytest.mark.parametrize(("scheme", "way"), [("smtp", "starttls"), ("smtps", "tls")])
def test_a_password_goes_only_to_a_verified_server(certified, scheme, way):
    with Mailbox(**{way: certified("127.0.0.1")}, password="p@ss/word") as box:
        assert send(f"{scheme}://me:p%40ss%2Fword@{box.address}") is None
        error = send(f"{scheme}://me:mistaken@{box.address}")
        assert "refused the user" in error and "mistaken" not in error and "127" not in error
        assert len(box.mails) == 1
    with Mailbox(**{way: certified("other.example")}) as impostor, Mailbox() as plain:
        assert "not trusted" in send(f"{scheme}://me:secret@{impostor.address}")
        assert send(f"{scheme}://me:secret@{plain.address}")
        assert impostor.logins + impostor.mails + plain.logins + plain.mails == []


@pytest.mark.parametrize("name", ["a\r\nBcc: b@example.org", "=?utf-8?q?a=0D=0ABcc:_b?=", "<b>é</b> & a\u2028b"])
def test_a_users_text_stays_text(name):
    with Mailbox() as box:
        assert send(f"smtp://{box.address}", name) is None
    (mail,) = box.to("ann@example.org")
    assert "Bcc" not in mail and mail["Subject"].endswith("in p finished.") and mail.get_content_type() == "text/plain"
    lines = mail.get_content().replace("\u200b", "").splitlines()
    assert lines[0] == f"Run {' '.join(name.split())} (r1) in p finished."
    assert "https://e.example/r" in lines and lines[-1].startswith("ann set up")


def test_bad_addresses_and_settings_are_refused_without_the_password():
    for email in ("a@b.org, c@d.org", "a@b.org\n", "Ann <a@b.org>", "a%inside@b.org", "a@[10.0.0.1]", "a"):
        with pytest.raises(ValidationError, match="one email address"):
            CreateWebhook(email=email)
    for url, complaint in [("smtp://me:hid/den@host", "percent"), ("smtp://me:hidden@host", "EPOCHAL_SMTP_FROM")]:
        with pytest.raises(ValidationError, match=complaint) as caught:
            Settings(data=".", smtp_url=url)
        assert "hid" not in str(caught.value)


def test_tests_that_wait_for_a_mute_mail_server_hold_up_no_run(tmp_path):
    tests = 33  # More than the event loop has threads on any machine.
    with socket.create_server(("127.0.0.1", 0), backlog=tests) as mute, ExitStack() as stack:
        url = f"smtp://127.0.0.1:{mute.getsockname()[1]}"
        server = stack.enter_context(Server(tmp_path, EPOCHAL_SMTP_URL=url, EPOCHAL_SMTP_FROM="e@example.org"))
        hook = ok(server.api.post("/webhooks", json={"email": "ann@example.org", "events": ["run.best"]}))
        run, pool = Run.start(server.api, "p"), stack.enter_context(ThreadPoolExecutor(tests))
        replies = [pool.submit(server.api.post, f"/webhooks/{hook['id']}/test") for _ in range(tests)]
        mute.settimeout(60)
        links = []
        for _ in range(tests):
            links.append(stack.enter_context(mute.accept()[0]))
            for link in links:
                link.sendall(b"220-A greeting that never ends.\r\n")
        assert run.send([(1, 1, {"loss": 1.0})])
        assert not any(reply.done() for reply in replies)
