import type { ReactNode } from "react";
import type { Run } from "@/api/types";
import { CheckpointsPanel } from "@/features/checkpoints/CheckpointsPanel";
import { ModelPanel } from "@/features/checkpoints/ModelPanel";
import { ConsolePanel } from "@/features/console/ConsolePanel";
import { FilesPanel } from "@/features/files/FilesPanel";
import { useTimeline } from "@/features/time/queries";
import { TimelinePanel } from "@/features/time/TimelinePanel";
import { setParams, useParam } from "@/shared/params";
import { InProject } from "@/shared/rights";
import { isTrashed, useRun } from "@/shared/runs/queries";
import { Tabs } from "@/shared/runs/Tabs";
import { onDemand } from "@/shared/ui/onDemand";
import { Waiting } from "@/shared/ui/states";
import { useTitle } from "@/shared/ui/useTitle";
import { AttemptsPanel } from "./AttemptsPanel";
import { ChartsPanel } from "./ChartsPanel";
import { CodePanel } from "./CodePanel";
import { ForkDialog } from "./ForkDialog";
import { InTrash } from "./InTrash";
import { JobPanel } from "./JobPanel";
import { NotesPanel } from "./NotesPanel";
import { RunHeader } from "./RunHeader";
import { RunNotices } from "./RunNotices";
import { ValuesPanel } from "./ValuesPanel";

const HistogramsPanel = onDemand(async () => (await import("@/features/charts/HistogramsPanel")).HistogramsPanel);
const MediaPanel = onDemand(async () => (await import("@/features/media/MediaPanel")).MediaPanel);
const RunLineage = onDemand(async () => (await import("@/features/lineage/RunLineage")).RunLineage);

const TABS: Record<string, (run: Run) => ReactNode> = {
  overview: (run) => <Overview run={run} />,
  checkpoints: (run) => <CheckpointsPanel run={run} />,
  console: (run) => <ConsolePanel run={run} />,
  histograms: (run) => <HistogramsPanel run={run} />,
  media: (run) => <MediaPanel runs={[run]} />,
  files: (run) => <FilesPanel run={run} />,
  lineage: (run) => <RunLineage run={run} />,
  details: (run) => (
    <div className="run-details">
      <div className="stack">
        <AttemptsPanel run={run} />
        {run.job && <JobPanel project={run.project} job={run.job} inputs={run.inputs} />}
      </div>
      <CodePanel run={run} />
    </div>
  ),
};

/** The timeline leads once something has gone wrong. */
function Overview({ run }: { run: Run }) {
  const timeline = useTimeline(run).data;
  const panel = timeline && <TimelinePanel run={run.id} timeline={timeline} />;
  const isEventful = timeline?.entries.some((entry) => entry.notable);
  return (
    <>
      {isEventful && panel}
      <div className="run-overview">
        <ChartsPanel run={run} entries={timeline?.entries} />
        <div className="stack">
          <ModelPanel run={run} />
          {Object.keys(run.results).length > 0 && <ValuesPanel title="Summary" values={run.results} />}
          <NotesPanel id={run.id} owner={run.owner} notes={run.notes} />
          <ValuesPanel title="Config" values={run.config} />
          {!isEventful && panel}
        </div>
      </div>
    </>
  );
}

export function RunPage({ id }: { id: string }) {
  const query = useRun(id);
  const [asked] = useParam("tab");
  const [fork] = useParam("fork");
  const run = query.data;
  useTitle(run?.name ?? id);
  if (!run) return <Waiting query={query} />;
  if (isTrashed(run)) return <InTrash id={id} entry={run} />;
  const tab = Object.hasOwn(TABS, asked) ? asked : "overview";
  return (
    <InProject value={run.project}>
      <RunHeader run={run} />
      <Tabs names={Object.keys(TABS)} current={tab} />
      <RunNotices run={run} brief={tab !== "overview"} />
      {TABS[tab]?.(run)}
      {fork && <ForkDialog run={run} from={fork} onClose={() => setParams({ fork: null })} />}
    </InProject>
  );
}
