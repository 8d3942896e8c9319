use super::control::{Control, Controls, Enforcement};
use super::tier::Tier;

/// The weakest wall that a caller accepts. Below it, nothing runs.
///
/// ```
/// # use plimsoll_core::{Control, Floor, Tier};
/// let floor = Floor::from(Tier::Container).enforced(Control::MEMORY);
/// assert_eq!(floor.tier(), Tier::Container);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Floor {
    tier: Tier,
    controls: Controls,
}

impl Floor {
    /// Also demands that `control` is enforced, not merely monitored.
    #[must_use]
    pub fn enforced(self, control: Control) -> Floor {
        self.with(control, Enforcement::Enforced)
    }

    /// Also demands that `control` is applied at least as strongly as `how`.
    #[must_use]
    pub fn with(mut self, control: Control, how: Enforcement) -> Floor {
        self.controls.raise(control, how);
        self
    }

    /// The lowest acceptable tier.
    pub fn tier(&self) -> Tier {
        self.tier
    }

    /// The controls demanded besides the tier.
    pub fn controls(&self) -> &Controls {
        &self.controls
    }

    /// The floor that demands all that either one does.
    pub(crate) fn raised_to(mut self, other: &Floor) -> Floor {
        self.tier = self.tier.max(other.tier);
        other.controls.iter().fold(self, |floor, (control, how)| floor.with(control.clone(), how))
    }

    /// Why a wall of this tier with these controls is below the floor, if it is.
    pub(crate) fn shortfall(&self, tier: Tier, controls: &Controls) -> Option<String> {
        if tier < self.tier {
            return Some(format!("the {tier} tier is below the {} floor", self.tier));
        }
        let (control, how) = self.controls.iter().find(|(c, how)| controls.get(c) < *how)?;
        Some(format!("the floor needs {control} to be {how}, and it is {}", controls.get(control)))
    }
}

impl From<Tier> for Floor {
    fn from(tier: Tier) -> Floor {
        Floor { tier, controls: Controls::default() }
    }
}
