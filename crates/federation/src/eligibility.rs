//! The steps to which a client's limits across runs still let it contribute.

use fed_secagg::Step;

/// The default allows every step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Eligibility {
    pub declines_rounds: bool,
    pub declines_statistics: bool,
}

impl Eligibility {
    pub fn allows_step(self, step: Step) -> bool {
        match step {
            Step::Round(_) => !self.declines_rounds,
            Step::STATISTICS => !self.declines_statistics,
            Step::VALIDATION => true,
        }
    }
}
