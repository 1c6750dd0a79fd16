import type { Role } from "@/api/types";

export const ROLES: [Role, string][] = [
  ["viewer", "Viewer: reads runs and checkpoints"],
  ["member", "Member: also logs runs and submits jobs"],
  ["admin", "Admin: also manages members and anyone's runs"],
];
