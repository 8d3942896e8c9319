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

/** Each name's digest. */
export async function stored(): Promise<Map<string, string>> {
  const { value } = await functions.call<{ name: string; digest: string }[]>("list_images");
  return new Map(value.map((image) => [image.name, image.digest]));
}

/** Removes a name, and its image once nothing uses it. */
export async function remove(name: string): Promise<void> {
  await functions.call("remove_image", { name });
}
