import { type ComponentType, lazy, type ReactNode, Suspense } from "react";
import { Boundary } from "./Boundary";
import { Loading } from "./states";

/** A component whose code is fetched when it is first shown, which keeps the first page light. */
export function onDemand<Props extends object>(
  load: () => Promise<ComponentType<Props>>,
  meanwhile: ReactNode = <Loading />,
): ComponentType<Props> {
  const Loaded = lazy(async () => ({ default: await load() }));
  return (props) => (
    <Boundary>
      <Suspense fallback={meanwhile}>
        <Loaded {...props} />
      </Suspense>
    </Boundary>
  );
}
