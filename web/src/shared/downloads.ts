import { ROOT_URL } from "@/api/root";
import type { Checkpoint } from "@/api/types";

type Named = Pick<Checkpoint, "run" | "id">;

const urlOf = (checkpoint: Named) => `${ROOT_URL}/api/v1/runs/${checkpoint.run}/checkpoints/${checkpoint.id}`;

export const archiveUrl = (checkpoint: Named) => `${urlOf(checkpoint)}/archive`;

export const fileUrl = (checkpoint: Checkpoint, path: string) => `${urlOf(checkpoint)}/files/${encodePath(path)}`;

export const encodePath = (path: string) => path.split("/").map(encodeURIComponent).join("/");

export const versionUrl = (project: string, name: string, version: number) =>
  `${ROOT_URL}/api/v1/projects/${encodeURIComponent(project)}/artifacts/${name}/versions/v${version}`;
