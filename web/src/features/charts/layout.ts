/** A layout says only how the charts differ from one a series in sections by prefix. Pure. */

import type { CustomChart, Layout } from "@/api/types";
import { prefixOf, sectionsOf } from "@/shared/metrics";

export const MOST_SERIES = 20;

export interface Chart {
  /** Its series' name, or the id of a custom chart. */
  key: string;
  title: string;
  names: string[];
  /** How many more series match than it shows. */
  beyond: number;
  custom?: CustomChart;
}

export interface Section {
  id: string;
  title: string;
  /** Whether someone has added it, unlike that of a prefix. */
  isOwn: boolean;
  charts: Chart[];
}

export interface Arranged {
  sections: Section[];
  hidden: Chart[];
  removed: Section[];
}

const isPrefix = (id: string) => id === "" || id.endsWith("/");
const without = (list: string[], item: string) => list.filter((other) => other !== item);
export const newId = (kind: string) => `${kind}:${crypto.getRandomValues(new Uint32Array(1))[0]?.toString(36)}`;

/** Only `*` is special. No regular expression is made of it, since one with many stars can take minutes. */
function matches(pattern: string, name: string): boolean {
  const [first = "", ...middle] = pattern.split("*");
  const last = middle.pop();
  if (last === undefined) return name === pattern;
  let at = first.length;
  for (const part of middle) {
    const found = name.indexOf(part, at);
    if (found < 0) return false;
    at = found + part.length;
  }
  return name.startsWith(first) && name.endsWith(last) && at <= name.length - last.length;
}

export const namesMatching = (patterns: string[], names: string[]) => [
  ...new Set(patterns.flatMap((pattern) => names.filter((name) => matches(pattern, name)))),
];

/** `names` are in order. `isTucked` says which series their definitions hide. */
export function arrange(layout: Layout, names: string[], isTucked: (name: string) => boolean): Arranged {
  const charts = new Map<string, Chart>(names.map((key) => [key, { key, title: key, names: [key], beyond: 0 }]));
  for (const custom of layout.charts) {
    const found = namesMatching(custom.series, names);
    const beyond = Math.max(0, found.length - MOST_SERIES);
    charts.set(custom.id, { key: custom.id, title: custom.title, names: found.slice(0, MOST_SERIES), beyond, custom });
  }
  const placed = new Set(layout.sections.flatMap((section) => section.charts));
  const rest = new Map(sectionsOf([...charts.keys()].filter((key) => !placed.has(key))));
  const listed = new Set(layout.sections.map(({ id }) => id));
  const unlisted = [...rest.keys()].filter((id) => !listed.has(id)).map((id) => ({ id, name: null, charts: [] }));
  const at = layout.sections.at(-1)?.id === "system/" ? layout.sections.length - 1 : layout.sections.length;

  const [hiding, showing] = [new Set(layout.hidden), new Set(layout.shown)];
  const isHidden = ({ key }: Chart) => hiding.has(key) || (isTucked(key) && !showing.has(key));
  const all = layout.sections.toSpliced(at, 0, ...unlisted).map(({ id, name, charts: keys }): Section => {
    const own = [...keys, ...(rest.get(id) ?? [])].flatMap((key) => charts.get(key) ?? []);
    const title = name ?? (id ? id.slice(0, -1) || id : "metrics");
    return { id, title, isOwn: !isPrefix(id), charts: own.filter((chart) => !isHidden(chart)) };
  });
  const filled = all.filter((section) => section.isOwn || section.charts.length);
  return {
    sections: filled.filter(({ id }) => !layout.removed.includes(id)),
    removed: filled.filter(({ id }) => layout.removed.includes(id)),
    hidden: [...charts.values()].filter(isHidden),
  };
}

