/** Turns what the submit form holds into a request. Whatever was left empty is not sent. */

import type { components } from "@/api/schema";
import { parseJson } from "@/shared/format/typed";
import type { ByField } from "@/shared/ui/FormField";
import { readerOf, readOptions, splitCommand, splitList } from "./options";
import { readLoosely, readSetting, type Setting } from "./settings";

export type Submission = components["schemas"]["SubmitJob"];

export type SweepRequest = components["schemas"]["StartSweep"];

export const BEST = "policy.best[0]";

export const fieldOf = (setting: Setting) => ["config", ...setting.path].join(".");

type Tree = Record<string, unknown>;

/** Without a prototype, because a key may be `__proto__`. */
const newTree = (): Tree => Object.create(null);

function put(tree: Tree, [key = "", ...rest]: string[], value: unknown) {
  if (rest.length && (typeof tree[key] !== "object" || tree[key] === null)) tree[key] = newTree();
  if (rest.length) put(tree[key] as Tree, rest, value);
  else tree[key] = value;
}

function pairsOf(text: string): [key: string, value: string][] {
  return text
    .split("\n")
    .filter((line) => line.trim())
    .map((line) => {
      const [, key, value = ""] = /^\s*([^=\s][^=]*?)\s*=(.*)$/.exec(line) ?? [];
      if (!key) throw new Error(`Write each line as key=value, unlike "${line}".`);
      return [key, value.trim()];
    });
}

function readLines(text: string): Tree {
  const config = newTree();
  for (const [key, value] of pairsOf(text)) put(config, key.split("."), readLoosely(value));
  return config;
}

/** One a line: values as in `lr=0.1, 0.01`, or a range as in `lr=log_uniform(1e-4, 1e-2)`. */
function readParameters(text: string): SweepRequest["parameters"] {
  const entries = pairsOf(text).map(([key, typed]) => {
    const [, kind = "values", inside = typed] = /^(uniform|log_uniform|integers)\s*\((.*)\)$/.exec(typed) ?? [];
    const asJson = parseJson(`[${inside}]`) as unknown[] | undefined;
    const values = asJson ?? inside.split(",").flatMap((item) => (item.trim() ? [readLoosely(item.trim())] : []));
    const [only] = values;
    return [key, { [kind]: values.length === 1 && Array.isArray(only) ? only : values }] as const;
  });
  const twice = entries.find(([key], index) => entries.findIndex(([other]) => other === key) < index);
  if (twice) throw new Error(`${twice[0]} is there twice. Remove one line.`);
  return Object.fromEntries(entries);
}

/** How each number was typed, since `1.10` may take the place of a text. */
function spellingsOf(text: string): Record<string, string> {
  const lines = text.matchAll(/^[ \t]*([^=\s][^=\n]*?)[ \t]*=[ \t]*(-?\d[\d.eE+-]{0,99})[ \t]*$/gm);
  return Object.fromEntries([...lines].map(([, key, value]) => [key, value]));
}

/** `recipe` is undefined for a command. The submission is only of use when there are no errors. */
export function readDraft(texts: ByField, recipe: string | undefined, settings: Setting[], isSweep: boolean) {
  const reader = readerOf(texts);
  const { errors, read, whole } = reader;
  const config = recipe ? newTree() : (read("config", readLines) ?? {});
  for (const setting of settings) {
    const value = read(fieldOf(setting), (text) => readSetting(text, setting), setting.required && !isSweep);
    if (value !== undefined) put(config, setting.path, value);
  }
  const last = whole("policy.last", 1);
  const keep = whole(`${BEST}.keep`, 1);
  const metric = read(`${BEST}.metric`, String, keep !== undefined || Boolean(texts.get(`${BEST}.mode`)));
  const mode = texts.get(`${BEST}.mode`) === "min" ? "min" : "max";
  const submission: Submission = {
    project: read("project", String, true) ?? "",
    name: read("name", String),
    tags: read("tags", splitList),
    recipe,
    command: recipe ? undefined : read("command", splitCommand, true),
    config,
    ...readOptions(reader),
    spellings: recipe ? undefined : spellingsOf(texts.get("config") ?? ""),
    policy: last || metric ? { last, best: metric ? [{ metric, mode, keep }] : undefined } : undefined,
  };
  if (!isSweep) return { submission, errors };
  const sweep: SweepRequest = {
    ...submission,
    parameters: read("parameters", readParameters, true) ?? {},
    metric: read("metric", String, true) ?? "",
    mode: read("mode", String, true) === "min" ? "min" : "max",
    method: (texts.get("method") || "grid") as SweepRequest["method"],
    trials: whole("trials", 1),
    parallel: whole("parallel", 1),
  };
  return { submission: sweep, errors };
}
