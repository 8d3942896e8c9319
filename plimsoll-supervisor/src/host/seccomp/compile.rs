//! Turns a profile into one BPF program.
//!
//! The kernel takes time in proportion to a program's length to install it, at every launch. seccompiler
//! would chain the calls in a line, with some ten instructions for each test. So it supplies the check of
//! the architecture and the actions. The calls are found by a binary search over runs of numbers that
//! share a rule, and the program is written from its end, so that branches can share their returns.

use std::io;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, sock_filter};

use super::profile::{Profile, Rule, Test, Verdict};

const LOAD: u16 = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16;
const AND: u16 = (libc::BPF_ALU | libc::BPF_AND | libc::BPF_K) as u16;
const JUMP: u16 = (libc::BPF_JMP | libc::BPF_JA) as u16;
const JUMP_IF_EQUAL: u16 = (libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K) as u16;
const JUMP_IF_AT_LEAST: u16 = (libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K) as u16;
const RETURN: u16 = (libc::BPF_RET | libc::BPF_K) as u16;
/// seccompiler's programs start by killing a caller of another architecture.
const ARCHITECTURE_CHECK: usize = 3;
/// A branch reaches 255 instructions, and a second detour may still come between.
const REACH: usize = 250;

/// The instructions so far, the last one first. A label is an index into it.
#[derive(Default)]
struct Backwards(BpfProgram);

impl Profile {
    /// The program, as the kernel takes it.
    pub fn compile(&self) -> io::Result<Vec<u8>> {
        let unknown = Rule { cases: Vec::new(), then: self.unlisted, otherwise: self.unlisted };
        let mut runs = vec![(0, &unknown)];
        for (call, rule) in &self.rules {
            runs.pop_if(|(first, _)| i64::from(*first) == *call);
            if runs.last().is_none_or(|(_, before)| *before != rule) {
                runs.push((*call as u32, rule));
            }
            // The last run takes in x32's numbers too.
            runs.push((*call as u32 + 1, &unknown));
        }
        let mut body = Backwards::default();
        let start = body.search(&runs);
        body.lead_to(start);
        body.push(LOAD, 0);

        let architecture = std::env::consts::ARCH.try_into().map_err(io::Error::other)?;
        let empty = SeccompFilter::new(
            [].into(),
            SeccompAction::KillProcess,
            SeccompAction::Allow,
            architecture,
        );
        let check = empty.and_then(BpfProgram::try_from).map_err(io::Error::other)?;
        let bytes = |step: sock_filter| {
            let ([a, b], [c, d, e, f]) = (step.code.to_ne_bytes(), step.k.to_ne_bytes());
            [a, b, step.jt, step.jf, c, d, e, f]
        };
        Ok(check
            .into_iter()
            .take(ARCHITECTURE_CHECK)
            .chain(body.0.into_iter().rev())
            .flat_map(bytes)
            .collect())
    }
}

impl Backwards {
    fn search(&mut self, runs: &[(u32, &Rule)]) -> usize {
        if let [(_, rule)] = runs {
            return self.judge(rule);
        }
        let (low, high) = runs.split_at(runs.len() / 2);
        let above = self.search(high);
        let below = self.search(low);
        self.branch(JUMP_IF_AT_LEAST, high[0].0, above, below)
    }

    fn judge(&mut self, rule: &Rule) -> usize {
        let mut next = self.give(rule.otherwise);
        let then = self.give(rule.then);
        for (index, case) in rule.cases.iter().enumerate().rev() {
            // After a case with one test, the next finds that argument still loaded.
            let loaded = match index.checked_sub(1).map(|before| &rule.cases[before][..]) {
                Some([only]) => Some((only.argument, only.mask)),
                _ => None,
            };
            let mut passed = then;
            for (position, Test { argument, mask, value }) in case.iter().enumerate().rev() {
                passed = self.branch(JUMP_IF_EQUAL, *value, passed, next);
                if position > 0 || loaded != Some((*argument, *mask)) {
                    (*mask != u32::MAX).then(|| self.push(AND, *mask));
                    // The low half of the argument, on a little-endian machine.
                    passed = self.push(LOAD, 16 + 8 * u32::from(*argument));
                }
            }
            next = passed;
        }
        next
    }

    fn give(&mut self, verdict: Verdict) -> usize {
        let action = action(verdict);
        let near = self.0.iter().enumerate().rev().take(REACH / 2);
        let mut same = near.filter(|(_, step)| (step.code, step.k) == (RETURN, action));
        same.next().map(|(label, _)| label).unwrap_or_else(|| self.push(RETURN, action))
    }

    fn branch(&mut self, code: u16, k: u32, yes: usize, no: usize) -> usize {
        let labels = [yes, no]
            .map(|label| if self.0.len() - label > REACH { self.lead_to(label) } else { label });
        let [jt, jf] = labels.map(|label| (self.0.len() - label - 1) as u8);
        self.0.push(sock_filter { code, jt, jf, k });
        self.0.len() - 1
    }

    /// Makes the foremost instruction one that leads to `label`.
    fn lead_to(&mut self, label: usize) -> usize {
        match self.0.len() - label - 1 {
            0 => label,
            distance => self.push(JUMP, distance as u32),
        }
    }

    fn push(&mut self, code: u16, k: u32) -> usize {
        self.0.push(sock_filter { code, jt: 0, jf: 0, k });
        self.0.len() - 1
    }
}

fn action(verdict: Verdict) -> u32 {
    match verdict {
        Verdict::Allow => SeccompAction::Allow.into(),
        Verdict::Fail(errno) => SeccompAction::Errno(errno as u32).into(),
        Verdict::Broker => libc::SECCOMP_RET_USER_NOTIF,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(program: &[u8], call: u32, architecture: u32, arguments: [u32; 6]) -> u32 {
        // The high halves are set, to show that they are never read.
        let arguments = arguments.map(|low| 0xdead << 32 | u64::from(low));
        crate::wire::run_filter(program, architecture, call, arguments).unwrap()
    }

    #[test]
    fn the_program_gives_every_call_the_verdict_of_its_profile() {
        let mut profile = Profile::isolated(false);
        profile.otherwise(libc::SYS_fchmod, Verdict::Broker);
        // Long enough that branches cannot reach their ends directly.
        profile.also(libc::SYS_ioctl, (1000..1600).map(|request| Test::is(1, request)));
        let program = profile.compile().unwrap();
        let native = crate::wire::NATIVE_ARCHITECTURE;

        for call in (0..1024).chain([0x4000_0000, 0x4000_0001, u32::MAX]) {
            let rule = profile.rules.get(&call.into());
            let satisfying = rule.into_iter().flat_map(|rule| &rule.cases).map(|case| {
                let mut arguments = [0; 6];
                for test in case.iter() {
                    arguments[test.argument as usize] |= test.value;
                }
                arguments
            });
            for arguments in satisfying.chain([[0; 6], [1; 6], [u32::MAX; 6]]) {
                let holds =
                    |test: &Test| arguments[test.argument as usize] & test.mask == test.value;
                let verdict = rule.map_or(Verdict::Fail(libc::ENOSYS), |rule| {
                    let matched = rule.cases.iter().any(|case| case.iter().all(holds));
                    if matched { rule.then } else { rule.otherwise }
                });
                assert_eq!(run(&program, call, native, arguments), action(verdict), "{call}");
            }
        }
        assert_eq!(run(&program, 0, 0x4000_0003, [0; 6]), libc::SECCOMP_RET_KILL_PROCESS);
    }
}
