import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";

import { Plimsoll, images, snapshots } from "plimsoll-sandbox";

import { needs } from "./watching.mjs";

const folder = mkdtempSync(join(tmpdir(), "copies-"));
process.env.PLIMSOLL_STORE = join(folder, "store");
after(() => rmSync(folder, { recursive: true }));

test("a changed root is snapshot, saved and exported", needs("container"), async (t) => {
  mkdirSync(join(folder, "root"));
  writeFileSync(join(folder, "root/note"), "image");
  await images.import(join(folder, "root"), "base");
  const sandbox = new Plimsoll("container");
  const open = async (options) => {
    const session = await sandbox.session({ ...options, scratchOnDisk: true });
    t.after(() => session.close());
    return session;
  };
  const session = await open({ image: "base", writableRoot: true });
  await session.asUser("root").writeFile("/note", "changed");
  const [snapshot, digest] = [await session.snapshot(), await session.saveImage("saved")];
  for (const start of [{ snapshot }, { image: digest }]) {
    assert.equal(await (await open(start)).readFile("/note", "utf8"), "changed");
  }
  await images.export("saved", join(folder, "saved.tar"));
  assert.ok(statSync(join(folder, "saved.tar")).size > 0);
  await snapshots.remove(snapshot);
  assert.deepEqual(await snapshots.list(), []);
});

test("a fork keeps variables and jobs", needs("kernel"), async (t) => {
  const session = await new Plimsoll("kernel").session();
  t.after(() => session.close());
  await session.eval("n = 6");
  const job = await session.background(["cat"], { keepStdinOpen: true });
  const copy = await session.fork({ controls: { memory_forks: "enforced" } });
  t.after(() => copy.close());
  assert.equal((await copy.eval("n *= 7; n")).value, "42");
  assert.equal((await session.eval("n")).value, "6");
  const forked = copy.forkedJob(job.id);
  await forked.write("here");
  assert.equal((await forked.wait()).stdoutText, "here");
});

test("a template gives snippets, scripts and sessions", needs("container"), async (t) => {
  const template = await new Plimsoll("container").template({ imports: ["statistics"], memory: "256MiB" });
  const pool = await template.pool(1);
  assert.equal((await template.eval("statistics.left = 1; statistics.mean([41, 43])")).value, "42");
  await pool.close();
  const script = "import sys; print(hasattr(sys.modules['statistics'], 'left'), input())";
  const run = await template.run(["python3", "x.py"], { files: { "x.py": script }, stdin: "in" });
  assert.deepEqual([run.stdoutText, run.evidence.launch], ["False in\n", "from a template"]);
  const session = await template.session();
  t.after(() => session.close());
  await template.close();
  assert.equal((await session.eval("statistics.__name__")).value, "'statistics'");
  await assert.rejects(template.eval("1"), { kind: "closed" });
});
