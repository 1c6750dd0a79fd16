import { useMutation } from "@tanstack/react-query";
import { type KeyboardEvent, useId, useLayoutEffect, useMemo, useRef, useState } from "react";
import type { Fields } from "@/api/types";
import { useParam } from "@/shared/params";
import { fetchTable } from "@/shared/projects/queries";
import { FilterFault } from "@/shared/ui/FilterFault";
import { complete } from "./completion";

interface Props {
  project: string;
  /** What is wrong with the filter in the address, which can only have come from a link. */
  error: Error | null;
  fields: Fields | undefined;
}

/** Edits the address's `filter`. One that the server cannot read does not replace the one in force. */
export function FilterBox({ project, error, fields }: Props) {
  const [value, setValue] = useParam("filter");
  const id = useId();
  const input = useRef<HTMLInputElement>(null);
  const [draft, setDraft] = useState({ of: value, text: value, caret: value.length, moved: false });
  const [open, setOpen] = useState(false);
  const [active, setActive] = useState(-1);
  const applying = useMutation({
    mutationFn: (filter: string) => fetchTable(project, { filter, limit: 0 }).then(() => setValue(filter.trim())),
  });
  if (draft.of !== value) setDraft({ of: value, text: value, caret: value.length, moved: false });

  const { text, caret } = draft;
  const { start, options } = useMemo(
    () => (open ? complete(text.slice(0, caret), fields) : { start: 0, options: [] }),
    [open, text, caret, fields],
  );
  const fault = text === applying.variables ? applying.error : text === value ? error : null;
  useLayoutEffect(() => {
    if (draft.moved) input.current?.setSelectionRange(draft.caret, draft.caret);
  }, [draft]);

  function edit(text: string, caret: number, moved = false) {
    setDraft({ of: value, text, caret, moved });
    setOpen(true);
    setActive(-1);
    if (!text && value) applying.mutate("");
  }

  function accept(option: string) {
    const head = `${text.slice(0, start)}${option} `;
    edit(head + text.slice(caret).trimStart(), head.length, true);
  }

  function onKeyDown(event: KeyboardEvent) {
    const option = options[active];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      setOpen(true);
      if (options.length) setActive((Math.max(active, step < 0 ? 0 : -1) + step + options.length) % options.length);
    } else if (option && (event.key === "Enter" || event.key === "Tab")) accept(option);
    else if (event.key === "Enter" && !event.nativeEvent.isComposing) {
      setOpen(false);
      applying.mutate(text);
    } else if (event.key === "Escape") setOpen(false);
    else return;
    event.preventDefault();
  }

  return (
    <div className="filter">
      <input
        ref={input}
        role="combobox"
        aria-label="Filter"
        aria-autocomplete="list"
        aria-expanded={options.length > 0}
        aria-controls={`${id}-options`}
        aria-activedescendant={options[active] && `${id}-${active}`}
        aria-invalid={Boolean(fault)}
        aria-describedby={fault ? `${id}-fault` : undefined}
        placeholder='Filter, such as config.lr < 0.01 and max("val/acc") > 0.9'
        spellCheck={false}
        autoComplete="off"
        autoCapitalize="off"
        value={text}
        onChange={({ target }) => edit(target.value, target.selectionStart ?? target.value.length)}
        onClick={({ currentTarget }) => edit(text, currentTarget.selectionStart ?? text.length)}
        onKeyDown={onKeyDown}
        onBlur={() => setOpen(false)}
      />
      {text.trim() !== value && !fault && <kbd>Enter</kbd>}
      <div id={`${id}-options`} role="listbox" aria-label="Completions" className="menu" hidden={!options.length}>
        {options.map((option, index) => (
          <div
            key={option}
            id={`${id}-${index}`}
            role="option"
            tabIndex={-1}
            aria-selected={index === active}
            className="menu-item"
            onMouseDown={(event) => {
              event.preventDefault();
              accept(option);
            }}
          >
            {option}
          </div>
        ))}
      </div>
      {fault && <FilterFault id={`${id}-fault`} text={text} error={fault} />}
    </div>
  );
}
