"""Managing tokens."""

from datetime import datetime, timezone
from typing import Annotated

from rich.table import Table
from typer import Typer

from epochal._errors import UsageError, checking_arguments
from epochal._transport import Transport, route
from epochal.cli import arguments, listed, output
from epochal.cli.admin import installation
from epochal.cli.arguments import JsonFlag, argument, option
from epochal.cli.services import DataOption, DbOption, StoreOption
from epochal.protocol.auth import CreateToken, Token

token = Typer(help="Make, list and revoke tokens.")


@token.command()
def create(
    user: Annotated[
        str | None, argument("[USER]", "Who owns the runs that it makes. An admin may give any name.", "you")
    ] = None,
    scope: Annotated[
        list[str] | None, option("--scope SCOPE", "Any of read, log, submit, work and admin, with commas.", "read,log")
    ] = None,
    project: Annotated[
        list[str] | None, option("--project -p NAME", "Limit it to this project. Repeatable.", "all")
    ] = None,
    expires: Annotated[
        str | None, option("--expires TIME", "How long it lasts: seconds, or 12h, 90d.", "no end")
    ] = None,
    name: Annotated[str | None, option("--name TEXT", "A name that says what it is for.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a token and print it. It is shown only this once."""
    scopes = arguments.split(scope or ["read,log"])
    life = arguments.seconds(expires, "--expires")
    with checking_arguments():
        request = CreateToken.model_validate(
            {"user": user, "name": name, "scopes": scopes, "projects": project or None, "expires_in": life}
        )
    made = Transport().call("POST", "/tokens", request)
    if made.get("warning"):
        output.tell(made["warning"])
    if as_json:
        output.print_json(made)
    else:
        output.tell(f"Made token {made['id']} ({', '.join(made['scopes'])}). It is not shown again:")
        print(made["token"])


@token.command("list")
def list_tokens(as_json: JsonFlag = False) -> None:
    """List your tokens, or as an admin everyone's."""
    output.print_list(listed("/tokens"), Token, _token_table, as_json, "There are no tokens.")


def _token_table(tokens: list[Token]) -> Table:
    rows = [
        [t.id, t.user, t.name, ",".join(t.scopes), ",".join(t.projects or ["(all)"]), t.created, _end(t)]
        for t in tokens
    ]
    headers = ["Token", "User", "Name", "Scopes", "Projects", "Created", "Expires"]
    return output.table(headers, rows, spare=[5])


def _end(token: Token) -> str:
    if token.expires is None:
        return "never"
    return "expired" if token.expires < datetime.now(timezone.utc) else output.moment(token.expires)


@token.command()
def revoke(token_id: Annotated[str, argument("ID", "Its id, as `epochal token list` shows it.")]) -> None:
    """End a token, and the browser sessions that were opened with it."""
    if token_id.startswith("ep_"):
        raise UsageError("That is a token, not its id. `epochal token list` shows the ids.")
    Transport().call("DELETE", route("tokens", token_id))
    print(f"Revoked token {token_id}.")


@token.command()
def recover(data: DataOption = None, db: DbOption = None, store: StoreOption = None) -> None:
    """Make and print an admin token, for when the last is lost. Run it on the server's host, which may be serving."""
    with installation(data, db, store) as context:
        from epochal_server.auth import tokens

        secret = tokens.new_secret()
        with context.db.write() as session:
            tokens.issue_given(session, secret, "admin", "admin", "recovered")
    output.tell("Made an admin token. Pipe it to `epochal login URL`, then revoke any that was lost:")
    print(secret)
