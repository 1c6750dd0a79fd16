import type { components } from "./schema";

type Schemas = components["schemas"];

export type Attempt = Schemas["Attempt"];
export type ChartSeries = Schemas["ChartSeries"];
export type Checkpoint = Schemas["Checkpoint"];
export type CreateToken = Schemas["CreateToken"];
export type CreateWebhook = Schemas["CreateWebhook"];
export type CustomChart = Schemas["CustomChart"];
export type Definition = Schemas["Definition"];
export type Environment = Schemas["Environment"];
export type Fields = Schemas["Fields"];
export type GroupQuery = Schemas["GroupQuery"];
export type Groups = Schemas["Groups"];
export type Identity = Schemas["Identity"];
export type Job = Schemas["Job"];
export type Layout = Schemas["Layout"];
export type Media = Schemas["Media"];
export type NewToken = Schemas["NewToken"];
export type NewWebhook = Schemas["NewWebhook"];
export type Policy = Schemas["EffectivePolicy"];
export type PolicyLayer = Schemas["Policy"];
export type PolicyResult = Schemas["PolicyResult"];
export type Problem = Schemas["Problem"];
export type Project = Schemas["Project"];
export type RowsQuery = Schemas["RowsQuery"];
export type Run = Schemas["Run"];
export type RunFile = Schemas["RunFile"];
export type SaveView = Schemas["SaveView"];
export type Status = Run["status"];
export type Summary = Schemas["Summary"];
export type Sweep = Schemas["Sweep"];
export type SweepSummary = Schemas["SweepSummary"];
export type TableQuery = Schemas["TableQuery"];
export type TableRow = Schemas["TableRow"];
export type Timeline = Schemas["Timeline"];
export type TimelineEntry = Schemas["TimelineEntry"];
export type Token = Schemas["Token"];
export type Trashed = Schemas["Trashed"];
export type Trial = Schemas["Trial"];
export type UsageRow = Schemas["UsageRow"];
export type View = Schemas["View"];
export type Webhook = Schemas["Webhook"];
export type Worker = Schemas["Worker"];

/** A number, or the spelling of one that is not finite. */
export type WireNumber = Summary["last"];
