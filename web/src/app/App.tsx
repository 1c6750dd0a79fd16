import { lazy, Suspense } from "react";
import { Link, Route, Switch } from "wouter";
import { SignInPage } from "../auth/SignInPage";
import { useIdentity, useSignIn, useSignInLink } from "../auth/session";
import { ProjectPage } from "../projects/ProjectPage";
import { ProjectsPage } from "../projects/ProjectsPage";
import { QueuePage } from "../queue/QueuePage";
import { RunPage } from "../runs/RunPage";
import { SweepPage } from "../sweeps/SweepPage";
import { SweepsPage } from "../sweeps/SweepsPage";
import { TokensPage } from "../tokens/TokensPage";
import { Boundary } from "../ui/Boundary";
import { Empty, Loading, Notice, Waiting } from "../ui/states";
import { subjectOfPage } from "./addresses";
import { HomePage } from "./HomePage";
import { TopBar } from "./TopBar";

const ComparePage = lazy(() => import("../compare/ComparePage"));

export function App() {
  const signIn = useSignIn();
  const redeeming = useSignInLink(signIn.mutate);
  const identity = useIdentity(!redeeming);
  if (redeeming) return <Loading />;
  if (identity.data === undefined) return <Waiting query={identity} />;
  if (identity.data === null) return <SignInPage signIn={signIn} />;
  return (
    <>
      <TopBar identity={identity.data} />
      <div className="banners">
        {identity.error && (
          <Notice kind="error">{identity.error.message} Showing what was last received, and reconnecting.</Notice>
        )}
        {identity.data.warnings.map((warning) => (
          <Notice key={warning} kind="warning">
            {warning}
          </Notice>
        ))}
      </div>
      <main className="page">
        <Switch>
          <Route path="/" component={HomePage} />
          <Route path="/projects" component={ProjectsPage} />
          <Route path="/projects/:name">{({ name }) => <ProjectPage key={name} name={subjectOfPage()} />}</Route>
          <Route path="/projects/:name/compare">
            {({ name }) => (
              <Boundary key={name}>
                <Suspense fallback={<Loading />}>
                  <ComparePage project={subjectOfPage()} />
                </Suspense>
              </Boundary>
            )}
          </Route>
          <Route path="/projects/:name/sweeps">
            {({ name }) => <SweepsPage key={name} project={subjectOfPage()} />}
          </Route>
          <Route path="/sweeps/:id">{({ id }) => <SweepPage key={id} id={subjectOfPage()} />}</Route>
          <Route path="/runs/:id">{({ id }) => <RunPage key={id} id={subjectOfPage()} />}</Route>
          <Route path="/queue" component={QueuePage} />
          <Route path="/tokens">
            <TokensPage identity={identity.data} />
          </Route>
          <Route>
            <Empty>
              There is no page at this address. See the <Link href="/">projects</Link>.
            </Empty>
          </Route>
        </Switch>
      </main>
    </>
  );
}
