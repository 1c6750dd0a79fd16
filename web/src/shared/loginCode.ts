const KEY = "epochal login code";

/** The code of `epochal login` comes in the address's fragment, which a sign-in at a provider would lose. */
export function keepLoginCode() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (!code) return;
  try {
    sessionStorage.setItem(KEY, code);
  } catch {
    // The person types it instead.
  }
}

export function keptLoginCode(): string {
  keepLoginCode();
  try {
    return sessionStorage.getItem(KEY) ?? "";
  } catch {
    return "";
  }
}

export function forgetLoginCode() {
  history.replaceState(null, "", location.pathname);
  if (keptLoginCode()) sessionStorage.removeItem(KEY);
}
