import { useState } from "react";
import { isBigInteger, toJson } from "@/api/json";
import type { Media } from "@/api/types";
import { formatValue } from "@/shared/format/numbers";
import { contentUrl } from "./queries";
import { Shown } from "./Shown";

const SHORT_CHARS = 200;
const SHORT_LINES = 4;
const FEW_FILES = 8;
const FILE_TYPES = ["image", "video", "audio"];

interface Tagged {
  type: string;
  value: unknown;
  caption?: string | null;
}

const isTagged = (cell: unknown, ...types: string[]): cell is Tagged =>
  typeof cell === "object" && cell !== null && "type" in cell && types.includes(String(cell.type));

export const isNumber = (cell: unknown) =>
  typeof cell === "number" || isBigInteger(cell) || isTagged(cell, "float", "integer");

function textOf(cell: unknown, nested = false): string {
  if (typeof cell === "string") return nested ? JSON.stringify(cell) : cell;
  if (typeof cell === "number") return Number.isSafeInteger(cell) ? String(cell) : formatValue(cell, 6);
  if (Array.isArray(cell)) return `[${cell.map((item) => textOf(item, true)).join(", ")}]`;
  if (isTagged(cell, "object")) {
    const fields = Object.entries(cell.value as object).map(([key, item]) => `${key}: ${textOf(item, true)}`);
    return `{${fields.join(", ")}}`;
  }
  if (isTagged(cell, "float")) return formatValue(Number(cell.value));
  if (isTagged(cell, ...FILE_TYPES)) return cell.caption ?? cell.type;
  return isTagged(cell, "integer", "date", "time") ? String(cell.value).replace("T", " ") : toJson(cell);
}

export function TableCell({ cell, item }: { cell: unknown; item: Media }) {
  if (cell === null || cell === undefined) return <span className="muted">–</span>;
  const list = [cell].flat();
  const files = list.filter((part) => isTagged(part, ...FILE_TYPES));
  if (files.length && files.length === list.length) return <Files files={files} item={item} />;
  if (typeof cell === "number") return <span title={String(cell)}>{textOf(cell)}</span>;
  return isNumber(cell) ? textOf(cell) : <Text text={textOf(cell)} />;
}

function Text({ text }: { text: string }) {
  const [whole, setWhole] = useState(false);
  const short = text
    .slice(0, SHORT_CHARS)
    .replace(/[\ud800-\udbff]$/, "")
    .split("\n", SHORT_LINES)
    .join("\n");
  const isLong = short.length < text.trimEnd().length;
  return (
    <div className="cell-text">
      {whole || !isLong ? text : `${short}…`}
      {isLong && (
        <button type="button" className="link-button" aria-expanded={whole} onClick={() => setWhole(!whole)}>
          {whole ? "less" : "more"}
        </button>
      )}
    </div>
  );
}

function Files({ files, item }: { files: Tagged[]; item: Media }) {
  const [large, setLarge] = useState(false);
  const [room, setRoom] = useState(FEW_FILES);
  const shown = files.slice(0, room).map(({ type, value, caption = null }, key) => {
    const path = String(value);
    return { key, file: { item: { ...item, kind: type }, url: contentUrl(item, path), path, caption } };
  });
  return (
    <div className={`cell-files ${large ? "large" : ""}`}>
      {shown.map(({ key, file }) => (
        <div key={`${key} ${file.path}`}>
          {file.item.kind === "image" ? (
            <button type="button" aria-pressed={large} title="Enlarge" onClick={() => setLarge(!large)}>
              <Shown file={file} />
            </button>
          ) : (
            <Shown file={file} />
          )}
          {file.caption && <small title={file.caption}>{file.caption}</small>}
        </div>
      ))}
      {files.length > room && (
        <button type="button" className="link-button" onClick={() => setRoom(room * 4)}>
          {files.length - room} more
        </button>
      )}
    </div>
  );
}
