/** The stored snapshots, for the `snapshot` option. `Session.snapshot` takes one. */

import { functions } from "./calls";

export interface Snapshot {
  id: string;
  /** A time, as RFC 3339 has it. */
  created: string;
  size: number;
  image: string | null;
  class: string | null;
}

/** All of them, oldest first. */
export async function list(): Promise<Snapshot[]> {
  return (await functions.call<Snapshot[]>("list_snapshots")).value;
}

/** Removes one. Sandboxes that have started from it go on. */
export async function remove(id: string): Promise<void> {
  await functions.call("remove_snapshot", { name: id });
}
