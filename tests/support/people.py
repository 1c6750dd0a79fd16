"""Users whose rights come only from their memberships."""

from tests.support.rest import new_token, ok, unique


def colleague(api, **roles):
    """A new user's name, and a token that does whatever they may. `roles` are by project."""
    name = unique("user")
    token = new_token(api, name, "admin")
    ok(api.patch(f"/users/{name}", json={"is_admin": False, "runs_workers": False}))
    for project, role in roles.items():
        ok(api.put(f"/projects/{project}/members/{name}", json={"role": role}))
    return name, token
