import { type SyntheticEvent, useEffect, useState } from "react";
import { IDLE } from "@/api/polling";
import type { Media } from "@/api/types";
import { formatBytes } from "@/shared/format/numbers";
import { Scroller } from "@/shared/ui/Scroller";
import { Empty, Waiting } from "@/shared/ui/states";
import { contentUrl, MOST_TEXT_BYTES, useText } from "./queries";

/** One file of an item. */
export interface MediaFile {
  item: Media;
  url: string;
  path: string;
  caption: string | null;
}

export const filesOf = (item: Media): MediaFile[] => [
  { item, url: contentUrl(item), path: item.file.path, caption: item.caption },
  ...item.further_files.map(({ path, caption }) => ({ item, url: contentUrl(item, path), path, caption })),
];

/** An animated GIF or WebP is a picture to the browser. */
export function elementFor({ item: { kind }, path }: MediaFile) {
  return kind === "video" && /\.(gif|webp)$/.test(path) ? "image" : kind;
}

/** Nothing that was logged is ever put in a frame, an object or the page's markup, where it could run. */
export function Shown({ file }: { file: MediaFile }) {
  const { item, url, caption } = file;
  const [failed, setFailed] = useState(false);
  useEffect(() => {
    if (!failed) return;
    const timer = setTimeout(() => setFailed(false), IDLE / 2);
    return () => clearTimeout(timer);
  }, [failed]);
  const [element, label] = [elementFor(file), caption ?? `${item.name} at step ${item.step}`];
  if (failed) {
    const why = element === "image" ? "is no image" : "is in a format that this browser cannot play";
    return (
      <Empty>
        This {element} did not load, or {why}. Download it to see.
      </Empty>
    );
  }
  const source = { src: url, onError: () => setFailed(true) };
  const player = { ...source, controls: true, preload: "metadata", "aria-label": label };
  // If it knows only the sound's codec, a browser reports no error and shows an empty picture.
  const checkPicture = ({ currentTarget }: SyntheticEvent<HTMLVideoElement>) => setFailed(!currentTarget.videoWidth);
  switch (element) {
    case "image":
      return <img {...source} alt={label} loading="lazy" onLoad={({ currentTarget }) => sharpen(currentTarget)} />;
    case "video":
      return <video {...player} loop playsInline onLoadedMetadata={checkPicture} />;
    case "audio":
      return <audio {...player} />;
    case "text":
      return <Text item={item} />;
    default:
      return (
        <Empty>
          <code>{item.file.path}</code>
          <br />
          {formatBytes(item.file.size)}
        </Empty>
      );
  }
}

/** Enlarged, the pixels of a small sample should stay sharp. Shrunk, they should blend. */
function sharpen(image: HTMLImageElement) {
  const enlarged = image.naturalWidth < image.clientWidth && image.naturalHeight < image.clientHeight;
  image.style.imageRendering = enlarged ? "pixelated" : "auto";
}

function Text({ item }: { item: Media }) {
  const query = useText(item);
  if (query.data === undefined) return <Waiting query={query} />;
  return (
    <Scroller label={`Text of ${item.name}`} className="media-text">
      <pre>{query.data}</pre>
      {item.file.size > MOST_TEXT_BYTES && (
        <p className="muted">
          These are the first {formatBytes(MOST_TEXT_BYTES)} of {formatBytes(item.file.size)}. Download it for the rest.
        </p>
      )}
    </Scroller>
  );
}
