const TO_THE_MINUTE = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" } as const;
const SHORT = new Intl.DateTimeFormat(undefined, TO_THE_MINUTE);
const PRECISE = new Intl.DateTimeFormat(undefined, { ...TO_THE_MINUTE, second: "2-digit" });
const FULL = new Intl.DateTimeFormat(undefined, { dateStyle: "full", timeStyle: "long" });
const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

/** In the browser's time zone. */
export function Time({ value, precise }: { value: string; precise?: boolean }) {
  const time = new Date(value);
  const brief = time.getFullYear() === new Date().getFullYear() ? SHORT : DAY;
  return (
    <time dateTime={value} title={FULL.format(time)}>
      {(precise ? PRECISE : brief).format(time)}
    </time>
  );
}
