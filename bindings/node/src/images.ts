/** The store of images, for the `image` option. It is the one that the command uses. */

import { functions } from "./calls";
import type { Path, Size } from "./options";

/** Adds an image from a registry, such as `python:3.12-slim`, and gives its digest. */
export async function pull(reference: string, options: { maxSize?: Size } = {}): Promise<string> {
  return (await functions.call<string>("pull_image", { ...options, name: reference })).value;
}

/** Adds an OCI layout, what `docker save` wrote, or a root file system, and gives its digest. */
async function import_(source: Path, name: string, options: { maxSize?: Size } = {}): Promise<string> {
  return (await functions.call<string>("import_image", { ...options, source, name })).value;
}

export { import_ as import };

/** Writes an image as an OCI archive. */
async function export_(name: string, archive: Path): Promise<void> {
  await functions.call("export_image", { name, archive });
}

export { export_ as export };

/** One name in the store. */
export interface Image {
  name: string;
  digest: string;
  /** The digest of the image that it was saved from. */
  parent: string | null;
}

/** All of them, by name. */
export async function list(): Promise<Image[]> {
  const { value } = await functions.call<Image[]>("list_images");
  return value.map(({ name, digest, parent }) => ({ name, digest, parent: parent ?? null }));
}

/** Removes a name, and its image once nothing uses it. */
export async function remove(name: string): Promise<void> {
  await functions.call("remove_image", { name });
}
