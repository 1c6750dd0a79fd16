import { useMutation, useQuery } from "@tanstack/react-query";
import { type ReactNode, useEffect, useState } from "react";
import { api, body, hasStatus } from "@/api/client";
import { IDENTITY_KEY, untilAnswered } from "@/api/polling";
import { ROOT_PATH, ROOT_URL } from "@/api/root";
import { Logo } from "@/shared/ui/Logo";
import { Loading, Notice, Waiting } from "@/shared/ui/states";
import { useTitle } from "@/shared/ui/useTitle";
import type { SignInMutation } from "./session";

function useMethods() {
  return useQuery({
    queryKey: [...IDENTITY_KEY, "methods"],
    queryFn: () => body(api.GET("/api/v1/auth/methods")),
    refetchInterval: untilAnswered,
  });
}

function Card({ title, children }: { title: string; children: ReactNode }) {
  useTitle(title);
  return (
    <main className="sign-in">
      <div className="panel">
        <h1>
          <Logo />
        </h1>
        {children}
      </div>
    </main>
  );
}

function SignOn({ provider, back = "/", invitation }: { provider: string; back?: string; invitation?: string }) {
  const begin = useMutation({
    mutationFn: () => {
      const ask = (return_to: string) => body(api.POST("/api/v1/auth/sso", { body: { return_to, invitation } }));
      // An address that is too long to come back to must not keep anyone out.
      return ask(back).catch((error: unknown) =>
        hasStatus(error, 422) || hasStatus(error, 413) ? ask("/") : Promise.reject(error),
      );
    },
    onSuccess: ({ url }) => location.assign(url),
  });
  return (
    <>
      {begin.error && <Notice kind="error">{begin.error.message}</Notice>}
      <button type="button" className="button primary" disabled={begin.isPending} onClick={() => begin.mutate()}>
        Continue with {provider}
      </button>
    </>
  );
}

export function SignInPage({ signIn }: { signIn: SignInMutation }) {
  const [token, setToken] = useState("");
  const methods = useMethods();
  if (!methods.isFetched) return <Loading />;
  const provider = methods.data?.provider;
  return (
    <Card title="Sign in">
      {provider && <SignOn provider={provider} back={location.pathname.slice(ROOT_PATH.length) + location.search} />}
      <form
        onSubmit={(event) => {
          event.preventDefault();
          const invitation = token.match(/#invitation=[\w-]+/);
          if (invitation) location.assign(`${ROOT_URL}/join${invitation[0]}`);
          else signIn.mutate(token.replace(/^.*#token=/, ""));
        }}
      >
        <label htmlFor="token">{provider ? "Or with a token" : "Token"}</label>
        <input
          id="token"
          type="password"
          autoComplete="off"
          required
          value={token}
          onChange={(event) => setToken(event.target.value)}
        />
        {signIn.error && <Notice kind="error">{signIn.error.message}</Notice>}
        <button type="submit" className={provider ? "button" : "button primary"} disabled={signIn.isPending}>
          Sign in
        </button>
      </form>
      {!provider && (
        <p className="muted">
          Paste a token, or open the link that <code>epochal login</code> prints where you are logged in. With neither,
          ask an admin for an invitation.
        </p>
      )}
    </Card>
  );
}

/** The provider sends the browser here. The page then calls the server, since a Strict cookie needs a call from it. */
export function ReturnPage({ signedInAs }: { signedInAs?: string }) {
  const provider = useMethods().data?.provider;
  const { mutate, error } = useMutation({
    mutationFn: (answer: URLSearchParams) => {
      const [code, iss, error] = ["code", "iss", "error"].map((name) => answer.get(name));
      return body(
        api.POST("/api/v1/auth/sso/finish", { body: { state: answer.get("state") ?? "", code, iss, error } }),
      );
    },
    onSuccess: ({ url }) => location.replace(url),
  });
  const [answer] = useState(() => new URLSearchParams(location.search));
  useEffect(() => {
    if (!answer.has("state")) location.replace(`${ROOT_URL}/`);
    else if (location.search) {
      history.replaceState(null, "", location.pathname);
      mutate(answer);
    }
  }, [answer, mutate]);
  if (!error) return <Loading />;
  return (
    <Card title="Sign in">
      <Notice kind="error">{withCode(error.message)}</Notice>
      {provider && <SignOn provider={provider} />}
      <WayOut signedInAs={signedInAs} />
    </Card>
  );
}

function WayOut({ signedInAs }: { signedInAs?: string }) {
  return <a href={`${ROOT_URL}/`}>{signedInAs ? `Go on as ${signedInAs}` : "Sign in another way"}</a>;
}

const withCode = (text: string) => text.split("`").map((part, at) => (at % 2 ? <code key={part}>{part}</code> : part));

const invitationCode = () => new URLSearchParams(location.hash.slice(1)).get("invitation") ?? "none";

/** Opening an invitation only shows it, so a chat's preview does not use it up. */
export function JoinPage({ signedInAs }: { signedInAs?: string }) {
  const [code, setCode] = useState(invitationCode);
  useEffect(() => {
    const read = () => setCode(invitationCode());
    addEventListener("hashchange", read);
    return () => removeEventListener("hashchange", read);
  }, []);
  const methods = useMethods();
  const invitation = useQuery({
    queryKey: [...IDENTITY_KEY, "invitation", code],
    queryFn: () => body(api.POST("/api/v1/auth/invitation", { body: { code } })),
  });
  const accept = useMutation({
    mutationFn: () => body(api.POST("/api/v1/auth/invitation/accept", { body: { code } })),
    onSuccess: ({ url }) => location.replace(url),
  });
  const error = accept.error ?? invitation.error;
  if (!methods.data) return <Waiting query={methods} />;
  if (!invitation.data && !error) return <Loading />;
  const { provider } = methods.data;
  return (
    <Card title="Invitation">
      {error && <Notice kind="error">{withCode(error.message)}</Notice>}
      {invitation.data ? (
        <>
          <p>
            {invitation.data.creator} has invited you to join as <strong>{invitation.data.name}</strong>.
          </p>
          {signedInAs && signedInAs !== invitation.data.name && (
            <Notice kind="warning">This browser is signed in as {signedInAs}. Accepting signs them out.</Notice>
          )}
          {provider ? (
            <SignOn provider={provider} invitation={code} />
          ) : (
            <button
              type="button"
              className="button primary"
              disabled={accept.isPending || accept.isSuccess}
              onClick={() => accept.mutate()}
            >
              Accept and sign in
            </button>
          )}
          <p className="muted">The link works once.</p>
          {signedInAs && <WayOut signedInAs={signedInAs} />}
        </>
      ) : (
        <WayOut signedInAs={signedInAs} />
      )}
    </Card>
  );
}
