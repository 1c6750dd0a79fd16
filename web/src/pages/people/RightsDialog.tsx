import { useState } from "react";
import type { Role, User } from "@/api/types";
import { Dialog } from "@/shared/ui/Dialog";
import { type Form, FormField } from "@/shared/ui/FormField";
import { useEditUser } from "./queries";
import { ROLES } from "./roles";

export function RightsDialog({ user, onClose }: { user: User; onClose: () => void }) {
  const edit = useEditUser(user.name);
  const [isAdmin, setIsAdmin] = useState(user.is_admin);
  const [runsWorkers, setRunsWorkers] = useState(user.runs_workers);
  const [role, setRole] = useState<string>(user.everywhere ?? "");
  const form: Form = { texts: new Map([["role", role]]), errors: new Map(), set: (_, text) => setRole(text) };
  const rights = { is_admin: isAdmin, everywhere: (role || null) as Role | null, runs_workers: runsWorkers };
  return (
    <Dialog
      title={`The rights of ${user.name}`}
      action="Save"
      request={edit}
      onSubmit={() => edit.mutate(rights, { onSuccess: onClose })}
      onClose={onClose}
    >
      <label className="check">
        <input type="checkbox" checked={isAdmin} onChange={({ target }) => setIsAdmin(target.checked)} />
        Server admin <span className="muted">Every project, user and worker</span>
      </label>
      {!isAdmin && (
        <>
          <FormField
            form={form}
            field="role"
            label="Role in every project"
            options={[["", "None: only the projects that they are a member of"], ...ROLES]}
            help="A role in one project is set on that project's Members page."
          />
          <label className="check">
            <input type="checkbox" checked={runsWorkers} onChange={({ target }) => setRunsWorkers(target.checked)} />
            Runs workers <span className="muted">They receive others' secrets</span>
          </label>
        </>
      )}
    </Dialog>
  );
}
