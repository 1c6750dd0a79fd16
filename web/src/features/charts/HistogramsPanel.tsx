import { useMemo, useState } from "react";
import type { HistogramName, Run } from "@/api/types";
import { setParams, useParam } from "@/shared/params";
import { MoreButton } from "@/shared/ui/MoreButton";
import { Panel } from "@/shared/ui/Panel";
import { Search } from "@/shared/ui/Search";
import { Empty, Notice, Waiting } from "@/shared/ui/states";
import { HeatMapCard } from "./HeatMapCard";
import { useHistogramNames, useLayers } from "./histogramQueries";
import { LayersPanel } from "./LayersPanel";
import { type Range, usableRange } from "./view";

const AT_A_TIME = 12;
const OF_LAYER = /^(gradients|weights|parameters)\//;
const EXAMPLE = 'run.log_histogram("logits", logits, step)\nrun.watch(model)';

export function HistogramsPanel({ run }: { run: Run }) {
  const query = useHistogramNames(run);
  if (query.data?.length) return <Histograms run={run.id} names={query.data} />;
  return (
    <Panel title="Histograms">
      {query.data ? (
        <Empty command={EXAMPLE}>Nothing yet. What log_histogram and watch record appears here.</Empty>
      ) : (
        <Waiting query={query} />
      )}
    </Panel>
  );
}

function Histograms({ run, names }: { run: string; names: HistogramName[] }) {
  const layers = useLayers(run, names);
  const [search] = useParam("histogram");
  const [layer] = useParam("layer");
  const [steps, setSteps] = useParam("steps");
  const [shown, setShown] = useState(AT_A_TIME);
  const range = useMemo(() => {
    const [from = Number.NaN, to = Number.NaN] = steps.split("_").map(Number.parseFloat);
    return usableRange("step", [from, to]);
  }, [steps]);
  const zoomTo = (next: Range | null) => setSteps((next && usableRange("step", next))?.join("_") ?? "");
  const wanted = search.trim().toLowerCase();
  const matching = names
    .filter(({ name }) => (layer ? name.replace(OF_LAYER, "") === layer : name.toLowerCase().includes(wanted)))
    .sort((a, b) => Number(OF_LAYER.test(a.name)) - Number(OF_LAYER.test(b.name)));
  return (
    <div className="stack histograms">
      {layers.error && <Notice kind="error">{layers.error.message}</Notice>}
      {layers.data && layers.data.length > 0 && (
        <LayersPanel
          layers={layers.data}
          chosen={layer}
          onChoose={(name) => setParams({ layer: name, histogram: null })}
        />
      )}
      <Panel
        title="Histograms"
        note="drag to zoom"
        tools={
          <>
            {range && (
              <button type="button" className="button" onClick={() => zoomTo(null)}>
                Reset zoom
              </button>
            )}
            <Search
              label="Find a name"
              value={layer || search}
              onChange={(text) => setParams({ histogram: text, layer: null })}
            />
          </>
        }
      >
        {matching.length === 0 && <Empty>No name matches.</Empty>}
        <div className="heat-maps">
          {matching.slice(0, shown).map((series) => (
            <HeatMapCard key={series.name} run={run} series={series} range={range} onZoom={zoomTo} />
          ))}
        </div>
        {matching.length > shown && <MoreButton onClick={() => setShown(shown + AT_A_TIME)} />}
      </Panel>
    </div>
  );
}
