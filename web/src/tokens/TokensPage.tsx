import { useEffect, useRef, useState } from "react";
import type { Identity, NewToken } from "../api/types";
import { ROOT_URL } from "../app/addresses";
import { Panel } from "../ui/Panel";
import { Snippet } from "../ui/Snippet";
import { Waiting } from "../ui/states";
import { useTitle } from "../ui/useTitle";
import { NewTokenDialog } from "./NewTokenDialog";
import { useTokens } from "./queries";
import { TokenTable } from "./TokenTable";

export function TokensPage({ identity }: { identity: Identity }) {
  const query = useTokens();
  const [making, setMaking] = useState(false);
  const [made, setMade] = useState<NewToken>();
  useTitle("Tokens");
  return (
    <>
      <header className="page-header spread">
        <h1>Tokens</h1>
        {identity.scopes.includes("admin") ? (
          <button type="button" className="button primary" onClick={() => setMaking(true)}>
            New token
          </button>
        ) : (
          <span className="muted">These are yours. An admin makes new ones.</span>
        )}
      </header>
      {made && <ShownOnce key={made.id} made={made} onDone={() => setMade(undefined)} />}
      <div className="panel scrolls">
        {query.data ? <TokenTable tokens={query.data.items} identity={identity} /> : <Waiting query={query} />}
      </div>
      {making && <NewTokenDialog identity={identity} onMade={setMade} onClose={() => setMaking(false)} />}
    </>
  );
}

function ShownOnce({ made, onDone }: { made: NewToken; onDone: () => void }) {
  const content = useRef<HTMLDivElement>(null);
  useEffect(() => content.current?.querySelector("button")?.focus(), []);
  const done = (
    <button type="button" className="button" onClick={onDone}>
      Done
    </button>
  );
  return (
    <Panel title="New token" note={`for ${made.user}`} tools={done}>
      <div ref={content} className="panel-body stack shown-once">
        <p>Copy it now. The server keeps only its hash, so it cannot be shown again.</p>
        <Snippet label="the token">{made.token}</Snippet>
        <p>Set it as EPOCHAL_TOKEN, or paste it when this command asks:</p>
        <Snippet label="the command">{`epochal login ${ROOT_URL}`}</Snippet>
      </div>
    </Panel>
  );
}
