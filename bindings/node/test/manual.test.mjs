// Checks the types of the manual's examples, and runs them. Those of one page run as one program.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import { folder, needs } from "./watching.mjs";

const own = fileURLToPath(new URL("..", import.meta.url));

for (const page of ["README.md", "../../docs/typescript.md"]) {
  test(`the examples of ${page}`, needs("container"), (t) => {
    const examples = [...readFileSync(`${own}/${page}`, "utf8").matchAll(/^```ts\n(.*?)^```/gms)].map((match) => match[1]);
    assert.ok(examples.length > 0);
    const cwd = folder(t);
    mkdirSync(`${cwd}/node_modules`);
    mkdirSync(`${cwd}/data`);
    symlinkSync(own, `${cwd}/node_modules/plimsoll-sandbox`);
    writeFileSync(`${cwd}/page.mts`, examples.join("\n"));
    const tsc = [`${own}/node_modules/.bin/tsc`, "--strict", "--target", "es2022", "--module", "node16", "page.mts"];
    for (const words of [tsc, ["page.mjs"]]) {
      const { status, stdout, stderr } = spawnSync(process.execPath, words, { cwd, encoding: "utf8" });
      assert.equal(status, 0, stdout + stderr);
    }
  });
}
