/** A job's resources and links, between a form's texts and a request's fields. */

import type { components } from "@/api/schema";
import type { Job } from "@/api/types";
import { shellLine } from "@/shared/format/shell";
import type { ByField } from "@/shared/ui/FormField";
import { readNumber } from "./settings";

export type JobChanges = components["schemas"]["JobChanges"];

/** What a field means when it is emptied. */
const DEFAULTS: JobChanges = {
  gpus: 0,
  nodes: 1,
  queue: "default",
  priority: 0,
  environment: "auto",
  after: [],
  inputs: {},
  secrets: {},
  outputs: null,
  timeout: null,
  retries: 0,
  preemptible: false,
  stall: null,
  on_nan: "continue",
  rollback_set: {},
  rollbacks: 3,
};

export const OPTION_FIELDS = Object.keys(DEFAULTS);

const SECONDS = { d: 86_400, h: 3600, m: 60, s: 1 };

function readSeconds(text: string): number {
  const [, amount, unit] = /^(\d*\.?\d+) ?([smhd]?)$/.exec(text) ?? [];
  if (!amount) throw new Error("Give seconds, or a time such as 90m, 12h or 7d.");
  return Number(amount) * SECONDS[(unit || "s") as keyof typeof SECONDS];
}

function secondsText(seconds: number): string {
  const [unit, size] = Object.entries(SECONDS).find(([, size]) => seconds % size === 0) ?? ["s", 1];
  return `${seconds / size}${unit}`;
}

