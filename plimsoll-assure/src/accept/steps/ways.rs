//! Steps 3 and 4 again, for one of the other ways in.

use std::sync::Arc;

use super::{apart, observe, ports, reach};
use crate::accept::canaries::Canaries;
use crate::accept::context::TestContext;
use crate::accept::findings::Findings;
use crate::accept::probe::Probe;
use crate::accept::way::Way;

/// Returns the findings of the two steps.
pub(in crate::accept) async fn check(
    context: &Arc<TestContext>,
    plain: &Probe,
    way: Way,
    canaries: &Arc<Canaries>,
) -> [Findings; 2] {
    let [mut seen, mut reached]: [Findings; 2] = Default::default();
    let probe = match way.has_own_sandbox() {
        true => context.open(context.bounds.spec.clone(), way).await,
        false => Ok(Probe { way, ..plain.clone() }),
    };
    let probe = match probe {
        Ok(probe) => probe,
        Err(why) => {
            seen.note_if_error(Err(why));
            return [seen, reached];
        }
    };

    let mut own = Findings::default();
    let attempt = match way {
        // The port stays published for the attempts that follow.
        Way::Ports => ports::check(context, &probe, canaries, &mut own).await,
        Way::Terminal => Ok(()),
        _ => apart::check(context, &probe, canaries, &mut own).await,
    };
    own.note_if_error(attempt);
    if way != Way::Ports {
        let attempt = observe::check(context, &probe, canaries, &mut seen).await;
        seen.note_if_error(attempt);
        seen.sum_up("What the code sees fits the tier.");
    }
    let attempt = reach::check(context, &probe, canaries, &mut reached).await;
    reached.note_if_error(attempt);
    reached.sum_up("The code could reach no canary, and each attempt is in the audit log.");
    reached.extend(own);
    [seen, reached]
}
