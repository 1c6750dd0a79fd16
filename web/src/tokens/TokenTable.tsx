import { useState } from "react";
import type { Identity, Token } from "../api/types";
import { Dialog } from "../ui/Dialog";
import { Time } from "../ui/Time";
import { useRevokeToken } from "./queries";

export function TokenTable({ tokens, identity }: { tokens: Token[]; identity: Identity }) {
  const [doomed, setDoomed] = useState<Token>();
  return (
    <>
      <table className="table tokens" aria-label="Tokens">
        <thead>
          <tr>
            <th>User</th>
            <th>Name</th>
            <th>Scopes</th>
            <th className="wide">Projects</th>
            <th>Id</th>
            <th>Created</th>
            <th>Expires</th>
            <th>
              <span className="visually-hidden">Actions</span>
            </th>
          </tr>
        </thead>
        <tbody>
          {tokens.toReversed().map((token) => (
            <tr key={token.id}>
              <td className="user">
                <strong>{token.user}</strong>{" "}
                {token.id === identity.token_id && <span className="chip">this browser</span>}
              </td>
              <td>{token.name}</td>
              <td data-label="Scopes">{token.scopes.join(", ")}</td>
              <td data-label="Projects" className="wide">
                {token.projects?.join(", ") ?? <span className="muted">all</span>}
              </td>
              <td data-label="Id">
                <code>{token.id}</code>
              </td>
              <td data-label="Created">
                <Time value={token.created} />
              </td>
              <td data-label="Expires">
                <Expiry time={token.expires} />
              </td>
              <td className="action">
                {(token.id === identity.token_id || identity.scopes.includes("admin")) && (
                  <button type="button" className="button" onClick={() => setDoomed(token)}>
                    Revoke<span className="visually-hidden"> {token.id}</span>
                  </button>
                )}
              </td>
            </tr>
          ))}
        </tbody>
      </table>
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
