import { ApiError } from "@/api/client";

/** What is wrong with a filter, and where. */
export function FilterFault({ id, text, error }: { id: string; text: string; error: Error }) {
  // The server counts characters, and JavaScript's indices count halves of some.
  const characters = [...text];
  const at = error instanceof ApiError && error.problem?.position ? error.problem.position - 1 : null;
  const message = error.message.replace(/^filter: (at position \d+, )?/, "");
  return (
    <p id={id} role="alert" className="filter-fault">
      {at !== null && (
        <code>
          {characters.slice(Math.max(0, at - 30), at).join("")}
          <mark>{characters[at] ?? " "}</mark>
          {characters.slice(at + 1, at + 30).join("")}
        </code>
      )}
      {message}
    </p>
  );
}
