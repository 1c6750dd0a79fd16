import { useEffect, useRef, useState } from "react";
import { ROOT_URL } from "@/api/root";
import type { Identity, NewToken } from "@/api/types";
import { Panel } from "@/shared/ui/Panel";
import { Snippet } from "@/shared/ui/Snippet";
import { Empty, Notice, Waiting } from "@/shared/ui/states";
import { useTitle } from "@/shared/ui/useTitle";
import { NewTokenDialog } from "./NewTokenDialog";
import { useTokens } from "./queries";
import { TokenTable } from "./TokenTable";

export function TokensPage({ identity }: { identity: Identity }) {
  const query = useTokens();
  const [making, setMaking] = useState(false);
  const [made, setMade] = useState<NewToken>();
  const [wasListed, setWasListed] = useState<string>();
  const isListed = query.data?.items.some(({ id }) => id === made?.id);
  if (isListed && wasListed !== made?.id) setWasListed(made?.id);
  const isRevoked = wasListed === made?.id && !isListed;
  useTitle("Tokens");
  return (
    <>
      <header className="page-header spread">
        <h1>Tokens</h1>
        <button type="button" className="button primary" onClick={() => setMaking(true)}>
          New token
        </button>
      </header>
      {made && !isRevoked && <ShownOnce key={made.id} made={made} onDone={() => setMade(undefined)} />}
      <div className="panel scrolls">
        {!query.data ? (
          <Waiting query={query} />
        ) : query.data.items.length === 0 ? (
          <Empty command={`epochal login ${ROOT_URL}`}>
            You have no tokens. To give a host one, run this there and approve it here.
          </Empty>
        ) : (
          <TokenTable tokens={query.data.items} identity={identity} />
        )}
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
        {made.warning && <Notice kind="warning">{made.warning}</Notice>}
        <p>Set it as EPOCHAL_TOKEN, or paste it while this command waits:</p>
        <Snippet label="the command">{`epochal login ${ROOT_URL}`}</Snippet>
      </div>
    </Panel>
  );
}
