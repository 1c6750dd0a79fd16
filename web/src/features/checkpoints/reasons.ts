import type { Checkpoint, Policy } from "@/api/types";
import { formatBytes, formatCount, formatValue } from "@/shared/format/numbers";

/** A reason is a kind, or a kind and a subject that may itself hold colons. */
function split(reason: string): [kind: string, subject: string] {
  const [kind = "", ...rest] = reason.split(":");
  return [kind, rest.join(":")];
}

/** `kept` is all that the run keeps, oldest first, among which the checkpoint is ranked. */
export function whyKept(reason: string, checkpoint: Checkpoint, kept: Checkpoint[], policy: Policy | null): string {
  const [kind, subject] = split(reason);
  const competes = (other: Checkpoint) => other.stage === checkpoint.stage && other.export === checkpoint.export;
  const peers = kept.filter((other) => other.kept_by.includes(reason) && competes(other));
  switch (kind) {
    case "last":
      return peers.at(-1) === checkpoint ? "Most recent" : `Among the ${peers.length} most recent`;
    case "best":
      return `${placeAmong(peers, checkpoint, subject, policy)} ${subject}`;
    case "every":
      return policy?.every ? `First in its ${formatCount(policy.every)} steps` : "First in its window of steps";
    case "unscored":
      return "Waiting for its metric";
    case "interim":
      return "Kept until the next checkpoint";
    case "healthy":
      return "Newest without NaN";
    case "diverged":
      return "Would be kept without its NaN";
    case "damaged":
      return "Damaged, and kept for repair";
    case "unsettled":
      return `Kept until its ${subject} is final`;
    case "unverified":
      return `May be the best ${subject}`;
    case "fits":
      return "Within the size limit";
    case "pinned":
      return "Pinned";
    case "alias":
      return `Named @${subject}`;
    case "fork":
      return `Needed by the fork ${subject}`;
    case "input":
      return `An input of the job ${subject}`;
    case "resume":
      return "Needed to resume";
    case "no_policy":
      return "No policy, so all are kept";
    case "unmatched":
      return `Kept until ${subject} can rank it`;
    default:
      return reason;
  }
}

const ORDINALS = new Intl.PluralRules("en", { type: "ordinal" });
const SUFFIXES: Partial<Record<Intl.LDMLPluralRule, string>> = { one: "st", two: "nd", few: "rd" };

function placeAmong(peers: Checkpoint[], checkpoint: Checkpoint, metric: string, policy: Policy | null): string {
  const modes = new Set(policy?.best.filter((rule) => rule.metric === metric).map((rule) => rule.mode));
  const score = (of: Checkpoint) => (modes.has("max") ? -1 : 1) * Number(of.metrics[metric]);
  if (modes.size !== 1 || peers.some((peer) => Number.isNaN(score(peer)))) return "Among the best by";
  // The sort is stable, so the earlier wins a tie, as it does on the server.
  const place = peers.toSorted((a, b) => score(a) - score(b)).indexOf(checkpoint) + 1;
  return place === 1 ? "Best" : `${place}${SUFFIXES[ORDINALS.select(place)] ?? "th"} best`;
}

export function whyPruned(reason: string): string {
  const [kind, subject] = split(reason);
  switch (kind) {
    case "no_rule":
      return "No rule keeps it";
    case "replaced":
      return "An interim one, which the next replaced";
    case "superseded":
      return "The run resumed from before it";
    case "max_bytes":
      return "Over the size limit";
    case "abandoned":
      return "Its upload never finished";
    case "dropped":
      return `Given up by the client: ${subject}`;
    default:
      return reason;
  }
}

export function describePolicy(policy: Policy | null): string {
  if (!policy) return "There is no policy, so every checkpoint is kept.";
  if (policy.last === null) return `The policy keeps all that fits in ${formatBytes(policy.max_bytes ?? 0)}.`;
  const some = (count: number) => (count === 1 ? "" : `${formatCount(count)} `);
  const rules = [
    `the ${some(policy.last)}most recent`,
    ...policy.best.map(
      (rule) => `the ${some(rule.keep)}${rule.mode === "max" ? "highest" : "lowest"} by ${rule.metric}`,
    ),
  ];
  if (policy.every) rules.push(`one every ${formatCount(policy.every)} steps`);
  if (policy.unscored) rules.push(`the ${some(policy.unscored)}newest without the metric`);
  const limit = policy.max_bytes ? `, within ${formatBytes(policy.max_bytes)}` : "";
  return `The policy keeps ${new Intl.ListFormat("en").format(rules)}${limit}.`;
}

/** The scores that the policy ranks by, or without such a rule the first one. */
export function describeMetrics(checkpoint: Checkpoint, policy: Policy | null): string {
  const scores = Object.entries(checkpoint.metrics);
  const ranked = scores.filter(([name]) => policy?.best.some((rule) => rule.metric === name));
  return (ranked.length ? ranked : scores.slice(0, 1))
    .map(([name, value]) => `${name}\u00a0${formatValue(value)}`)
    .join(" · ");
}

/** The number one of the policy's first best rule, which is what the selector `best` names. */
export function bestOf(kept: Checkpoint[], policy: Policy | null): Checkpoint | undefined {
  const rule = policy?.best[0];
  if (!rule) return undefined;
  const score = (of: Checkpoint) => (rule.mode === "max" ? -1 : 1) * Number(of.metrics[rule.metric]);
  const flawed = (of: Checkpoint) => Number(of.diverged || of.kept_by.includes("damaged"));
  const ranked = kept.filter((checkpoint) => Number.isFinite(score(checkpoint)));
  // Where steps are counted in two ways, they meet only by chance.
  if (kept.some((other) => other.kept_by.includes(`unmatched:${rule.metric}`))) return undefined;
  return ranked.sort((a, b) => flawed(a) - flawed(b) || score(a) - score(b))[0];
}
