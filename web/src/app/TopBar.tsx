import { Link, useRoute } from "wouter";
import type { Identity } from "../api/types";
import { useSignOut } from "../auth/session";
import { Logo } from "../ui/Logo";
import { ROOT_URL } from "./addresses";

export function TopBar({ identity }: { identity: Identity }) {
  const signOut = useSignOut();
  const [inQueue] = useRoute("/queue");
  const [inTokens] = useRoute("/tokens");
  return (
    <header className="top-bar">
      <Link href="/" title={`Epochal ${identity.release}`}>
        <Logo />
      </Link>
      <nav>
        <Link href="/" aria-current={!inQueue && !inTokens}>
          Projects
        </Link>
        <Link href="/queue" aria-current={inQueue}>
          Queue
        </Link>
        <Link href="/tokens" aria-current={inTokens}>
          Tokens
        </Link>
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
