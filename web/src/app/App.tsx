import { Link, Route, Switch } from "wouter";
import { ProjectPage } from "@/pages/project/ProjectPage";
import { HomePage } from "@/pages/projects/HomePage";
import { ProjectsPage } from "@/pages/projects/ProjectsPage";
import { RunPage } from "@/pages/run/RunPage";
import { subjectOfPage } from "@/shared/addresses";
import { Signed } from "@/shared/rights";
import { onDemand } from "@/shared/ui/onDemand";
import { Empty, Loading, Notice, Waiting } from "@/shared/ui/states";
import { SignInPage } from "./SignInPage";
import { Staleness } from "./Staleness";
import { useGeneration, useIdentity, useSignIn, useSignInLink } from "./session";
import { TopBar } from "./TopBar";

const AlertsPage = onDemand(async () => (await import("@/pages/alerts/AlertsPage")).AlertsPage);
const AuditPage = onDemand(async () => (await import("@/pages/audit/AuditPage")).AuditPage);
const ComparePage = onDemand(async () => (await import("@/pages/compare/ComparePage")).ComparePage);
const ModelsPage = onDemand(async () => (await import("@/pages/models/ModelsPage")).ModelsPage);
const QueuePage = onDemand(async () => (await import("@/pages/queue/QueuePage")).QueuePage);
const SweepPage = onDemand(async () => (await import("@/pages/sweeps/SweepPage")).SweepPage);
const SweepsPage = onDemand(async () => (await import("@/pages/sweeps/SweepsPage")).SweepsPage);
const TokensPage = onDemand(async () => (await import("@/pages/tokens/TokensPage")).TokensPage);
const TrashPage = onDemand(async () => (await import("@/pages/trash/TrashPage")).TrashPage);
const UsagePage = onDemand(async () => (await import("@/pages/usage/UsagePage")).UsagePage);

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
            {({ name }) => <ComparePage key={name} project={subjectOfPage()} />}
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
          <Route path="/audit" component={AuditPage} />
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
