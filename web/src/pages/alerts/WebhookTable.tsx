import { useState } from "react";
import type { Webhook } from "@/api/types";
import { Dialog } from "@/shared/ui/Dialog";
import { Table } from "@/shared/ui/Table";
import { Time } from "@/shared/ui/Time";
import { useDeleteWebhook } from "./queries";

export const addressOf = ({ email, host }: Webhook) => email ?? host;

interface Props {
  webhooks: Webhook[];
  onTest: (id: string) => void;
  onHistory: (id: string) => void;
}

export function WebhookTable({ webhooks, onTest, onHistory }: Props) {
  const [doomed, setDoomed] = useState<Webhook>();
  const button = (label: string, webhook: Webhook, onClick: () => void) => (
    <button type="button" className="button" onClick={onClick}>
      {label}
      <span className="visually-hidden"> {webhook.id}</span>
    </button>
  );
  return (
    <>
      <Table
        label="Alerts"
        rows={webhooks.toReversed()}
        keyOf={({ id }) => id}
        columns={[
          { heading: "To", kind: "name", cell: addressOf },
          { heading: "Name", cell: ({ name }) => name },
          { heading: "Runs of", cell: ({ owner }) => owner ?? <span className="muted">everyone</span> },
          {
            heading: "Projects",
            cell: ({ project, projects }) => project ?? projects?.join(", ") ?? <span className="muted">all</span>,
          },
          {
            heading: "Tells of",
            kind: "wide",
            cell: ({ events }) => <span className="alert-text">{events.join(", ")}</span>,
          },
          { heading: "Latest", cell: (webhook) => <Latest {...webhook} /> },
          {
            heading: "Actions",
            kind: "action",
            cell: (webhook) => (
              <span className="alert-actions">
                {button("Test", webhook, () => onTest(webhook.id))}
                {button("History", webhook, () => onHistory(webhook.id))}
                {button("Delete", webhook, () => setDoomed(webhook))}
              </span>
            ),
          },
        ]}
      />
      {doomed && <DeleteDialog webhook={doomed} onClose={() => setDoomed(undefined)} />}
    </>
  );
}

function Latest({ active, error, delivered }: Webhook) {
  if (!active) return <span className="muted">Stopped: its owner has no valid token</span>;
  if (error) return <span className="field-error alert-text">{error}</span>;
  return delivered ? <Time value={delivered} /> : <span className="muted">no alert yet</span>;
}

function DeleteDialog({ webhook, onClose }: { webhook: Webhook; onClose: () => void }) {
  const remove = useDeleteWebhook(webhook.id);
  return (
    <Dialog
      title={`Stop the alerts to ${addressOf(webhook)}?`}
      action="Delete"
      danger
      request={remove}
      onSubmit={() => remove.mutate(undefined, { onSuccess: onClose })}
      onClose={onClose}
    >
      <p>Those that are still waiting are not sent.</p>
    </Dialog>
  );
}
