import { useState } from "react";
import { formatCount } from "@/shared/format/numbers";
import { placeOf } from "./steps";

interface Props {
  name: string;
  steps: number[];
  step: number;
  onChange: (step: number) => void;
}

/** It has fewer pixels than a long run has steps, so a step can also be typed. */
export function StepSlider({ name, steps, step, onChange }: Props) {
  const [typed, setTyped] = useState<string>();
  const choose = (place: number) => onChange(steps[Math.max(0, place)] ?? step);
  const finishTyping = () => {
    const digits = typed?.replace(/[^\d-]/g, "") ?? "";
    if (/^-?\d+$/.test(digits)) choose(placeOf(steps, Number(digits)));
    setTyped(undefined);
  };
  if (steps.length === 1 && steps[0] === step) return <div className="media-step">step {formatCount(step)}</div>;
  return (
    <div className="media-step">
      step
      <input
        aria-label={`Go to a step of ${name}`}
        inputMode="numeric"
        size={Math.max(3, formatCount(steps.at(-1) ?? 0).length)}
        value={typed ?? formatCount(step)}
        onChange={({ target }) => setTyped(target.value)}
        onBlur={finishTyping}
        onKeyDown={({ key }) => key === "Enter" && finishTyping()}
      />
      <input
        type="range"
        aria-label={`Step of ${name}`}
        aria-valuetext={`step ${formatCount(step)}`}
        max={steps.length - 1}
        value={Math.max(0, placeOf(steps, step))}
        onChange={({ target }) => choose(target.valueAsNumber)}
      />
    </div>
  );
}
