import { useQuery } from "@tanstack/react-query";
import { api, body } from "../api/client";
import { LIVE } from "../api/polling";
import type { Project } from "../api/types";

export function useProjects() {
  return useQuery({
    queryKey: ["projects"],
    queryFn: () => body(api.GET("/api/v1/projects")),
    refetchInterval: 2 * LIVE,
  });
}

export const countRuns = (project: Project) => Object.values(project.runs).reduce((sum, count) => sum + count, 0);
