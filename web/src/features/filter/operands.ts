/** How the filter language spells things. It is Python's syntax. */

import { toJson } from "@/api/json";

export type Statistic = "last" | "min" | "max";

const KEYWORDS = new Set(
  `False None True and as assert async await break class continue def del elif else except finally for from global if
  import in is lambda nonlocal not or pass raise return try while with yield`.split(/\s+/),
);

const isName = (word: string) => /^[A-Za-z_]\w*$/.test(word) && !KEYWORDS.has(word);

const keyed = (root: string) => (key: string) =>
  key.split(".").every(isName) ? `${root}.${key}` : `${root}[${JSON.stringify(key)}]`;

export const configOperand = keyed("config");
export const summaryOperand = keyed("summary");

export const metricOperand = (statistic: Statistic, name: string) => `${statistic}(${JSON.stringify(name)})`;

export const hasTag = (tag: string) => `${JSON.stringify(tag)} in tags`;

/** The language also reads JSON's `true`, `false` and `null`. */
export const literal = toJson;

/** Both conditions. */
export const narrowed = (filter: string, condition: string) =>
  filter.trim() ? `${/\bor\b/.test(filter) ? `(${filter})` : filter} and ${condition}` : condition;
