import { useState } from "react";
import { isBigInteger, toJson } from "@/api/json";
import type { Media } from "@/api/types";
import { formatValue } from "@/shared/format/numbers";
import { imageUrl } from "./queries";

const SHORT_CHARS = 200;
const SHORT_LINES = 4;
const FEW_IMAGES = 16;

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
  if (isTagged(cell, "image")) return "image";
  return isTagged(cell, "integer", "date", "time") ? String(cell.value).replace("T", " ") : toJson(cell);
}

export function Cell({ cell, item }: { cell: unknown; item: Media }) {
  if (cell === null || cell === undefined) return <span className="muted">–</span>;
  const list = [cell].flat();
  const images = list.filter((part) => isTagged(part, "image"));
  if (images.length && images.length === list.length) return <Pictures images={images} item={item} />;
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

function Pictures({ images, item }: { images: Tagged[]; item: Media }) {
  const [large, setLarge] = useState(false);
  const shown = (large ? images : images.slice(0, FEW_IMAGES)).map((image, key) => ({ ...image, key }));
  return (
    <button type="button" className="cell-images" aria-pressed={large} onClick={() => setLarge(!large)}>
      {shown.map(({ key, value, caption }) => (
        <span key={key}>
          <img
            src={imageUrl(item, String(value))}
            alt={caption ? "" : "A cell's picture"}
            loading="lazy"
            onLoad={({ currentTarget: image }) => image.classList.toggle("tiny", image.naturalHeight < 64)}
          />
          {caption && <small title={caption}>{caption}</small>}
        </span>
      ))}
      {images.length > shown.length && <small>+{images.length - shown.length}</small>}
    </button>
  );
}
