/** A config's leaves as text, under dotted keys. A Map, because a key may be `__proto__`. */
export function flattenConfig(config: object, prefix = "", flat = new Map<string, string>()): Map<string, string> {
  for (const [key, value] of Object.entries(config)) {
    const nested = typeof value === "object" && value !== null && !Array.isArray(value);
    const name = prefix + (key.includes(".") ? JSON.stringify(key) : key);
    if (nested && Object.keys(value).length) flattenConfig(value, `${name}.`, flat);
    else flat.set(name, typeof value === "string" && value ? value : JSON.stringify(value));
  }
  return flat;
}

/** The keys on which the configs do not all agree. An empty one, as of a job that has not started, has no say. */
export function differingKeys(all: Map<string, string>[]): string[] {
  const configs = all.filter((config) => config.size > 0);
  const keys = new Set<string>();
  for (const config of configs) for (const key of config.keys()) keys.add(key);
  return [...keys].filter((key) => configs.some((config) => config.get(key) !== configs[0]?.get(key))).sort();
}
