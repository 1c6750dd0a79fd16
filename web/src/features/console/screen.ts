// biome-ignore-all lint/suspicious/noControlCharactersInRegex: terminal output is made of them

/** Output as a terminal would have left it. Colour codes stay in the lines, each of which stands alone. */
export interface Screen {
  lines: string[];
  /** The cursor's line. */
  row: number;
  /** Whether the cursor is at the start of its line, so that the next text replaces it. */
  atStart: boolean;
  /** The colour codes in force. */
  style: string[];
  /** The start of an escape sequence whose end has not come yet. */
  pending: string;
  /** Whose output came last. */
  attempt?: number;
  /** Whose output came last, where several nodes share the screen. Its lines are labelled. */
  node?: number;
  /** The other nodes' cursors. `line` counts the dropped lines, and is set if the node has left it unfinished. */
  parked?: Record<number, Cursor & { line?: number }>;
  /** How many lines were dropped from the top. */
  dropped: number;
  /** The line on which pieces of the output began, counting the dropped lines. Of several on a line, the last. */
  starts: { piece: number; line: number }[];
}

type Cursor = Pick<Screen, "atStart" | "style" | "pending">;

interface Piece {
  number: number;
  text: string;
  attempt?: number | null;
  node?: number;
}

export const BLANK: Screen = { lines: [""], row: 0, atStart: true, style: [], pending: "", dropped: 0, starts: [] };

const LONGEST_LINE = 2 ** 20;
const MOST_STYLES = 8;
const TOKEN = /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\r\n]|[^\x00-\x08\n-\x1f]+/g;
const UNFINISHED = /\x1b(\[[0-?]{0,64})?$/;
const COLOUR = /\x1b\[[0-?]*[ -/]*m/g;

export const plain = (line: string) => line.replace(COLOUR, "");

export const plainLines = (text: string) => write(BLANK, [{ number: 1, text }]).lines.map(plain);

/** With `labelled`, each node writes on lines of its own. */
export function write(before: Screen, pieces: Piece[], labelled = false): Screen {
  if (pieces.length === 0) return before;
  const screen = { ...before, lines: [...before.lines], starts: [...before.starts] };
  for (const piece of pieces) {
    if (piece.attempt && screen.attempt && piece.attempt !== screen.attempt) {
      screen.row = screen.lines.length - 1;
      screen.node = screen.parked = undefined;
      feed(screen, `${screen.lines[screen.row] ? "\n" : ""}\x1b[0m── attempt ${piece.attempt} ──\n`);
    }
    screen.attempt = piece.attempt ?? screen.attempt;
    if (labelled) handTo(screen, piece.node ?? 0);
    const line = screen.dropped + (labelled ? screen.lines.length - 1 : screen.row);
    if (screen.starts.length > 1 && screen.starts.at(-1)?.line === line) screen.starts.pop();
    screen.starts.push({ piece: piece.number, line });
    feed(screen, screen.pending + piece.text);
  }
  return screen;
}

function handTo(screen: Screen, node: number) {
  if (screen.node === node) return;
  if (screen.node !== undefined) {
    const { atStart, style, pending } = screen;
    const line = screen.lines[screen.row] ? screen.dropped + screen.row : undefined;
    screen.parked = { ...screen.parked, [screen.node]: { atStart, style, pending, line } };
  }
  const { line = -1, atStart = true, style = [], pending = "" } = screen.parked?.[node] ?? {};
  Object.assign(screen, { node, style, pending, atStart, row: line - screen.dropped });
  if (screen.row < 0) moveTo(screen, freeRow(screen));
}

const freeRow = ({ lines }: Screen) => lines.length - (lines.at(-1) ? 0 : 1);

/** Drops lines from the top. */
export function keepLast(screen: Screen, most: number): Screen {
  const excess = screen.lines.length - most;
  if (excess <= 0) return screen;
  const dropped = screen.dropped + excess;
  const firstNeeded = screen.starts.findLastIndex(({ line }) => line < dropped);
  const starts = screen.starts.slice(Math.max(0, firstNeeded));
  const kept = { ...screen, lines: screen.lines.slice(excess), row: Math.max(0, screen.row - excess), dropped, starts };
  if (screen.node !== undefined && screen.row < excess) moveTo(kept, freeRow(kept));
  return kept;
}

function feed(screen: Screen, text: string) {
  screen.pending = UNFINISHED.exec(text)?.[0] ?? "";
  for (const [token, argument = "", command] of text.slice(0, text.length - screen.pending.length).matchAll(TOKEN)) {
    if (command) obey(screen, token, command, argument);
    else if (token === "\r") screen.atStart = true;
    else if (token === "\n") moveTo(screen, screen.node === undefined ? screen.row + 1 : freeRow(screen));
    else if (!token.startsWith("\x1b")) print(screen, token);
  }
}

function print(screen: Screen, text: string) {
  const label = screen.node === undefined ? "" : `[node ${screen.node}] `;
  const line = screen.atStart ? label + screen.style.join("") : (screen.lines[screen.row] ?? "");
  if (line.length <= LONGEST_LINE) {
    const whole = line + text;
    screen.lines[screen.row] = whole.length > LONGEST_LINE ? `${whole.slice(0, LONGEST_LINE)}…` : whole;
  }
  screen.atStart = false;
}

function moveTo(screen: Screen, row: number) {
  screen.row = Math.max(0, row);
  screen.lines[screen.row] ??= "";
  screen.atStart = true;
}

/** Follows the commands that progress bars use: colours, moving up, and erasing a line. */
function obey(screen: Screen, token: string, command: string, argument: string) {
  if (command === "m") {
    screen.style = /^0*$/.test(argument) ? [] : [...screen.style, token].slice(-MOST_STYLES);
    if (!screen.atStart) print(screen, token);
  } else if ((command === "A" || command === "F") && screen.node === undefined) {
    moveTo(screen, screen.row - (Number(argument) || 1));
  } else if (command === "G" && Number(argument) <= 1) {
    screen.atStart = true;
  } else if (command === "K" && (argument === "2" || screen.atStart)) {
    screen.lines[screen.row] = "";
    screen.atStart = true;
  }
}