/** Lists the sections in view, in their order. Those that only other runs have keep their places. */
function withSections(layout: Layout, shown: Section[]): Layout["sections"] {
  const sections = [...layout.sections];
  let at = sections.length;
  for (const { id } of shown.toReversed()) {
    const found = sections.findIndex((section) => section.id === id);
    if (found < 0) sections.splice(at, 0, { id, name: null, charts: [] });
    else at = found;
  }
  return sections;
}

const unplaced = (sections: Layout["sections"], key: string) =>
  sections.map((section) => ({ ...section, charts: without(section.charts, key) }));

/** Each change gives a new layout. `shown` are the sections that `layout` gives on this page. */
export function changesTo(layout: Layout, shown: Section[]) {
  const sections = () => withSections(layout, shown);

  /** Without `before`, it goes after the charts that have been placed there. */
  function place(key: string, id: string, before?: string): Layout {
    const inView = shown.find((section) => section.id === id)?.charts.map((chart) => chart.key) ?? [];
    const upTo = before === undefined ? [] : inView.slice(0, inView.indexOf(before) + 1);
    const listed = unplaced(sections(), key);
    if (!listed.some((section) => section.id === id)) listed.push({ id, name: null, charts: [] });
    const withIt = (charts: string[]) => {
      const keys = without([...new Set([...charts, ...upTo])], key);
      return keys.toSpliced(before === undefined ? keys.length : keys.indexOf(before), 0, key);
    };
    return {
      ...layout,
      sections: listed.map((section) => (section.id === id ? { ...section, charts: withIt(section.charts) } : section)),
    };
  }

  return {
    place,
    /** On a later chart of its own section it goes after that, and on any other before it. */
    drop(key: string, id: string, on?: string): Layout {
      const keys = shown.find((section) => section.id === id)?.charts.map((chart) => chart.key) ?? [];
      const isLater = on !== undefined && keys.includes(key) && keys.indexOf(on) > keys.indexOf(key);
      return isLater ? changesTo(place(key, id, on), shown).place(on, id, key) : place(key, id, on);
    },
    addSection: (id: string, name: string): Layout => ({
      ...layout,
      sections: [{ id, name, charts: [] }, ...sections()],
    }),
    renameSection: (id: string, name: string): Layout => ({
      ...layout,
      sections: sections().map((section) => (section.id === id ? { ...section, name } : section)),
    }),
    putSectionBefore(id: string, before: string): Layout {
      const [moved, others] = [sections().filter((one) => one.id === id), sections().filter((one) => one.id !== id)];
      return {
        ...layout,
        sections: others.toSpliced(
          others.findIndex((one) => one.id === before),
          0,
          ...moved,
        ),
      };
    },
    /** Charts that were moved into it go back to their prefixes. */
    removeSection(id: string): Layout {
      if (!isPrefix(id)) return { ...layout, sections: layout.sections.filter((section) => section.id !== id) };
      const isAtHome = (key: string) => prefixOf(key) === id;
      return {
        ...layout,
        sections: layout.sections.map((one) => (one.id === id ? { ...one, charts: one.charts.filter(isAtHome) } : one)),
        removed: [...layout.removed, id],
      };
    },
    restoreSection: (id: string): Layout => ({ ...layout, removed: without(layout.removed, id) }),
    hide: (key: string): Layout => ({ ...layout, shown: without(layout.shown, key), hidden: [...layout.hidden, key] }),
    show: (key: string, isTucked: boolean): Layout => ({
      ...layout,
      hidden: without(layout.hidden, key),
      shown: isTucked ? [...layout.shown, key] : layout.shown,
    }),
    addChart: (chart: CustomChart, id: string): Layout => ({
      ...place(chart.id, id),
      charts: [...layout.charts, chart],
    }),
    editChart: (chart: CustomChart): Layout => ({
      ...layout,
      charts: layout.charts.map((other) => (other.id === chart.id ? chart : other)),
    }),
    deleteChart: (key: string): Layout => ({
      ...layout,
      sections: unplaced(layout.sections, key),
      charts: layout.charts.filter(({ id }) => id !== key),
    }),
  };
}
