from tests.support.receiver import Receiver
from tests.support.rest import new_token, ok, refused


def test_a_token_is_made_listed_and_revoked(cli, server, project):
    secret = cli("token", "create", project, "--scope", "read,submit", "-p", project, "--expires", "90d").text.strip()
    (made,) = [token for token in cli("token", "list", "--json").json if token["user"] == project]
    assert (made["scopes"], made["projects"]) == (["read", "submit"], [project]) and made["expires"]
    assert [made["id"], project, "read,submit", project] in [row[:4] for row in cli("token", "list").rows]
    assert "'submit'" in cli("token", "create", "ann", "--scope", "write").error
    assert "not its id" in cli("token", "revoke", secret).error
    with server.http(secret) as client:
        assert ok(client.get("/auth/me"))["token_id"] == made["id"]
        assert "Revoked" in cli("token", "revoke", made["id"]).text
        refused(client.get("/auth/me"), 401)


def test_whoever_holds_the_data_can_make_an_admin_token(unconfigured, server, tmp_path):
    assert "no server's data" in unconfigured("token", "recover", "--data", tmp_path / "none").error
    with server.http(unconfigured("token", "recover", "--data", server.data).text.strip()) as client:
        identity = ok(client.get("/auth/me"))
        assert (identity["scopes"], identity["projects"]) == (["admin"], None)
        (entry,) = ok(client.get("/audit", params={"target": identity["token_id"]}))["items"]
        assert (entry["action"], entry["user"], entry["target_name"]) == ("issue_token", None, "recovered")
        ok(client.delete(f"/tokens/{identity['token_id']}"))


def test_a_webhook_is_made_tested_and_deleted(cli, project):
    with Receiver() as receiver:
        flags = ("-p", project, "--event", "run.ended,run.lost", "--stall", "2h", "--json")
        made = cli("webhook", "create", *flags, stdin=f"{receiver.url}/hidden\n").json
        assert (made["events"], made["stall_seconds"]) == (["run.ended", "run.lost"], 7200)
        assert "accepted" in cli("webhook", "test", made["id"]).text
        assert receiver.at("/hidden")[0].is_signed_by(made["secret"])
        receiver.statuses["/hidden"] = 404
        assert "answered 404" in cli("webhook", "test", made["id"]).error
    assert cli("webhook", "list").rows[1][:4] == [made["id"], "127.0.0.1", project, "run.ended,run.lost"]
    assert cli("webhook", "deliveries", made["id"], "--json").json == []
    assert "Deleted" in cli("webhook", "delete", made["id"]).text
    assert "no webhook" in cli("webhook", "test", made["id"]).error
    assert "http://" in cli("webhook", "create", "hooks.example").error


def test_by_default_a_user_gets_neither_an_internal_address_nor_email(cli, server, project):
    with Receiver() as receiver, server.http(new_token(server.api, project, "log")) as user:
        refused(user.post("/webhooks", json={"url": receiver.url}), 403, "EPOCHAL_ALERT_NETWORKS", field="url")
    assert "EPOCHAL_SMTP_URL" in cli("webhook", "create", "--mine", "--email", "ann@example.org").error
