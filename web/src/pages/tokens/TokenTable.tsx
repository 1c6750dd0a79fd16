import { useState } from "react";
import type { Identity, Token } from "@/api/types";
import { Dialog } from "@/shared/ui/Dialog";
import { Table } from "@/shared/ui/Table";
import { Time } from "@/shared/ui/Time";
import { useRevokeToken } from "./queries";
import { mayGive } from "./scopes";

export function TokenTable({ tokens, identity }: { tokens: Token[]; identity: Identity }) {
  const [doomed, setDoomed] = useState<Token>();
  return (
    <>
      <Table
        label="Tokens"
        rows={tokens.toReversed()}
        keyOf={({ id }) => id}
        columns={[
          {
            heading: "User",
            kind: "name",
            cell: ({ user, id }) => (
              <>
                {user} {id === identity.token_id && <span className="chip">this browser</span>}
              </>
            ),
          },
          { heading: "Name", cell: ({ name }) => name },
          { heading: "Scopes", cell: ({ scopes }) => scopes.join(", ") },
          {
            heading: "Projects",
            kind: "wide",
            cell: ({ projects }) => projects?.join(", ") ?? <span className="muted">all projects</span>,
          },
          { heading: "Id", cell: ({ id }) => <code>{id}</code> },
          { heading: "Created", cell: ({ created }) => <Time value={created} /> },
          { heading: "Expires", cell: ({ expires }) => <Expiry time={expires} /> },
          {
            heading: "Actions",
            kind: "action",
            cell: (token) =>
              token.scopes.every((scope) => mayGive(identity, scope)) && (
                <button type="button" className="button" onClick={() => setDoomed(token)}>
                  Revoke<span className="visually-hidden"> {token.id}</span>
                </button>
              ),
          },
        ]}
      />
      {doomed && (
        <RevokeDialog token={doomed} current={doomed.id === identity.token_id} onClose={() => setDoomed(undefined)} />
      )}
    </>
  );
}

function Expiry({ time }: { time: string | null }) {
  if (time === null) return <span className="muted">never</span>;
  return Date.parse(time) < Date.now() ? <span className="field-error">expired</span> : <Time value={time} />;
}

function RevokeDialog({ token, current, onClose }: { token: Token; current: boolean; onClose: () => void }) {
  const revoke = useRevokeToken(token.id, current);
  return (
    <Dialog
      title={`Revoke ${token.user}'s token ${token.name ?? token.id}?`}
      action="Revoke"
      danger
      request={revoke}
      onSubmit={() => revoke.mutate(undefined, { onSuccess: onClose })}
      onClose={onClose}
    >
      <p>
        Scripts, workers and browsers that use it are refused from now on{current && ", this browser too"}. It cannot be
        brought back.
      </p>
    </Dialog>
  );
}
