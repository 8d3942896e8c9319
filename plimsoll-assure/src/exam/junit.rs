use maud::{PreEscaped, html};

use super::grades::{Grade, Grades, Verdict};

impl Grades {
    /// The grades as JUnit XML. Each case has its tier as a property.
    pub fn to_junit(&self) -> String {
        let errors = self.cases.iter().filter(|case| case.verdict == Verdict::Error).count();
        let tests = self.cases.len();
        let exam = text(&self.exam);
        let seconds = |case: &Grade| case.usage.unwrap_or_default().wall().as_secs_f64();
        let time = format!("{:.3}", self.cases.iter().map(seconds).sum::<f64>());
        let xml = html! {
            (PreEscaped("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"))
            testsuites {
                testsuite name=(exam) tests=(tests) failures=(tests - self.score - errors) errors=(errors) time=(time) {
                    properties { property name="floor" value=(self.floor) {} }
                    @for case in &self.cases {
                        "\n"
                        testcase name=(text(&case.name)) classname=(exam) time=(format!("{:.3}", seconds(case))) {
                            @if let Some(tier) = case.tier { properties { property name="tier" value=(tier) {} } }
                            @match case.verdict {
                                Verdict::Pass => {}
                                Verdict::Error => error type="error" message=(text(&case.detail)) {},
                                verdict => failure type=(verdict.to_string().replace(' ', "_")) message=(text(&case.detail)) {},
                            }
                        }
                    }
                }
            }
            "\n"
        };
        xml.into_string()
    }
}

/// XML cannot hold most control characters, however they are escaped.
fn text(raw: &str) -> String {
    raw.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
}
