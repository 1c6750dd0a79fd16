import { useEffect, useMemo, useRef, useState } from "react";
import { useLocation } from "wouter";
import { runPath, sweepPath } from "@/shared/addresses";
import { useProjects } from "@/shared/projects/queries";
import { useRights } from "@/shared/rights";
import { RunLink } from "@/shared/runs/labels";
import { Dialog } from "@/shared/ui/Dialog";
import { type ByField, type Form, FormField } from "@/shared/ui/FormField";
import { Notice, Waiting } from "@/shared/ui/states";
import { BEST, fieldOf, readDraft } from "./draft";
import { OptionFields } from "./OptionFields";
import { fieldAt, OPTION_FIELDS } from "./options";
import { useRecipes, useSubmit } from "./queries";
import { RecipeSettings } from "./RecipeSettings";
import { SWEEP_FIELDS, SweepFields } from "./SweepFields";
import { type Schema, settingsOf } from "./settings";

const JOB_FIELDS = ["recipe", "project", "name", "tags", ...OPTION_FIELDS, "policy.last"];

interface Props {
  project?: string;
  /** It starts a sweep of such jobs. */
  sweep: boolean;
  onClose: () => void;
}

export function SubmitDialog({ project = "", sweep, onClose }: Props) {
  const [, navigate] = useLocation();
  const query = useRecipes();
  const recipes = query.data?.items ?? [];
  const [typed, setTyped] = useState<ByField>(new Map([["project", project]]));
  const [errors, setErrors] = useState<ByField>(new Map());
  const [stay, setStay] = useState(false);
  const content = useRef<HTMLDivElement>(null);

  // A worker that connects while a command is being typed must not swap the form.
  const chosen = typed.get("recipe") ?? (typed.has("command") ? "" : recipes[0]?.name);
  const recipe = recipes.find(({ name }) => name === chosen);
  const settings = useMemo(() => (recipe ? settingsOf(recipe.config_schema as Schema) : []), [recipe]);
  const fields = [...JOB_FIELDS, ...(sweep ? SWEEP_FIELDS : []), `${BEST}.metric`, `${BEST}.keep`];
  fields.push(...(recipe ? settings.map(fieldOf) : ["command", "config"]));

  const [placed, setPlaced] = useState<{ errors: ByField }>();
  function refuse(errors: ByField) {
    setErrors(errors);
    setPlaced({ errors });
  }
  useEffect(() => {
    if (placed) content.current?.querySelector<HTMLElement>("[aria-invalid=true]")?.focus();
  }, [placed]);

  const submit = useSubmit((faulty, detail) => {
    const field = fieldAt(fields, faulty);
    if (field) refuse(new Map([[field, detail.replace(`${faulty}: `, "").replace(/ Correct it; GET .*/, "")]]));
  });

  const form: Form = {
    texts: new Map(typed).set("recipe", recipe?.name ?? ""),
    errors,
    set(field, text) {
      const stays = ([name]: [string, string]) => name !== field && !(field === "recipe" && name.startsWith("config"));
      setTyped((before) => new Map([...before].filter(stays)).set(field, text));
      setErrors((before) => new Map([...before].filter(stays)));
    },
  };

  function send() {
    const draft = readDraft(typed, recipe?.name, settings, sweep);
    submit.reset();
    if (draft.errors.size) return refuse(draft.errors);
    setErrors(new Map());
    setPlaced(undefined);
    submit.mutate(draft.submission, {
      onSuccess: (run) => {
        if (stay) return;
        onClose();
        navigate(sweep ? sweepPath(run.id) : runPath(run.id));
      },
    });
  }

  return (
    <Dialog
      title={sweep ? "Start a sweep" : "Submit a job"}
      action={sweep ? "Start" : "Submit"}
      disabled={!query.data}
      request={{ isPending: submit.isPending, isSuccess: submit.isSuccess, error: placed ? null : submit.error }}
      onSubmit={send}
      onClose={onClose}
    >
      <div className="submit-form" ref={content}>
        {query.data?.items.length === 0 && (
          <Notice kind="info">
            No worker offers a recipe yet. Start one with <code>epochal worker</code>, and its recipes appear here.
          </Notice>
        )}
        <JobFields form={form} recipes={recipes.map(({ name }) => name)} />
        <OptionFields form={form} />
        {sweep && <SweepFields form={form} />}
        <PolicyFields form={form} />
        {!query.data && <Waiting query={query} />}
        {recipe && (
          <RecipeSettings key={recipe.name} form={form} settings={settings} description={recipe.description} />
        )}
        {query.data && !recipe && <CommandFields form={form} />}
      </div>
      {!sweep && (
        <div className="submit-next">
          <label className="check">
            <input type="checkbox" checked={stay} onChange={(event) => setStay(event.target.checked)} />
            Stay here to submit another
          </label>
          <span role="status" className="note">
            {submit.data && (
              <>
                Queued <RunLink id={submit.data.id} name={submit.data.name} color={submit.data.color} />
              </>
            )}
          </span>
        </div>
      )}
    </Dialog>
  );
}

function JobFields({ form, recipes }: { form: Form; recipes: string[] }) {
  const rights = useRights();
  const projects = useProjects()
    .data?.items.map(({ name }) => name)
    .filter((name) => rights.in(name).submit);
  const options = [...recipes.map((name) => [name, name] as const), ["", "None: run a command"] as const];
  return (
    <div className="form-row">
      <FormField form={form} field="recipe" label="Recipe" options={options} />
      <FormField
        form={form}
        field="project"
        label="Project"
        placeholder="new or existing"
        suggestions={projects ?? []}
      />
      <FormField form={form} field="name" label="Name" placeholder="optional" />
      <FormField form={form} field="tags" label="Tags" placeholder="a, b" />
    </div>
  );
}

function CommandFields({ form }: { form: Form }) {
  return (
    <section aria-label="What to run">
      <FormField
        form={form}
        field="command"
        label="Command"
        rows={2}
        placeholder="python /shared/train.py --lr {config.lr}"
        help="It runs on the worker, in an empty folder and without a shell. To send a folder of code along, use `epochal submit -- COMMAND`."
      />
      <FormField
        form={form}
        field="config"
        label="Config"
        rows={3}
        placeholder="lr=1e-3"
        help="One `key=value` a line. It fills in `{config.KEY}`, `{overrides}` or `{flags}`, and overrides the script's own config."
      />
    </section>
  );
}

function PolicyFields({ form }: { form: Form }) {
  const modes = [["", "highest"] as const, ["min", "lowest"] as const];
  return (
    <section aria-label="Checkpoints to keep">
      <header>
        <h3>Checkpoints to keep</h3>
        <span className="muted note">Empty keeps the policy of the script or the project.</span>
      </header>
      <div className="form-row">
        <FormField form={form} field="policy.last" label="Number of latest" />
        <FormField form={form} field={`${BEST}.metric`} label="Best by metric" />
        <FormField form={form} field={`${BEST}.mode`} label="Best is" options={modes} />
        <FormField form={form} field={`${BEST}.keep`} label="Number of best" placeholder="1" />
      </div>
    </section>
  );
}
