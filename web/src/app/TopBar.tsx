import { Link, useLocation } from "wouter";
import { ROOT_URL } from "@/api/root";
import type { Identity } from "@/api/types";
import { Logo } from "@/shared/ui/Logo";
import { useSignOut } from "./session";

const SECTIONS = {
  "/queue": "Queue",
  "/usage": "Usage",
  "/trash": "Trash",
  "/alerts": "Alerts",
  "/tokens": "Tokens",
  "/audit": "Audit log",
};

export function TopBar({ identity }: { identity: Identity }) {
  const signOut = useSignOut();
  const [path] = useLocation();
  return (
    <header className="top-bar">
      <Link href="/" title={`Epochal ${identity.release}`}>
        <Logo />
      </Link>
      <nav>
        <Link href="/" aria-current={!Object.hasOwn(SECTIONS, path)}>
          Projects
        </Link>
        {Object.entries(SECTIONS).map(([href, label]) => (
          <Link key={href} href={href} aria-current={path === href}>
            {label}
          </Link>
        ))}
        <a href={`${ROOT_URL}/docs`}>API</a>
      </nav>
      {signOut.error && <span role="alert">{signOut.error.message}</span>}
      <span className="muted">{identity.user}</span>
      <button type="button" className="button" onClick={() => signOut.mutate()}>
        Sign out
      </button>
    </header>
  );
}
