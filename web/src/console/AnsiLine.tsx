import Anser from "anser";
import { memo } from "react";

/** The 16 named colours follow the theme. Others are left plain, since they may not be readable on it. */
export const AnsiLine = memo(function AnsiLine({ text }: { text: string }) {
  let offset = 0;
  return Anser.ansiToJson(text, { use_classes: true, remove_empty: true }).map(({ content, fg, decorations }) => {
    offset += content.length;
    const classes = [fg?.replace("bright-", ""), ...decorations.map((name) => `ansi-${name}`)];
    return (
      <span key={offset} className={classes.filter(Boolean).join(" ")}>
        {content}
      </span>
    );
  });
});
