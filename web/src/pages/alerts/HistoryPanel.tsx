import { Link } from "wouter";
import type { Webhook } from "@/api/types";
import { Panel } from "@/shared/ui/Panel";
import { Empty, Waiting } from "@/shared/ui/states";
import { Table } from "@/shared/ui/Table";
import { Time } from "@/shared/ui/Time";
import { useDeliveries } from "./queries";
import { addressOf } from "./WebhookTable";

/** An alert's text is in Slack's format, and may end in a link. */
const plain = (text: string) =>
  text.replace(/ <.*/, "").replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&");

export function HistoryPanel({ webhook }: { webhook: Webhook }) {
  const query = useDeliveries(webhook.id);
  return (
    <Panel title="History" note={addressOf(webhook)}>
      {!query.data ? (
        <Waiting query={query} />
      ) : query.data.items.length === 0 ? (
        <Empty command={`epochal webhook test ${webhook.id}`}>It has had no alerts in the last week.</Empty>
      ) : (
        <Table
          label="History"
          rows={query.data.items}
          keyOf={({ id }) => id}
          columns={[
            { heading: "Time", kind: "name", cell: ({ alert }) => <Time value={alert.time} /> },
            {
              heading: "Alert",
              kind: "wide",
              cell: ({ alert }) => <span className="alert-text">{plain(alert.text)}</span>,
            },
            { heading: "Run", cell: ({ alert: { run } }) => run && <Link href={`/runs/${run.id}`}>{run.id}</Link> },
            { heading: "State", cell: ({ state }) => state },
            { heading: "Tries", kind: "number", cell: ({ tries }) => tries },
            { heading: "Error", cell: ({ error }) => <span className="field-error alert-text">{error}</span> },
          ]}
        />
      )}
    </Panel>
  );
}
