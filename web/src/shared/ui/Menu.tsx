import { type ReactNode, useId, useLayoutEffect, useRef, useState } from "react";

const MARGIN = 8;

interface Props {
  label: ReactNode;
  /** For a button whose label is only a sign. */
  name?: string;
  className?: string;
  children: (close: () => void) => ReactNode;
}

/** A button that opens a small panel under itself. Escape or a click elsewhere closes it. */
export function Menu({ label, name, className = "button", children }: Props) {
  const id = useId();
  const button = useRef<HTMLButtonElement>(null);
  const panel = useRef<HTMLDivElement>(null);
  const [open, setOpen] = useState(false);
  useLayoutEffect(() => {
    const [opener, element] = [button.current, panel.current];
    if (!open || !opener || !element) return;
    const place = () => {
      const { left, bottom } = opener.getBoundingClientRect();
      const { offsetWidth, offsetHeight, style } = element;
      style.left = `${Math.max(MARGIN, Math.min(left, innerWidth - offsetWidth - MARGIN))}px`;
      style.top = `${Math.max(MARGIN, Math.min(bottom + 4, innerHeight - offsetHeight - MARGIN))}px`;
    };
    place();
    // What is unfolded in it makes it grow.
    const observer = new ResizeObserver(() => requestAnimationFrame(place));
    observer.observe(element);
    return () => observer.disconnect();
  }, [open]);
  return (
    <>
      <button ref={button} type="button" className={className} aria-label={name} title={name} popoverTarget={id}>
        {label}
      </button>
      <div ref={panel} id={id} popover="auto" className="menu" onToggle={(event) => setOpen(event.newState === "open")}>
        {open && children(() => panel.current?.hidePopover())}
      </div>
    </>
  );
}

/** A choice that closes its menu and then acts. */
export function MenuItem({ onClick, children }: { onClick: () => void; children: ReactNode }) {
  return (
    <button
      type="button"
      className="menu-item"
      onClick={(event) => {
        event.currentTarget.closest<HTMLElement>("[popover]")?.hidePopover();
        onClick();
      }}
    >
      {children}
    </button>
  );
}
