//! Turns a profile into one BPF program.
//!
//! seccompiler compiles each call's tests. It would chain the calls in a line and give them one
//! action, and the kernel takes time in proportion to that line to install it. So the calls are
//! found by a binary search over runs of numbers that share a rule.

use std::io;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use super::{Profile, Rule, Test, Verdict};

const JUMP: u16 = (libc::BPF_JMP | libc::BPF_JA) as u16;
const JUMP_IF_AT_LEAST: u16 = (libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K) as u16;
const RETURN: u16 = (libc::BPF_RET | libc::BPF_K) as u16;
/// seccompiler's programs start by killing a caller of another architecture, and then load the number.
const ARCHITECTURE_CHECK: usize = 3;

const UNKNOWN: Verdict = Verdict::Fail(libc::ENOSYS);

impl Profile {
    /// The program, as the kernel takes it.
    pub fn compile(&self) -> io::Result<Vec<u8>> {
        let mut runs = vec![(0, constant(UNKNOWN))];
        for (call, rule) in &self.0 {
            let body = match rule.cases.is_empty() {
                true => constant(rule.otherwise),
                false => {
                    tests(*call, rule).map_err(io::Error::other)?.split_off(ARCHITECTURE_CHECK)
                }
            };
            runs.pop_if(|(first, _)| i64::from(*first) == *call);
            if runs.last().is_none_or(|(_, before)| *before != body) {
                runs.push((*call as u32, body));
            }
            // The last run takes in x32's numbers too.
            runs.push((*call as u32 + 1, constant(UNKNOWN)));
        }

        let any = Rule { cases: Vec::new(), then: Verdict::Allow, otherwise: UNKNOWN };
        let mut program = tests(0, &any).map_err(io::Error::other)?;
        program.truncate(ARCHITECTURE_CHECK + 1);
        program.extend(search(&runs));
        let bytes = |step: sock_filter| {
            let ([a, b], [c, d, e, f]) = (step.code.to_ne_bytes(), step.k.to_ne_bytes());
            [a, b, step.jt, step.jf, c, d, e, f]
        };
        Ok(program.into_iter().flat_map(bytes).collect())
    }
}

fn search(runs: &[(u32, BpfProgram)]) -> BpfProgram {
    if let [(_, body)] = runs {
        return body.clone();
    }
    let (low, high) = runs.split_at(runs.len() / 2);
    let (first_high, low) = (high[0].0, search(low));
    let branch = |jt, jf| sock_filter { code: JUMP_IF_AT_LEAST, jt, jf, k: first_high };
    let skip_low = match u8::try_from(low.len()) {
        Ok(length) => vec![branch(length, 0)],
        Err(_) => vec![branch(0, 1), sock_filter { code: JUMP, jt: 0, jf: 0, k: low.len() as u32 }],
    };
    [skip_low, low, search(high)].concat()
}

fn constant(verdict: Verdict) -> BpfProgram {
    vec![with_broker(sock_filter { code: RETURN, jt: 0, jf: 0, k: action(verdict).into() })]
}

fn tests(call: i64, rule: &Rule) -> Result<BpfProgram, seccompiler::BackendError> {
    let condition = |Test { argument, mask, value }: &Test| {
        let how = match *mask {
            u32::MAX => SeccompCmpOp::Eq,
            mask => SeccompCmpOp::MaskedEq(mask.into()),
        };
        SeccompCondition::new(*argument, SeccompCmpArgLen::Dword, how, (*value).into())
    };
    let case = |tests: &Vec<Test>| {
        SeccompRule::new(tests.iter().map(condition).collect::<Result<_, _>>()?)
    };
    let rules = [(call, rule.cases.iter().map(case).collect::<Result<_, _>>()?)];
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter =
        SeccompFilter::new(rules.into(), action(rule.otherwise), action(rule.then), architecture)?;
    Ok(BpfProgram::try_from(filter)?.into_iter().map(with_broker).collect())
}

/// seccompiler has no action for notifications, so `Trace` stands in until [`with_broker`].
fn action(verdict: Verdict) -> SeccompAction {
    match verdict {
        Verdict::Allow => SeccompAction::Allow,
        Verdict::Fail(errno) => SeccompAction::Errno(errno as u32),
        Verdict::Broker => SeccompAction::Trace(0),
    }
}

fn with_broker(step: sock_filter) -> sock_filter {
    let traces = step.code == RETURN && step.k == libc::SECCOMP_RET_TRACE;
    if traces { sock_filter { k: libc::SECCOMP_RET_USER_NOTIF, ..step } } else { step }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs the few instructions that the compiler emits on a `struct seccomp_data`.
    fn run(program: &[u8], call: u32, architecture: u32, arguments: [u32; 6]) -> u32 {
        let mut data = vec![call, architecture, 0, 0];
        // The high halves are set, to show that they are never read.
        data.extend(arguments.into_iter().flat_map(|low| [low, 0xdead]));
        let (mut at, mut value) = (0, 0);
        loop {
            let step = &program[at * 8..][..8];
            let k = u32::from_ne_bytes(step[4..].try_into().unwrap());
            let branch = |taken| usize::from(if taken { step[2] } else { step[3] });
            at += 1;
            match u16::from_ne_bytes([step[0], step[1]]) {
                0x20 => value = data[k as usize / 4],
                0x54 => value &= k,
                0x15 => at += branch(value == k),
                JUMP_IF_AT_LEAST => at += branch(value >= k),
                JUMP => at += k as usize,
                RETURN => return k,
                other => panic!("unexpected instruction {other:#x}"),
            }
        }
    }

    #[test]
    fn the_program_gives_every_call_the_verdict_of_its_profile() {
        let mut profile = Profile::isolated(false);
        profile.otherwise(libc::SYS_fchmod, Verdict::Broker);
        let program = profile.compile().unwrap();
        let native = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };

        for call in (0..1024).chain([0x4000_0000, 0x4000_0001, u32::MAX]) {
            let rule = profile.0.get(&call.into());
            let satisfying = rule.into_iter().flat_map(|rule| &rule.cases).map(|case| {
                let mut arguments = [0; 6];
                case.iter().for_each(|test| arguments[test.argument as usize] |= test.value);
                arguments
            });
            for arguments in satisfying.chain([[0; 6], [1; 6], [u32::MAX; 6]]) {
                let holds =
                    |test: &Test| arguments[test.argument as usize] & test.mask == test.value;
                let verdict = rule.map_or(UNKNOWN, |rule| {
                    let matched = rule.cases.iter().any(|case| case.iter().all(holds));
                    if matched { rule.then } else { rule.otherwise }
                });
                assert_eq!(
                    run(&program, call, native, arguments),
                    constant(verdict)[0].k,
                    "{call}"
                );
            }
        }
        assert_eq!(run(&program, 0, 0x4000_0003, [0; 6]), libc::SECCOMP_RET_KILL_PROCESS);
    }
}
