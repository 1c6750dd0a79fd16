import { useState } from "react";
import type { Layer, WireNumber } from "@/api/types";
import { formatCount, formatValue } from "@/shared/format/numbers";
import { MoreButton } from "@/shared/ui/MoreButton";
import { Panel } from "@/shared/ui/Panel";
import { Scroller } from "@/shared/ui/Scroller";
import { Table } from "@/shared/ui/Table";

const AT_A_TIME = 200;
/** The worst come first. */
const VERDICTS = {
  first_nonfinite: "not finite first",
  nonfinite: "not finite",
  exploding: "exploding",
  vanishing: "vanishing",
};
const ORDER = Object.keys(VERDICTS);

const rank = ({ verdict }: Layer) => (verdict ? ORDER.indexOf(verdict) : ORDER.length);
const figure = (value: WireNumber | null) => (value === null ? "" : formatValue(value, 3));

function finding({ verdict, nonfinite_step: gradient, weight_nonfinite_step: weight }: Layer) {
  if (!verdict) return null;
  const isWeights = weight !== null && (gradient === null || weight <= gradient);
  const step = isWeights ? weight : gradient;
  return (
    <span className={`verdict ${verdict}`}>
      {isWeights && "weights "}
      {VERDICTS[verdict]}
      {step !== null && `, at step ${formatCount(step)}`}
    </span>
  );
}

function summarise(layers: Layer[]): string {
  const counted = Object.entries(VERDICTS).flatMap(([verdict, words]) => {
    const count = layers.filter((layer) => layer.verdict === verdict).length;
    return count ? [`${formatCount(count)} ${words}`] : [];
  });
  const shard = layers.some((layer) => layer.is_shard) ? ". The figures are of rank 0's shards." : "";
  return (counted.join(", ") || "No gradient vanishes, explodes or has been NaN") + shard;
}

interface Props {
  layers: Layer[];
  chosen: string;
  onChoose: (name: string) => void;
}

export function LayersPanel({ layers, chosen, onChoose }: Props) {
  const [shown, setShown] = useState(AT_A_TIME);
  const [worstFirst, setWorstFirst] = useState(true);
  const rows = worstFirst ? layers.toSorted((a, b) => rank(a) - rank(b)) : layers;
  const powers = layers.map((layer) => Math.log10(Number(layer.gradient_rms))).filter(Number.isFinite);
  const [least, most] = [Math.min(...powers) - 1, Math.max(...powers)];
  const size = ({ gradient_rms: rms }: Layer) => {
    const part = (Math.log10(Number(rms)) - least) / (most - least);
    return (
      <span className="layer-size">
        {figure(rms)}
        <span style={{ backgroundSize: `${Number.isFinite(part) ? 100 * part : 0}%` }} />
      </span>
    );
  };
  return (
    <Panel
      title="Layers"
      note={summarise(layers)}
      tools={
        layers.some((layer) => layer.verdict) && (
          <label className="check">
            <input type="checkbox" checked={worstFirst} onChange={() => setWorstFirst(!worstFirst)} />
            Worst first
          </label>
        )
      }
    >
      <Scroller label="Rows of layers" className="bounded layers">
        <Table
          label="Layers"
          rows={rows.slice(0, shown)}
          keyOf={(layer) => layer.name}
          columns={[
            {
              heading: "Parameter",
              kind: "name",
              title: (layer) => layer.name,
              cell: ({ name }) => (
                <button
                  type="button"
                  aria-pressed={name === chosen}
                  onClick={() => onChoose(name === chosen ? "" : name)}
                >
                  {name}
                </button>
              ),
            },
            { heading: "Finding", kind: "wide", cell: finding },
            { heading: "Gradient RMS", kind: "number", cell: size },
            { heading: "At first", kind: "number", cell: (layer) => figure(layer.first_rms) },
            { heading: "Peak", kind: "number", cell: (layer) => figure(layer.peak_rms) },
            {
              heading: "Peak at",
              kind: "number",
              cell: ({ peak_step: step }) => (step === null ? "" : formatCount(step)),
            },
            { heading: "Gradient norm", kind: "number", cell: (layer) => figure(layer.gradient_norm) },
            { heading: "Weight norm", kind: "number", cell: (layer) => figure(layer.weight_norm) },
            { heading: "Step", kind: "number", cell: (layer) => formatCount(layer.step) },
          ]}
        />
        {rows.length > shown && <MoreButton onClick={() => setShown(shown + AT_A_TIME)} />}
      </Scroller>
    </Panel>
  );
}
