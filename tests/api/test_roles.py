"""Every route, asked in each role by a token that is as wide as can be. `test_access.py` has the routes' rules."""

import pytest

from tests.api.test_access import OPEN, WRITE_JOB, rules
from tests.support.people import colleague
from tests.support.rest import new_token, ok, unique

ROLES = ["none", "viewer", "member", "admin", "server"]
FOR_THE_SERVERS_ADMINS = {
    *("get_metrics", "list_users", "get_user_work", "disable_user", "enable_user", "edit_user"),
    *("invite_user", "list_invitations", "withdraw_invitation"),
}
ON_A_COLLEAGUES_RUN = {
    *("start_run", "submit_job", "start_sweep", "declare_code", "fork_run", "rerun_job", "fork_attempt"),
    *("upload_blob", "upload_blobs", "link_uploads", "confirm_uploads", "declare_artifact", "use_artifact"),
    *("write_histograms", "write_scalar_batch", "flush_scalars", "declare_media", "commit_media"),
    *("score_checkpoint", "pin_checkpoint", "set_alias", "set_version_alias", "remove_alias", "choose_default_view"),
    "list_project_secrets",
}
"""What a member may do, though none of the world is theirs. All other changes are for its owner or an admin."""
OF_THEIR_AUTHOR = {"save_view", "delete_view"}


def least_role(name, rule, is_owner):
    scopes = rule.scopes.split()
    if name in FOR_THE_SERVERS_ADMINS or scopes == ["work"]:
        return "server"
    if rule.scopes == WRITE_JOB and not is_owner:  # Only a worker writes as the attempt of someone else's job.
        return "server"
    if rule.stranger != 403:
        return "none"
    if "read" in scopes and (is_owner or name not in OF_THEIR_AUTHOR):
        return "viewer"
    return "member" if scopes and (is_owner or name in ON_A_COLLEAGUES_RUN) else "admin"


def walk(server, document, world, token, role, is_owner=False):
    routes = {
        operation["operationId"]: (method, path)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }
    table, wrong = rules(world), {}
    assert table.keys() == routes.keys() - OPEN, "Give each route a Rule in test_access.py."
    with server.http(token) as api:
        for name, rule in table.items():
            method, path = routes[name]
            reply = api.request(method, server.url + path.format(**world.path), **rule.request or {})
            is_allowed = ROLES.index(role) >= ROLES.index(least_role(name, rule, is_owner))
            if reply.status_code in (401, 422, 500) or (reply.status_code != 403) != is_allowed:
                wrong[name] = (reply.status_code, reply.text[:200])
            # It may repeat the name of a project that the request gave.
            is_named = "{project}" in path or world.project in str(rule.request) or is_owner
            secrets = [world.run.id, world.path["sweep_id"], *([] if is_named else [world.project, '"ann"'])]
            if role == "none" and any(word in reply.text for word in secrets):
                wrong[name] = reply.text
    assert not wrong, f"As {role}. The lists in this file say which role a route needs."


@pytest.mark.parametrize("role", ["viewer", "member", "admin"])
def test_each_role_reaches_its_routes_and_no_others(server, document, own_world, role):
    elsewhere = {unique(): "admin"}  # It must count for nothing here.
    if role == "member":
        walk(server, document, own_world, colleague(server.api, **elsewhere)[1], "none")
    walk(server, document, own_world, colleague(server.api, **{own_world.project: role}, **elsewhere)[1], role)


def test_an_owner_who_is_demoted_or_removed_loses_their_own_things_too(server, document, own_world):
    api, token = server.api, new_token(server.api, "ann", "admin")
    membership = f"/projects/{own_world.project}/members/ann"
    try:
        ok(api.patch("/users/ann", json={"is_admin": False, "runs_workers": False, "everywhere": None}))
        ok(api.put(membership, json={"role": "viewer"}))
        walk(server, document, own_world, token, "viewer", is_owner=True)
        ok(api.delete(membership))
        walk(server, document, own_world, token, "none", is_owner=True)
    finally:
        new_token(api, "ann", "admin")
