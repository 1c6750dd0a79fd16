import { useState } from "react";
import type { Identity, NewWebhook } from "@/api/types";
import { Panel } from "@/shared/ui/Panel";
import { Snippet } from "@/shared/ui/Snippet";
import { Empty, Notice, Waiting } from "@/shared/ui/states";
import { useTitle } from "@/shared/ui/useTitle";
import { HistoryPanel } from "./HistoryPanel";
import { NewWebhookDialog } from "./NewWebhookDialog";
import { useTestWebhook, useWebhooks } from "./queries";
import { addressOf, WebhookTable } from "./WebhookTable";

export function AlertsPage({ identity }: { identity: Identity }) {
  const query = useWebhooks();
  const test = useTestWebhook();
  const [making, setMaking] = useState(false);
  const [made, setMade] = useState<NewWebhook>();
  const [shownId, setShownId] = useState<string>();
  const find = (wanted?: string) => query.data?.items.find(({ id }) => id === wanted);
  const [shown, tested] = [find(shownId), find(test.variables)];
  const failure = test.error?.message ?? test.data?.error;
  useTitle("Alerts");
  return (
    <>
      <header className="page-header spread">
        <h1>Alerts</h1>
        {query.data && (
          <button type="button" className="button primary" onClick={() => setMaking(true)}>
            New alerts
          </button>
        )}
      </header>
      {made && !made.email && find(made.id) && <Secret made={made} onDone={() => setMade(undefined)} />}
      {tested && (
        <Notice kind={failure ? "error" : "info"}>
          The test to {addressOf(tested)}{" "}
          {failure ? `failed. ${failure}` : test.isPending ? "is on its way…" : "was accepted."}
        </Notice>
      )}
      <div className="panel scrolls">
        {!query.data ? (
          <Waiting query={query} />
        ) : query.data.items.length === 0 ? (
          <Empty command="epochal webhook create --email you@example.org">
            Hear by email or in Slack when a run of yours ends, stalls or diverges.
          </Empty>
        ) : (
          <WebhookTable webhooks={query.data.items} onTest={test.mutate} onHistory={setShownId} />
        )}
      </div>
      {shown && <HistoryPanel key={shown.id} webhook={shown} />}
      {making && <NewWebhookDialog isAdmin={identity.is_admin} onMade={setMade} onClose={() => setMaking(false)} />}
    </>
  );
}

function Secret({ made, onDone }: { made: NewWebhook; onDone: () => void }) {
  const done = (
    <button type="button" className="button" onClick={onDone}>
      Done
    </button>
  );
  return (
    <Panel title="Signing secret" note={`for ${made.host}`} tools={done}>
      <div className="panel-body stack shown-once">
        <p>A receiver of your own can check its alerts with this. Slack needs none. It is not shown again.</p>
        <Snippet label="the secret">{made.secret}</Snippet>
      </div>
    </Panel>
  );
}
