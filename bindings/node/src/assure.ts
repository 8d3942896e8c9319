/** Policies, the acceptance test and the audit log. */

import { functions } from "./calls";
import type { Abortable, BackendOptions, Path, Tier } from "./options";

/** A class of workload. */
export interface Class {
  name: string;
  floor: Tier;
  requiresAcceptance: boolean;
  /** What it states besides its floor, for people. */
  terms: string[];
}

/** A valid policy. */
export interface Policy {
  classes: Class[];
  auditLog: string;
  /** The paths, images and keys that this host lacks. */
  doubts: string[];
}

/** The outcome of the acceptance test. Each report is in its stored form. */
export interface Acceptance {
  passed: boolean;
  reports: Record<string, unknown>[];
  untested: Record<string, string>[];
  unserved: string[];
}

/** What a log or a saved result holds. */
export interface Verified {
  records: number;
  runs: number;
  unfinished: number;
  refusals: number;
  repairs: number;
  /** The hash of a log's last line. */
  head: string | null;
  signer: string | null;
}

interface PolicyRecord {
  classes: (Class & { requires_acceptance: boolean })[];
  audit_log: string;
  doubts: string[];
}

/** Reads a policy. Its error lists every mistake with its line. */
export async function checkPolicy(policy: Path): Promise<Policy> {
  const { value } = await functions.call<PolicyRecord>("check_policy", { policy });
  const classes = value.classes.map(({ requires_acceptance, ...rest }) => ({ ...rest, requiresAcceptance: requires_acceptance }));
  return { classes, auditLog: value.audit_log, doubts: value.doubts };
}

/** Tests that each declared wall is the enforced one, and stores the reports. */
export async function accept(
  policy: Path,
  options: Abortable & BackendOptions & { class?: string; listen?: string } = {},
): Promise<Acceptance> {
  return (await functions.call<Acceptance>("accept", { ...options, policy })).value;
}

/** Checks an audit log or a saved result, or rejects with the kind `not_verified`. */
export async function verify(
  path: Path,
  options: { floor?: Tier; class?: string; key?: Path; head?: string } = {},
): Promise<Verified> {
  return (await functions.call<Verified>("verify", { ...options, floor: options.floor ?? "process", path })).value;
}

/** The period of use to count. Text is a day, a time in UTC, or a time ago such as `"30d"`. */
export interface ReportOptions extends BackendOptions {
  since?: Date | string;
  until?: Date | string;
}

/** The page for reviewers, as HTML. */
export async function report(policy: Path, options: ReportOptions = {}): Promise<string> {
  const [since, until] = [options.since, options.until].map((when) => (when instanceof Date ? when.toISOString() : when));
  return (await functions.call<string>("report", { ...options, since, until, policy })).value;
}
