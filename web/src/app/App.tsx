import type { ReactNode } from "react";
import { Link, Route, Switch } from "wouter";
import { ROOT_PATH } from "@/api/root";
import { ProjectPage } from "@/pages/project/ProjectPage";
import { HomePage } from "@/pages/projects/HomePage";
import { ProjectsPage } from "@/pages/projects/ProjectsPage";
import { RunPage } from "@/pages/run/RunPage";
import { subjectOfPage } from "@/shared/addresses";
import { InProject, Signed } from "@/shared/rights";
import { withCode } from "@/shared/ui/FormField";
import { onDemand } from "@/shared/ui/onDemand";
import { Empty, Loading, Notice, Waiting } from "@/shared/ui/states";
import { Staleness } from "./Staleness";
import { useGeneration, useIdentity, useSignIn, useSignInLink } from "./session";
import { TopBar } from "./TopBar";

const SignInPage = onDemand(async () => (await import("./SignInPage")).SignInPage);
const ReturnPage = onDemand(async () => (await import("./SignInPage")).ReturnPage);
const JoinPage = onDemand(async () => (await import("./SignInPage")).JoinPage);
const AlertsPage = onDemand(async () => (await import("@/pages/alerts/AlertsPage")).AlertsPage);
const AuditPage = onDemand(async () => (await import("@/pages/audit/AuditPage")).AuditPage);
const ComparePage = onDemand(async () => (await import("@/pages/compare/ComparePage")).ComparePage);
const LoginPage = onDemand(async () => (await import("@/pages/login/LoginPage")).LoginPage);
const MembersPage = onDemand(async () => (await import("@/pages/people/MembersPage")).MembersPage);
const PeoplePage = onDemand(async () => (await import("@/pages/people/PeoplePage")).PeoplePage);
const ModelsPage = onDemand(async () => (await import("@/pages/models/ModelsPage")).ModelsPage);
const QueuePage = onDemand(async () => (await import("@/pages/queue/QueuePage")).QueuePage);
const SecretsPage = onDemand(async () => (await import("@/pages/secrets/SecretsPage")).SecretsPage);
const SweepPage = onDemand(async () => (await import("@/pages/sweeps/SweepPage")).SweepPage);
const SweepsPage = onDemand(async () => (await import("@/pages/sweeps/SweepsPage")).SweepsPage);
const TokensPage = onDemand(async () => (await import("@/pages/tokens/TokensPage")).TokensPage);
const TrashPage = onDemand(async () => (await import("@/pages/trash/TrashPage")).TrashPage);
const UsagePage = onDemand(async () => (await import("@/pages/usage/UsagePage")).UsagePage);

const OF_PROJECT: Record<string, (project: string) => ReactNode> = {
  "": (project) => <ProjectPage name={project} />,
  "/compare": (project) => <ComparePage project={project} />,
  "/members": (project) => <MembersPage project={project} />,
  "/models": (project) => <ModelsPage project={project} />,
  "/sweeps": (project) => <SweepsPage project={project} />,
};

export function App() {
  const signIn = useSignIn();
  const redeeming = useSignInLink(signIn.mutate);
  const identity = useIdentity(!redeeming);
  const generation = useGeneration();
  if (redeeming) return <Loading />;
  if (location.pathname === `${ROOT_PATH}/signin`) return <ReturnPage signedInAs={identity.data?.user} />;
  if (identity.data === undefined) return <Waiting query={identity} />;
  if (location.pathname === `${ROOT_PATH}/join`) return <JoinPage signedInAs={identity.data?.user} />;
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
            {withCode(warning)}
          </Notice>
        ))}
      </div>
      <main className="page">
        <Switch>
          <Route path="/" component={HomePage} />
          <Route path="/projects" component={ProjectsPage} />
          {Object.entries(OF_PROJECT).map(([path, page]) => (
            <Route key={path} path={`/projects/:name${path}`}>
              {() => (
                <InProject key={path + subjectOfPage()} value={subjectOfPage()}>
                  {page(subjectOfPage())}
                </InProject>
              )}
            </Route>
          ))}
          <Route path="/login" component={LoginPage} />
          <Route path="/people" component={PeoplePage} />
          <Route path="/sweeps/:id">{({ id }) => <SweepPage key={id} id={subjectOfPage()} />}</Route>
          <Route path="/runs/:id">{({ id }) => <RunPage key={id} id={subjectOfPage()} />}</Route>
          <Route path="/queue" component={QueuePage} />
          <Route path="/usage" component={UsagePage} />
          <Route path="/audit" component={AuditPage} />
          <Route path="/secrets" component={SecretsPage} />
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
