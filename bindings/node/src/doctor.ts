import { functions } from "./calls";
import type { BackendOptions, Controls, Tier } from "./options";

/** What a real launch on one backend showed. */
export interface Check {
  tier: Tier;
  backend: string;
  available: boolean;
  /** The cause and the fix, if it did not launch. */
  reason: string | null;
  runtimeVersion: string | null;
  controls: Controls;
  evidence: Record<string, string>;
  advice: string[];
}

/** Launches an empty sandbox on each backend, weakest tier first, or on the one that is named. */
export async function doctor(options: BackendOptions = {}): Promise<Check[]> {
  const { value } = await functions.call<(Check & { runtime_version: string | null })[]>("doctor", { ...options });
  return value.map(({ runtime_version, ...check }) => ({ ...check, runtimeVersion: runtime_version }));
}
