import type { Fields } from "@/api/types";
import { STATUSES } from "@/shared/runs/status";
import { configOperand, hasTag, literal, metricOperand, summaryOperand } from "./operands";

/** What could replace the text from `start` to the caret. */
export interface Completion {
  start: number;
  options: string[];
}

const MOST = 12;
const COMPARISONS = ["==", "!=", "<", "<=", ">", ">="];
const QUOTED = /"(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?/g;
const TERM_START = /(?:^|(?<![\w.])(?:and|or|not)(?=[\s(]))[\s(]*/g;

export function complete(before: string, fields: Fields | undefined): Completion {
  // With quoted text blanked out, an `and` inside a name starts no new term.
  const bare = before.replace(QUOTED, (text) => `"${"x".repeat(text.length - 1)}`);
  const opening = [...bare.matchAll(TERM_START)].at(-1);
  const start = opening ? opening.index + opening[0].length : 0;
  const term = bare.slice(start);
  const from = (at: number, options: Iterable<string>) => ({
    start: at,
    options: containing(options, before.slice(at)),
  });

  if (/(?:[=!<>]=?|\sin)\s*[^\s=].*\s$/.test(term)) return from(before.length, ["and", "or"]);
  const comparison = /^(.*?)\s*[=!<>]=?\s*/.exec(term);
  if (comparison) {
    const operand = before.slice(start, start + (comparison[1]?.length ?? 0));
    return from(start + comparison[0].length, valuesOf(operand, fields));
  }
  if (/^[^"\s]\S*\s+$/.test(term)) return from(before.length, COMPARISONS);
  return from(start, operands(fields));
}

function* operands(fields: Fields | undefined): Generator<string> {
  yield "status";
  for (const { metric, mode } of fields?.ranked ?? []) yield metricOperand(mode, metric);
  for (const { key, differs } of fields?.config ?? []) if (differs) yield configOperand(key);
  yield* (fields?.results ?? []).map(summaryOperand);
  yield* (fields?.tags ?? []).map(hasTag);
  yield* ["name", "group", "owner", "created", "duration", "id"];
  for (const { key, differs } of fields?.config ?? []) if (!differs) yield configOperand(key);
  for (const name of fields?.metrics ?? []) {
    for (const statistic of ["last", "min", "max"] as const) yield metricOperand(statistic, name);
  }
}

function valuesOf(operand: string, fields: Fields | undefined): string[] {
  if (operand === "status") return STATUSES.map(literal);
  if (operand === "created") return [literal(new Date().toISOString().slice(0, 10))];
  const values = fields?.config.find(({ key }) => configOperand(key) === operand)?.values ?? [];
  return values.map(literal).sort((a, b) => Number(a) - Number(b) || a.localeCompare(b));
}

function containing(options: Iterable<string>, typed: string): string[] {
  const wanted = typed.toLowerCase();
  const found = new Set<string>();
  for (const option of options) {
    if (option !== typed && option.toLowerCase().includes(wanted)) found.add(option);
    if (found.size === MOST) break;
  }
  return [...found];
}
