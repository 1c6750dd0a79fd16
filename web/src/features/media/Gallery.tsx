import { type CSSProperties, useState } from "react";
import { MoreButton } from "@/shared/ui/MoreButton";
import { Scroller } from "@/shared/ui/Scroller";
import { elementFor, type MediaFile, Shown } from "./Shown";

/** Each player holds a connection and a decoder, and each text makes a request. */
const [PICTURES_AT_A_TIME, OTHERS_AT_A_TIME] = [64, 8];

interface Props {
  label: string;
  files: MediaFile[];
  onPick: (index: number) => void;
}

/** What one run has at one step. Each file has an element of its own, so none lingers under the next step. */
export function Gallery({ label, files, onPick }: Props) {
  const [pages, setPages] = useState(1);
  const [first] = files;
  if (!first) return null;
  const isShared = files.every(({ caption }) => caption === first.caption);
  const element = elementFor(first);
  const shown = files.slice(0, pages * (element === "image" ? PICTURES_AT_A_TIME : OTHERS_AT_A_TIME));
  const columns = { image: Math.ceil(Math.sqrt(shown.length * 1.2)), video: 2 }[element] ?? 1;
  return (
    <>
      <div className="media-content">
        {files.length === 1 ? (
          <Shown key={first.url} file={first} />
        ) : (
          <Scroller
            label={label}
            className={`media-list of-${element}`}
            style={{ "--columns": columns } as CSSProperties}
          >
            {shown.map((file, index) => (
              <div key={file.url} className="media-tile">
                {elementFor(file) === "image" ? (
                  <button type="button" title="Show only this one" onClick={() => onPick(index)}>
                    <Shown file={file} />
                  </button>
                ) : (
                  <Shown file={file} />
                )}
                {!isShared && file.caption && <p title={file.caption}>{file.caption}</p>}
              </div>
            ))}
            {files.length > shown.length && <MoreButton onClick={() => setPages(pages + 1)} />}
          </Scroller>
        )}
      </div>
      <div className="media-caption">
        <p className="muted">{isShared && first.caption}</p>
        {files.length === 1 && (
          <a className="link-button" href={first.url} download={first.path.split("/").at(-1)}>
            Download
          </a>
        )}
      </div>
    </>
  );
}
