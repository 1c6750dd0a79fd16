import { lazy, Suspense } from "react";
import { Link, Route, Switch } from "wouter";
import { AlertsPage } from "@/pages/alerts/AlertsPage";
import { ModelsPage } from "@/pages/models/ModelsPage";
import { ProjectPage } from "@/pages/project/ProjectPage";
import { HomePage } from "@/pages/projects/HomePage";
import { ProjectsPage } from "@/pages/projects/ProjectsPage";
import { QueuePage } from "@/pages/queue/QueuePage";
import { RunPage } from "@/pages/run/RunPage";
import { SweepPage } from "@/pages/sweeps/SweepPage";
import { SweepsPage } from "@/pages/sweeps/SweepsPage";
import { TokensPage } from "@/pages/tokens/TokensPage";
import { TrashPage } from "@/pages/trash/TrashPage";
import { UsagePage } from "@/pages/usage/UsagePage";
import { subjectOfPage } from "@/shared/addresses";
import { Signed } from "@/shared/rights";
import { Boundary } from "@/shared/ui/Boundary";
import { Empty, Loading, Notice, Waiting } from "@/shared/ui/states";
import { SignInPage } from "./SignInPage";
import { Staleness } from "./Staleness";
import { useGeneration, useIdentity, useSignIn, useSignInLink } from "./session";
import { TopBar } from "./TopBar";

const ComparePage = lazy(() => import("@/pages/compare/ComparePage"));

export function App() {
  const signIn = useSignIn();
  const redeeming = useSignInLink(signIn.mutate);
  const identity = useIdentity(!redeeming);
  const generation = useGeneration();
  if (redeeming) return <Loading />;
  if (identity.data === undefined) return <Waiting query={identity} />;
  if (identity.data === null) return <SignInPage signIn={signIn} />;
  return (
    <Signed key={generation} value={identity.data}>
      <TopBar identity={identity.data} />
      <div className="banners">
        <Staleness />
        {signIn.error && (
          <Notice kind="error">
            The sign-in link did not work, so you are still signed in as {identity.data.user}. {signIn.error.message}
          </Notice>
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
          <Route path="/projects/:name/models">
            {({ name }) => <ModelsPage key={name} project={subjectOfPage()} />}
          </Route>
          <Route path="/projects/:name/sweeps">
            {({ name }) => <SweepsPage key={name} project={subjectOfPage()} />}
          </Route>
          <Route path="/sweeps/:id">{({ id }) => <SweepPage key={id} id={subjectOfPage()} />}</Route>
          <Route path="/runs/:id">{({ id }) => <RunPage key={id} id={subjectOfPage()} />}</Route>
          <Route path="/queue" component={QueuePage} />
          <Route path="/usage" component={UsagePage} />
          <Route path="/trash" component={TrashPage} />
          <Route path="/alerts">
            <AlertsPage identity={identity.data} />
          </Route>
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
    </Signed>
  );
}
