import { useMutation } from "@tanstack/react-query";
import { useEffect, useState } from "react";
import { Link } from "wouter";
import { api, body, hasStatus } from "@/api/client";
import { ROOT_URL } from "@/api/root";
import type { Login } from "@/api/types";
import { forgetLoginCode, keptLoginCode } from "@/shared/loginCode";
import { useRights } from "@/shared/rights";
import { Facts } from "@/shared/ui/Facts";
import { Notice } from "@/shared/ui/states";
import { Time } from "@/shared/ui/Time";
import { useTitle } from "@/shared/ui/useTitle";
import "./login.css";

type Step = { action: "query" | "approve" | "deny"; code: string };

const ALLOWS: Record<string, string> = {
  read: "read runs",
  log: "log runs",
  submit: "submit jobs",
  work: "be a worker",
};

/** Approves or denies what `epochal login` has asked for. Nothing is polled, since attempts at a code are counted. */
export function LoginPage() {
  const [login, setLogin] = useState<Login>();
  const [typed, setTyped] = useState("");
  const step = useMutation({
    mutationFn: ({ action, code }: Step) =>
      body(api.POST(`/api/v1/auth/logins/${action}`, { body: { user_code: code } })),
    onSuccess: setLogin,
    onError: (error) => hasStatus(error, 404) && forgetLoginCode(),
    gcTime: 0,
  });
  const { mutate } = step;
  useEffect(() => {
    function look() {
      const code = keptLoginCode();
      if (!code) return;
      setLogin(undefined);
      setTyped(code);
      mutate({ action: "query", code });
    }
    look();
    addEventListener("hashchange", look);
    return () => removeEventListener("hashchange", look);
  }, [mutate]);
  const isDecided = login !== undefined && login.state !== "pending";
  useEffect(() => {
    if (isDecided) forgetLoginCode();
  }, [isDecided]);
  useTitle("Log a host in");
  const error = step.error && <Notice kind="error">{step.error.message}</Notice>;

  if (!login)
    return (
      <form
        className="panel login"
        onSubmit={(event) => {
          event.preventDefault();
          mutate({ action: "query", code: typed });
        }}
      >
        <h1>Log a host in</h1>
        <p>
          Run <code>epochal login {ROOT_URL}</code> there, and enter the code that it prints.
        </p>
        <input
          aria-label="Code"
          className="login-code"
          placeholder="XXXX-XXXX"
          required
          maxLength={20}
          autoComplete="off"
          autoCapitalize="characters"
          spellCheck={false}
          value={typed}
          onChange={(event) => setTyped(event.target.value)}
        />
        {error}
        <button type="submit" className="button primary" disabled={step.isPending}>
          Continue
        </button>
      </form>
    );
  if (isDecided) return <Outcome login={login} />;
  const decide = (action: Step["action"]) => () => mutate({ action, code: login.user_code });
  return (
    <section className="panel login">
      <h1>Log {login.host} in?</h1>
      <p className="login-code">{login.user_code}</p>
      <Request login={login} />
      <Notice kind="warning">
        Approve only if you ran <code>epochal login</code> yourself, and it shows this code. The host will act in your
        name.
      </Notice>
      {error}
      <div className="actions">
        <button type="button" className="button" disabled={step.isPending} onClick={decide("deny")}>
          Deny
        </button>
        <button type="button" className="button primary" disabled={step.isPending} onClick={decide("approve")}>
          Approve
        </button>
      </div>
    </section>
  );
}

function Request({ login }: { login: Login }) {
  const { user, serverAdmin } = useRights();
  const all = serverAdmin && !login.projects ? "do everything, as the server's admin" : "do whatever you may";
  const may = login.scopes.includes("admin") ? all : login.scopes.map((scope) => ALLOWS[scope] ?? scope).join(", ");
  return (
    <Facts
      facts={[
        ["Calls itself", login.host],
        ["From the address", login.address],
        ["Asked", <Time key="asked" value={login.asked} />],
        ["As", user],
        ["To", may || "do nothing that this browser may"],
        ["In", login.projects ? login.projects.join(", ") || "none of this browser's projects" : "all your projects"],
        ["Until", login.token_expires ? <Time key="end" value={login.token_expires} /> : "you revoke its token"],
      ]}
    />
  );
}

function Outcome({ login }: { login: Login }) {
  return (
    <section className="panel login" role="status">
      <h1>{login.state === "approved" ? `${login.host} is logged in` : "The login was denied"}</h1>
      {login.state === "approved" ? (
        <p>
          You can close this page. To log it out, revoke its token under <Link href="/tokens">Tokens</Link>.
        </p>
      ) : (
        <p>{login.host} got no token, and its code works no more.</p>
      )}
    </section>
  );
}
