import { createContext, useContext } from "react";
import type { CustomChart, Definition, Layout } from "@/api/types";
import type { Arranged, changesTo, Section } from "./layout";

/** What a dialog is open for. */
export type Editing = { section: Section | null } | { chart: CustomChart | null; into?: string };

/** What the parts of a panel of charts share. */
export interface Arrangement extends Arranged {
  /** Every series, in order. */
  names: string[];
  has: (name: string) => boolean;
  definitionOf: (name: string) => Definition | undefined;
  /** Whether any series has an axis of its own. */
  definesAxes: boolean;
  changes: ReturnType<typeof changesTo>;
  /** `follow` is the cell that is then brought into view and takes the focus. */
  apply: (layout: Layout, follow?: string) => void;
  edit: (editing: Editing) => void;
}

export const Arranging = createContext<Arrangement | null>(null);

export function useArrangement(): Arrangement {
  const arrangement = useContext(Arranging);
  if (!arrangement) throw new Error("A chart is outside its panel.");
  return arrangement;
}

export const chartCell = (key: string) => `chart ${key}`;
export const sectionCell = (id: string) => `section ${id}`;

/** The type of what is dragged, so that a file or a text is not taken for it. */
export const DRAGGED = "application/x-epochal-chart";
