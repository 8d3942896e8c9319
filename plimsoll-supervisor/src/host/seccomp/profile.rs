//! A filter as data: the verdict on each system call.

use std::collections::BTreeMap;

/// What happens to a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The kernel carries it out.
    Allow,
    /// It fails with this errno.
    Fail(i32),
    /// The command's keeper decides.
    Broker,
}

/// The call does nothing, and returns 0.
pub const IGNORE: Verdict = Verdict::Fail(0);

/// A test on the low 32 bits of one argument, which is all that the kernel reads of an `int`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Test {
    pub(super) argument: u8,
    pub(super) mask: u32,
    pub(super) value: u32,
}

/// The verdict on each system call.
#[derive(Clone, Debug)]
pub struct Profile {
    pub(super) rules: BTreeMap<i64, Rule>,
    /// For each call that has no rule.
    pub(super) unlisted: Verdict,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Rule {
    /// `then` applies if all the tests of any one case hold.
    pub(super) cases: Vec<Vec<Test>>,
    pub(super) then: Verdict,
    pub(super) otherwise: Verdict,
}

impl Test {
    /// The argument is `value`.
    pub fn is(argument: u8, value: impl Into<i128>) -> Test {
        Test { argument, mask: u32::MAX, value: value.into() as u32 }
    }

    /// The argument has all of `bits`.
    pub fn has(argument: u8, bits: i32) -> Test {
        Test::masked(argument, bits, bits)
    }

    /// The argument's bits under `mask` are `value`.
    pub fn masked(argument: u8, mask: i32, value: i32) -> Test {
        Test { argument, mask: mask as u32, value: value as u32 }
    }
}

impl Profile {
    pub(super) fn new(unlisted: Verdict) -> Profile {
        Profile { rules: BTreeMap::new(), unlisted }
    }

    /// Gives these calls one verdict, whatever their arguments.
    pub fn always(&mut self, verdict: Verdict, calls: &[i64]) {
        for call in calls {
            self.when::<[Test; 0]>(*call, [], verdict, verdict);
        }
    }

    /// Gives `call` the verdict `then` in any of these cases, and `otherwise` in all others.
    pub fn when<Case: Into<Vec<Test>>>(
        &mut self,
        call: i64,
        cases: impl IntoIterator<Item = Case>,
        then: Verdict,
        otherwise: Verdict,
    ) {
        let cases = cases.into_iter().map(Into::into).collect();
        self.rules.insert(call, Rule { cases, then, otherwise });
    }

    /// Adds cases to those in which `call` gets its `then` verdict.
    pub fn also(&mut self, call: i64, cases: impl IntoIterator<Item = Test>) {
        self.rules
            .entry(call)
            .and_modify(|rule| rule.cases.extend(cases.into_iter().map(|t| vec![t])));
    }

    /// Adds a test to each of the cases in which `call` gets its `then` verdict.
    pub fn only_if(&mut self, call: i64, test: Test) {
        self.rules
            .entry(call)
            .and_modify(|rule| rule.cases.iter_mut().for_each(|case| case.push(test)));
    }

    /// Changes the verdict on `call` outside its cases.
    pub fn otherwise(&mut self, call: i64, verdict: Verdict) {
        self.rules.entry(call).and_modify(|rule| rule.otherwise = verdict);
    }
}
