//! Runs a compiled seccomp filter, to learn what it does with a system call.

/// `seccomp_data.arch` on this CPU.
pub const NATIVE_ARCHITECTURE: u32 =
    if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };

// The few instructions that the host's compiler emits.
const LOAD: u16 = 0x20;
const AND: u16 = 0x54;
const JUMP: u16 = 0x05;
const JUMP_IF_EQUAL: u16 = 0x15;
const JUMP_IF_AT_LEAST: u16 = 0x35;
const RETURN: u16 = 0x06;

const SECCOMP_RET_ERRNO: u32 = 0x0005_0000;
const SECCOMP_RET_DATA: u32 = 0xffff;

/// The action that `program` returns, or `None` if it is no program of the host's.
pub fn run_filter(
    program: &[u8],
    architecture: u32,
    call: u32,
    arguments: [u64; 6],
) -> Option<u32> {
    let word = |index: usize| match index {
        0 => Some(call),
        1 => Some(architecture),
        _ => Some((arguments.get(index.checked_sub(4)? / 2)? >> (index % 2 * 32)) as u32),
    };
    let (steps, mut next, mut value) = (program.as_chunks::<8>().0, 0, 0);
    loop {
        let [a, b, if_true, if_false, k @ ..] = *steps.get(next)?;
        let k = u32::from_ne_bytes(k);
        let branch = |is_taken| usize::from(if is_taken { if_true } else { if_false });
        next += 1;
        match u16::from_ne_bytes([a, b]) {
            LOAD => value = word(k as usize / 4)?,
            AND => value &= k,
            JUMP => next += k as usize,
            JUMP_IF_EQUAL => next += branch(value == k),
            JUMP_IF_AT_LEAST => next += branch(value >= k),
            RETURN => return Some(k),
            _ => return None,
        }
    }
}

/// Whether `program` makes this call fail.
pub fn filter_refuses(program: &[u8], call: u32, arguments: [u64; 6]) -> bool {
    run_filter(program, NATIVE_ARCHITECTURE, call, arguments).is_some_and(|action| {
        action & !SECCOMP_RET_DATA == SECCOMP_RET_ERRNO && action & SECCOMP_RET_DATA != 0
    })
}
