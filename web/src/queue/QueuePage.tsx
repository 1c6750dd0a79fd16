import { useTitle } from "../ui/useTitle";
import { JobsPanel } from "./JobsPanel";
import { WorkersPanel } from "./WorkersPanel";

export function QueuePage() {
  useTitle("Queue");
  return (
    <>
      <header className="page-header">
        <h1>Queue</h1>
      </header>
      <WorkersPanel />
      <JobsPanel status="running" />
      <JobsPanel status="queued" />
    </>
  );
}
