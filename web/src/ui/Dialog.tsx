import { type ReactNode, useEffect, useId, useRef } from "react";
import { Notice } from "./states";

interface Props {
  title: string;
  /** The label of the button that submits. */
  action: string;
  danger?: boolean;
  disabled?: boolean;
  /** The request that submitting makes, for its progress and its error. */
  request?: { isPending: boolean; error: Error | null };
  onSubmit: () => void;
  onClose: () => void;
  children: ReactNode;
}

/** A modal form, open for as long as it is rendered. The browser traps the focus, and gives it back. */
export function Dialog({ title, action, danger, disabled, request, onSubmit, onClose, children }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const heading = useId();
  useEffect(() => {
    const opener = document.activeElement;
    if (!dialog.current?.open) dialog.current?.showModal();
    return () => (opener instanceof HTMLElement ? opener.focus() : undefined);
  }, []);
  return (
    <dialog ref={dialog} className="dialog" aria-labelledby={heading} onClose={onClose}>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          onSubmit();
        }}
      >
        <h2 id={heading}>{title}</h2>
        {children}
        {request?.error && <Notice kind="error">{request.error.message}</Notice>}
        <footer className="actions">
          <button type="button" className="button" onClick={onClose}>
            Close
          </button>
          <button
            type="submit"
            className={`button ${danger ? "danger" : "primary"}`}
            disabled={disabled || request?.isPending}
          >
            {action}
          </button>
        </footer>
      </form>
    </dialog>
  );
}
