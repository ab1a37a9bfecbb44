use std::fmt;

use serde::{Deserialize, Serialize};

/// The duration and traffic of one step.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Cost {
    /// Without the simulator's evaluation.
    pub seconds: f64,
    pub bytes_up: u64,
    pub bytes_down: u64,
}

impl fmt::Display for Cost {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (up, down) = (self.bytes_up as f64 / 1e6, self.bytes_down as f64 / 1e6);
        write!(
            formatter,
            "{:.2} s, {up:.1} MB up, {down:.1} MB down",
            self.seconds
        )
    }
}
