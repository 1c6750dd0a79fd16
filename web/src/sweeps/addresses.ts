import { projectPath } from "../app/addresses";

export const sweepPath = (id: string) => `/sweeps/${encodeURIComponent(id)}`;
export const sweepsPath = (project: string) => `${projectPath(project)}/sweeps`;
