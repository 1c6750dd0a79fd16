import { isBigInteger, isTree, toJson } from "@/api/json";
import { parseJson, parseLiteral, parseNumber } from "@/shared/format/typed";

/** A change to one config value, as it is typed. Keys are written as `flattenConfig` writes them. */
export interface Override {
  id: number;
  key: string;
  value: string;
}

type Tree = Record<string, unknown>;

function pathOf(key: string): string[] {
  const names = key.match(/"(?:[^"\\]|\\.)*"(?=\.|$)|[^.]+/g) ?? [];
  return names.map((name) => (name.startsWith('"') && name.includes(".") ? String(parseJson(name) ?? name) : name));
}

/** What the config holds under a key, or undefined. */
export const valueAt = (config: Tree, key: string) =>
  pathOf(key).reduce<unknown>((at, name) => (isTree(at) && Object.hasOwn(at, name) ? at[name] : undefined), config);

/** A value that was text stays text, and one that was a number must be one. Otherwise it is JSON if it can be. */
function read({ key, value }: Override, old: unknown): unknown {
  const text = value.trim();
  const json = parseLiteral(text);
  if (typeof old === "string") return typeof json === "string" || text === "null" ? json : value;
  if (isBigInteger(json)) return json;
  const number = parseNumber(text);
  if (number !== undefined && (/^[-+]?\d+$/.test(text) ? !Number.isSafeInteger(number) : !Number.isFinite(number))) {
    throw new RangeError(`${key}: ${text} is too large for a browser. Use the \`epochal\` command.`);
  }
  if (number !== undefined || json !== undefined) return number ?? json;
  if (!text) throw new RangeError(`Give ${key} a value, or remove it.`);
  if (old === undefined || old === null) return value;
  throw new RangeError(`${key} is ${toJson(old)}, and “${text}” is no such value. Put text in double quotes.`);
}

/** The overrides as nested config. Throws a RangeError that is fit to show. */
export function configOf(overrides: Override[], base: Tree): Tree {
  // Without prototypes, because a key may be `__proto__`.
  const config: Tree = Object.create(null);
  for (const override of overrides.filter(({ key, value }) => key || value)) {
    const path = pathOf(override.key);
    const last = path.pop();
    if (last === undefined) throw new RangeError(`Give the value “${override.value}” a key, or remove it.`);
    let at: unknown = config;
    for (const name of path) if (isTree(at)) at = at[name] ??= Object.create(null);
    if (!isTree(at) || Object.hasOwn(at, last)) throw new RangeError(`${override.key} is set twice. Remove one.`);
    at[last] = read(override, valueAt(base, override.key));
  }
  return config;
}
