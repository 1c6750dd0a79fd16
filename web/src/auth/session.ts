import { useMutation, useQuery } from "@tanstack/react-query";
import { useEffect, useState } from "react";
import { api, body, hasStatus } from "../api/client";
import { forgetSession, IDENTITY_KEY, IDLE, LIVE, queryClient } from "../api/polling";

/** Who is signed in, or null for nobody. */
export function useIdentity(enabled: boolean) {
  return useQuery({
    queryKey: IDENTITY_KEY,
    enabled,
    staleTime: LIVE,
    queryFn: () =>
      body(api.GET("/api/v1/auth/me")).catch((error: unknown) => {
        if (hasStatus(error, 401)) return null;
        throw error;
      }),
    refetchInterval: ({ state }) => (state.error ? LIVE : state.data ? IDLE : false),
  });
}

export function useSignIn() {
  return useMutation({
    mutationFn: (token: string) => body(api.POST("/api/v1/auth/session", { body: { token } })),
    onSuccess: (identity) => queryClient.setQueryData(IDENTITY_KEY, identity),
    gcTime: 0,
  });
}

export type SignInMutation = ReturnType<typeof useSignIn>;

export function useSignOut() {
  return useMutation({ mutationFn: () => body(api.DELETE("/api/v1/auth/session")), onSuccess: forgetSession });
}

const linkCode = () => new URLSearchParams(location.hash.slice(1)).get("token");

/** Signs in with a code in the address, and takes it out of the history. True while that is under way. */
export function useSignInLink(signIn: SignInMutation["mutate"]): boolean {
  const [busy, setBusy] = useState(() => Boolean(linkCode()));
  useEffect(() => {
    function redeem() {
      const code = linkCode();
      if (!code) return;
      history.replaceState(null, "", location.pathname + location.search);
      setBusy(true);
      signIn(code, { onSettled: () => setBusy(false) });
    }
    redeem();
    addEventListener("hashchange", redeem);
    return () => removeEventListener("hashchange", redeem);
  }, [signIn]);
  return busy;
}
