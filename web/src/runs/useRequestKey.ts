import { useState } from "react";

// crypto.randomUUID is missing on plain http.
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** One key for as long as a dialog is open, so that trying again after a lost reply does the thing once. */
export function useRequestKey() {
  return { "idempotency-key": useState(newKey)[0] };
}
