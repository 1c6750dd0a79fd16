import type { ReactNode } from "react";
import { Link } from "wouter";
import { modelsPath, projectPath } from "@/shared/addresses";
import { useTitle } from "@/shared/ui/useTitle";

export function Header({ project, title, children }: { project: string; title: string; children?: ReactNode }) {
  useTitle(`${title} of ${project}`);
  return (
    <header className="page-header">
      <Link href={projectPath(project)} className="crumb">
        {project}
      </Link>
      <Link href={modelsPath(project)} className="crumb">
        Models
      </Link>
      <h1>{title}</h1>
      {children}
    </header>
  );
}
