import { formatCount } from "@/shared/format/numbers";
import { Menu, MenuItem } from "@/shared/ui/Menu";
import { sectionCell, useArrangement } from "./arrangement";
import type { Section } from "./layout";

export function SectionHeading({
  section,
  isOpen,
  onToggle,
}: {
  section: Section;
  isOpen: boolean;
  onToggle: () => void;
}) {
  const { sections, changes, apply, edit } = useArrangement();
  const { id, title, charts, isOwn } = section;
  const at = sections.findIndex((other) => other.id === id);
  const [above, below] = [sections[at - 1], sections[at + 1]];
  const neighbour = below ?? above;
  return (
    <div className="chart-heading">
      <button type="button" className="chart-section" aria-expanded={isOpen} onClick={onToggle}>
        <strong>{title}</strong>{" "}
        <span className="muted">{charts.length ? formatCount(charts.length) : "empty: drag a chart's title here"}</span>
      </button>
      <span className="chart-tools">
        <Menu label="⋯" name={`Arrange the section ${title}`} className="chart-options">
          {() => (
            <>
              <MenuItem onClick={() => edit({ section })}>Rename…</MenuItem>
              <MenuItem onClick={() => edit({ chart: null, into: id })}>Add a chart…</MenuItem>
              {above && (
                <MenuItem onClick={() => apply(changes.putSectionBefore(id, above.id), sectionCell(id))}>
                  Move up
                </MenuItem>
              )}
              {below && (
                <MenuItem onClick={() => apply(changes.putSectionBefore(below.id, id), sectionCell(id))}>
                  Move down
                </MenuItem>
              )}
              <MenuItem onClick={() => apply(changes.removeSection(id), neighbour && sectionCell(neighbour.id))}>
                {isOwn ? "Remove, and put its charts back" : "Hide the section"}
              </MenuItem>
            </>
          )}
        </Menu>
      </span>
    </div>
  );
}
