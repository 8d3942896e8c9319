//! The same run from Rust, from Python and from Node. Each caller times itself, and is a process of its own, so that
//! all have waited alike and are equally cold.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use plimsoll::{Request, Tier};

use super::packages::python_with;
use super::{Fallible, Group, Rig, Sampler, TOP, timed};

/// It makes this program the Rust caller, for the tier that it names.
const RUST_CALLER: &str = "PLIMSOLL_BENCH_CALLER";

const PYTHON: &str = "
import asyncio, sys, time, plimsoll
tier, is_awaited = sys.argv[1], len(sys.argv) > 2
async def main():
    sandbox = (plimsoll.AsyncPlimsoll if is_awaited else plimsoll.Plimsoll)(tier, backend=tier)
    for _ in sys.stdin:
        began = time.perf_counter_ns()
        result = sandbox.run(['/bin/true'])
        assert (await result if is_awaited else result).success
        print(time.perf_counter_ns() - began, flush=True)
asyncio.run(main())";

/// Like bubblewrap, it is given no limits.
const SANDLOCK: &str = "
import sandlock, sys, time
sandbox = sandlock.Sandbox(fs_readable=['/usr', '/lib', '/lib64', '/bin'])
for _ in sys.stdin:
    began = time.perf_counter_ns()
    assert sandbox.run(['/bin/true']).success
    print(time.perf_counter_ns() - began, flush=True)";

const NODE: &str = "
const tier = process.argv[1];
const sandbox = new (require('./dist').Plimsoll)(tier, { backend: tier });
readline.createInterface(process.stdin).on('line', async () => {
  const began = process.hrtime.bigint();
  assert.ok((await sandbox.run(['/bin/true'])).success);
  console.log(String(process.hrtime.bigint() - began));
});";

pub(super) fn runs(rig: &Rig, group: &mut Group) -> Fallible<()> {
    let (venv, node) = (format!("{TOP}/target/bench-python"), format!("{TOP}/bindings/node"));
    let python = format!("{venv}/bin/python");
    let has_python = build(TOP, &["python3", "-m", "venv", &venv])
        && build(TOP, &[&python, "-m", "pip", "install", "--quiet", "./bindings/python"]);
    let has_node = build(&node, &["npm", "install", "--silent"])
        && build(&node, &["npm", "run", "--silent", "build"]);
    let sandlock = python_with("sandlock")
        .and_then(|python| caller(TOP, &[&python.to_string_lossy(), "-c", SANDLOCK]));
    group.add_peer("sandlock", sandlock);
    let own = std::env::current_exe()?.display().to_string();
    for (tier, _) in rig.tiers(&[Tier::Process, Tier::Container]) {
        let rust = caller(TOP, &["env", &format!("{RUST_CALLER}={tier}"), &own])?;
        group.add(format!("{tier}, Rust"), rust);
        let tier = tier.as_str();
        for (name, is_built, folder, words) in [
            ("Python", has_python, TOP, &[&*python, "-c", PYTHON, tier][..]),
            ("Python with asyncio", has_python, TOP, &[&python, "-c", PYTHON, tier, "awaited"]),
            ("Node", has_node, &node, &["node", "-e", NODE, tier]),
        ] {
            let sampler =
                if is_built { caller(folder, words) } else { Err("it does not build".into()) };
            group.add_peer(&format!("{tier}, {name}"), sampler);
        }
    }
    Ok(())
}

/// Returns at once, unless this process is the Rust caller.
#[expect(clippy::exit, reason = "that process has no other job")]
pub(super) fn serve(rig: &Rig) -> Fallible<()> {
    let Ok(tier) = std::env::var(RUST_CALLER) else { return Ok(()) };
    let (_, sandbox) = rig.tiers(&[tier.parse()?]).pop().ok_or("its tier does not launch")?;
    for _ in std::io::stdin().lines() {
        let took = rig.runtime.block_on(timed(sandbox.run(Request::new("/bin/true"))))?;
        writeln!(std::io::stdout(), "{}", took.as_nanos())?;
    }
    std::process::exit(0)
}

fn build(folder: &str, words: &[&str]) -> bool {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(folder).stdout(std::io::stderr());
    command.status().is_ok_and(|status| status.success())
}

/// For each line of its input, it makes one run and prints the nanoseconds that this took.
struct Caller(Child);

impl Drop for Caller {
    fn drop(&mut self) {
        // Waiting closes its input first, which ends it.
        let _ = self.0.wait();
    }
}

fn caller(folder: &str, words: &[&str]) -> Fallible<Sampler> {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut caller = Caller(command.spawn()?);
    let mut lines = BufReader::new(caller.0.stdout.take().ok_or("no pipe")?).lines();
    Ok(Box::new(move || {
        let caller = &mut caller;
        writeln!(caller.0.stdin.as_mut().ok_or("no pipe")?)?;
        Ok(Duration::from_nanos(lines.next().ok_or("it has ended")??.parse()?))
    }))
}
