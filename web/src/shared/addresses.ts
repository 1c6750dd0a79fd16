import { ROOT_PATH } from "@/api/root";

export const projectPath = (name: string) => `/projects/${encodeURIComponent(name)}`;
export const comparePath = (name: string) => `${projectPath(name)}/compare`;
export const membersPath = (name: string) => `${projectPath(name)}/members`;
export const sweepsPath = (name: string) => `${projectPath(name)}/sweeps`;
export const modelsPath = (name: string, shown?: { alias: string } | { item: string } | { version: string }) =>
  `${projectPath(name)}/models${shown ? `?${new URLSearchParams(shown)}` : ""}`;
export const sweepPath = (id: string) => `/sweeps/${encodeURIComponent(id)}`;
export const runPath = (id: string) => `/runs/${encodeURIComponent(id)}`;

/** The router decodes parameters only in part, which makes a name that holds `%` or `#` ambiguous. */
export function subjectOfPage(): string {
  const segment = location.pathname.slice(ROOT_PATH.length).split("/")[2] ?? "";
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}
