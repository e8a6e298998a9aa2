// The page's own types.

type Child = VNode | string | number | false | null | undefined | Child[];

interface VNode {
  tag: string;
  props: Props;
  children: Child[];
}

type FieldEvent = Event & { currentTarget: HTMLInputElement };

/** Attributes, and the few names below. */
interface Props {
  /** Which element this is among its siblings. One with another key is never changed into it. */
  key?: string | number;
  /** Called after every drawing, once the whole page is in place. */
  drawn?: (element: HTMLElement) => void;
  style?: string;
  onclick?: (event: MouseEvent & { currentTarget: HTMLElement }) => unknown;
  onpointermove?: (event: MouseEvent & { currentTarget: HTMLElement }) => unknown;
  onkeydown?: (event: KeyboardEvent & { currentTarget: HTMLElement }) => unknown;
  oninput?: (event: FieldEvent) => unknown;
  onchange?: (event: FieldEvent) => unknown;
  onscroll?: (event: FieldEvent) => unknown;
  onsubmit?: (event: SubmitEvent) => unknown;
  [attribute: string]: unknown;
}

type Query = Record<string, string | number | boolean | null | undefined>;

interface Route {
  /** What the pattern's `*` stood for. */
  name: string;
  query: Record<string, string | undefined>;
  /** What `make` returned the first time, for as long as the path stays the same. */
  keep<T>(make: () => T): T;
}

interface View {
  title: string;
  draw(): Child;
  /** Milliseconds until it is loaded again. */
  refreshAfter?: number;
}

type LoadView = (route: Route) => Promise<View>;

type Tone = "good" | "bad" | "warn" | "busy" | "plain";

interface Column<Row> {
  title: string;
  cell(row: Row): Child;
  /** `number` aligns right, `wide` is left out on a phone, and `grow` takes the room that is left. */
  class?: string;
}

type Json = string | number | boolean | null | Json[] | JsonMap;
interface JsonMap {
  [key: string]: Json;
}
type JsonPath = (string | number)[];
