// usage: node build.js [CARGO_FLAG]...
//
// Builds the native module for this host, and puts it into `dist`.
const { execFileSync } = require("node:child_process");
const { copyFileSync, mkdirSync } = require("node:fs");

const flags = ["build", "--locked", "--message-format=json-render-diagnostics", ...process.argv.slice(2)];
const messages = execFileSync("cargo", flags, {
  cwd: __dirname,
  encoding: "utf8",
  stdio: ["ignore", "pipe", "inherit"],
  maxBuffer: Infinity,
});
const built = messages
  .trim()
  .split("\n")
  .map((line) => JSON.parse(line))
  .find((message) => message.target?.name === "plimsoll_node");
mkdirSync(`${__dirname}/dist`, { recursive: true });
copyFileSync(built.filenames[0], `${__dirname}/dist/plimsoll.${process.platform}-${process.arch}.node`);
