import { Link, useLocation } from "wouter";
import { ROOT_URL } from "@/api/root";
import type { Identity } from "@/api/types";
import { useRights } from "@/shared/rights";
import { Logo } from "@/shared/ui/Logo";
import { Menu, MenuItem } from "@/shared/ui/Menu";
import { useSignOut } from "./session";

const SECTIONS = { "/queue": "Queue", "/usage": "Usage", "/trash": "Trash" };

export function TopBar({ identity }: { identity: Identity }) {
  const signOut = useSignOut();
  const [path] = useLocation();
  const { admin, serverAdmin, submit } = useRights();
  const pages = {
    "/alerts": "Alerts",
    ...(submit && { "/secrets": "Secrets" }),
    "/tokens": "Tokens",
    ...(serverAdmin && { "/people": "People" }),
    ...(admin && { "/audit": "Audit log" }),
  };
  return (
    <header className="top-bar">
      <Link href="/" title={`Epochal ${identity.release}`}>
        <Logo />
      </Link>
      <nav>
        <Link href="/" aria-current={/^\/($|projects|runs|sweeps)/.test(path)}>
          Projects
        </Link>
        {Object.entries(SECTIONS).map(([href, label]) => (
          <Link key={href} href={href} aria-current={path === href}>
            {label}
          </Link>
        ))}
      </nav>
      {signOut.error && <span role="alert">{signOut.error.message}</span>}
      <Menu label={<span>{identity.user}</span>} name={`Menu of ${identity.user}`} className="button account">
        {(close) => (
          <>
            {Object.entries(pages).map(([href, label]) => (
              <Link key={href} href={href} className="menu-item" aria-current={path === href} onClick={close}>
                {label}
              </Link>
            ))}
            <a href={`${ROOT_URL}/docs`} className="menu-item">
              API
            </a>
            <hr />
            <MenuItem onClick={() => signOut.mutate()}>Sign out</MenuItem>
          </>
        )}
      </Menu>
    </header>
  );
}