/** Splits as a shell would, with quotes and backslashes, but expands nothing. */
export function splitCommand(line: string): string[] {
  const word = /(?:[^\s'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+/gs;
  const joined = line.replaceAll("\\\n", "");
  if (joined.replace(word, "").trim()) throw new Error("A quote is not closed, or a backslash ends the line.");
  const unquote = (_: string, escaped?: string, single?: string, double = "") =>
    escaped ?? single ?? double.replace(/\\(["\\$`])/g, "$1");
  return (joined.match(word) ?? []).map((text) => text.replace(/\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*)"/gs, unquote));
}

export const splitList = (text: string) => text.split(",").flatMap((item) => item.trim() || []);

function readInputs(text: string): Record<string, string> {
  const pairs = splitCommand(text).map((pair) => {
    const [, path, ref] = /^([^=]+)=(.+)$/.exec(pair) ?? [];
    if (!path || !ref) throw new Error(`Write each as PATH=REF, such as model=RUN:best, unlike "${pair}".`);
    return [path, ref] as const;
  });
  if (new Set(pairs.map(([path]) => path)).size < pairs.length) throw new Error("A path is there twice. Remove one.");
  return Object.fromEntries(pairs);
}

export const SECRET_NAME = /^[A-Za-z_]\w*$/;

/** Null asks the server for the stored one. */
function readSecrets(text: string): Record<string, null> {
  const names = text.split(/[\s,]+/).filter(Boolean);
  if (!names.every((name) => SECRET_NAME.test(name))) throw new Error("Give only the names of stored secrets.");
  return Object.fromEntries(names.map((name) => [name, null]));
}

/** The names of those that stay with the job's owner, when someone else forks or reruns it. */
export const personalSecrets = (job: Job) => job.secrets.filter((name) => job.stored_secrets?.[name] !== "project");

type Settings = Record<string, unknown>;

const isNested = (value: unknown): value is Settings =>
  typeof value === "object" && value !== null && !Array.isArray(value);

function readValue(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text.trim() && Number.isFinite(Number(text)) ? Number(text) : text;
  }
}

/** As on the command line: `lr=1e-4 optimizer.name=sgd`. */
function readSettings(text: string): Settings {
  const settings: Settings = Object.create(null);
  for (const pair of splitCommand(text)) {
    const [, path, value] = /^([^=.]+(?:\.[^=.]+)*)=(.*)$/s.exec(pair) ?? [];
    if (!path || value === undefined) throw new Error(`Write each as KEY=VALUE, such as lr=1e-4, unlike "${pair}".`);
    const keys = path.split(".");
    let target = settings;
    for (const key of keys.slice(0, -1)) {
      target[key] ??= Object.create(null);
      const inner = target[key];
      if (!isNested(inner)) throw new Error(`"${pair}" sets a key inside ${key}, which has a value of its own.`);
      target = inner;
    }
    target[keys.at(-1) ?? path] = readValue(value);
  }
  return settings;
}

const pairsOf = (settings: Settings, prefix = ""): string[] =>
  Object.entries(settings).flatMap(([key, value]) =>
    isNested(value)
      ? pairsOf(value, `${prefix}${key}.`)
      : `${prefix}${key}=${typeof value === "string" && readValue(value) === value ? value : JSON.stringify(value)}`,
  );

export const settingsText = (settings: Settings) => shellLine(pairsOf(settings));

/** Reads a form's fields. An empty one gives undefined, and a bad one adds to `errors`. */
export function readerOf(texts: ByField) {
  const errors = new Map<string, string>();
  function read<T>(field: string, parse: (text: string) => T, required = false): T | undefined {
    const text = texts.get(field)?.trim();
    try {
      if (text) return parse(text);
      if (required) errors.set(field, "Fill this in.");
    } catch (error) {
      errors.set(field, (error as Error).message);
    }
  }
  const whole = (field: string, minimum?: number) =>
    read(field, (text) => readNumber(text, { type: "integer", minimum }));
  return { errors, read, whole };
}

export function readOptions({ read, whole }: ReturnType<typeof readerOf>) {
  return {
    gpus: read("gpus", (text) => readNumber(text, { minimum: 0 })),
    nodes: whole("nodes", 1),
    queue: read("queue", String),
    priority: whole("priority"),
    environment: read("environment", String),
    after: read("after", splitList),
    inputs: read("inputs", readInputs),
    secrets: read("secrets", readSecrets),
    outputs: read("outputs", splitCommand),
    timeout: read("timeout", (text) => (text === "none" ? null : readSeconds(text))),
    retries: whole("retries", 0),
    preemptible: read("preemptible", (text) => text === "yes"),
    stall: read("stall", (text) => (text === "none" ? null : readSeconds(text))),
    on_nan: read("on_nan", (text) => text as Job["on_nan"]),
    rollback_set: read("rollback_set", readSettings),
    rollbacks: whole("rollbacks", 0),
  };
}

export function textsOf(job: Job): ByField {
  return new Map([
    ["gpus", String(job.gpus)],
    ["nodes", String(job.nodes)],
    ["queue", job.queue],
    ["priority", String(job.priority)],
    ["environment", job.environment],
    ["timeout", job.timeout ? secondsText(job.timeout) : ""],
    ["retries", String(job.retries)],
    ["preemptible", job.preemptible ? "yes" : ""],
    ["stall", job.stall ? secondsText(job.stall) : ""],
    ["on_nan", job.on_nan === "continue" ? "" : job.on_nan],
    ["rollback_set", settingsText(job.rollback_set)],
    ["rollbacks", String(job.rollbacks)],
    ["after", job.after.join(", ")],
    ["inputs", shellLine(Object.entries(job.inputs).map(([path, ref]) => `${path}=${ref}`))],
    ["secrets", job.secrets.join(", ")],
    ["outputs", job.outputs ? shellLine(job.outputs) || "none" : ""],
  ]);
}

/** Only what was edited is sent, so that nobody else's change is undone, and an input stays the same checkpoint. */
export function readChanges(texts: ByField, job: Job) {
  const before = textsOf(job);
  const edited = new Map([...texts].filter(([field, text]) => text.trim() !== before.get(field)));
  const reader = readerOf(edited);
  const entries = Object.entries(readOptions(reader)).filter(([field]) => edited.has(field));
  const changes: JobChanges = Object.fromEntries(
    entries.map(([field, value]) => [field, value ?? DEFAULTS[field as keyof JobChanges]]),
  );
  const { inputs, secrets } = changes;
  if (inputs) {
    changes.unset = Object.keys(job.inputs).filter((path) => !Object.hasOwn(inputs, path));
    changes.inputs = Object.fromEntries(Object.entries(inputs).filter(([path, ref]) => job.inputs[path] !== ref));
  }
  if (secrets) {
    changes.unset = [...(changes.unset ?? []), ...job.secrets.filter((name) => !Object.hasOwn(secrets, name))];
    changes.secrets = Object.fromEntries(Object.entries(secrets).filter(([name]) => !job.secrets.includes(name)));
  }
  return { changes, errors: reader.errors };
}

/** Which of the form's fields the server's error is about. */
export const fieldAt = (fields: string[], faulty: string) =>
  fields.find((name) => faulty === name || [".", "["].some((sign) => faulty.startsWith(name + sign)));
