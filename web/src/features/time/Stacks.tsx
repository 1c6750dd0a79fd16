import { Scroller } from "@/shared/ui/Scroller";
import { Waiting } from "@/shared/ui/states";
import { type Stack, useStacks } from "./queries";

function textOf({ threads }: Stack): string {
  const each = threads.map(({ name, frames }) =>
    [name, ...frames.map((frame) => `  ${frame.file}:${frame.line} in ${frame.function}`)].join("\n"),
  );
  return each.join("\n\n") || "It did not answer.";
}

/** The ranks that differ come first, and are open. The innermost call of a thread is on top. */
export function Stacks({ run, event }: { run: string; event: number }) {
  const query = useStacks(run, event);
  if (!query.data) return <Waiting query={query} />;
  const { stacks, differs } = query.data;
  const isOdd = ({ rank }: Stack) => rank !== null && differs.includes(rank);
  return (
    <div className="stacks">
      {stacks
        .toSorted((a, b) => Number(isOdd(b)) - Number(isOdd(a)))
        .map((stack, index) => {
          const name = stack.rank === null ? `Process ${stack.pid}` : `Rank ${stack.rank}`;
          return (
            <details key={`${stack.host} ${stack.rank} ${stack.pid}`} open={index === 0}>
              <summary>
                {name}
                {stack.host && ` on ${stack.host}`}
                {isOdd(stack) && <strong> differs from the others</strong>}
              </summary>
              <Scroller label={`Stack of ${name}`}>
                <pre>{textOf(stack)}</pre>
              </Scroller>
            </details>
          );
        })}
    </div>
  );
}
