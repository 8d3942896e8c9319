// Looks at the host from outside the package, and says which tiers can be tested.
import assert from "node:assert/strict";
import { randomInt } from "node:crypto";
import { mkdtempSync, readFileSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { setTimeout } from "node:timers/promises";

import { doctor } from "plimsoll-sandbox";

const checks = await doctor();

/** The options of a test that is skipped if the tier cannot launch, unless CI requires it. */
export function needs(tier) {
  const { backend, reason } = checks.find((check) => check.tier === tier);
  const isRequired = process.env.PLIMSOLL_REQUIRE?.split(",").includes(backend);
  return { skip: !isRequired && (reason ?? false), timeout: 120_000 };
}

export function folder(test) {
  const path = mkdtempSync(`${tmpdir()}/plimsoll-test-`);
  test.after(() => rmSync(path, { recursive: true }));
  return path;
}

export async function until(condition) {
  const deadline = performance.now() + 20_000;
  while (!condition()) {
    assert.ok(performance.now() < deadline, `it did not happen: ${condition}`);
    await setTimeout(10);
  }
}

function ofEachProcess(name) {
  return readdirSync("/proc").flatMap((id) => {
    try {
      return /^\d+$/.test(id) ? [readFileSync(`/proc/${id}/${name}`, "utf8")] : [];
    } catch {
      return [];
    }
  });
}

/** A long sleep that can be told from every other process. */
export class Marker {
  argv = ["sleep", `600.${randomInt(1e12)}`];
  isRunning = () => ofEachProcess("cmdline").includes(`${this.argv.join("\0")}\0`);
  started = () => until(this.isRunning);
  ended = () => until(() => !this.isRunning());
}

export const descriptors = () => readdirSync("/proc/self/fd").length;

export const children = () =>
  ofEachProcess("stat").filter((stat) => Number(stat.split(") ").at(-1).split(" ")[1]) === process.pid).length;
