//! `keystroke_federation._native`: the compiled part of the Python package. It converts arguments
//! and results, and leaves every decision to `fed-access`, `fed-model` and `fed-sim`.
//!
//! Doc comments on exported items are Python docstrings. Their types are in `_native.pyi`.

mod error;
mod logs;
mod metrics;
mod model;
mod profile;
mod reading;
mod sample;
mod simulation;
mod task;
mod watch;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::error::Error;
    #[pymodule_export]
    use crate::metrics::{compute_det_curve, compute_eer, compute_metrics};
    #[pymodule_export]
    use crate::model::{Model, compute_scores, embed};
    #[pymodule_export]
    use crate::profile::{Profile, Verdict, identify};
    #[pymodule_export]
    use crate::reading::{generate_corpus, read_corpus, read_sample, split_corpus};
    #[pymodule_export]
    use crate::sample::Sample;
    #[pymodule_export]
    use crate::simulation::run_simulation;
    #[pymodule_export]
    use crate::watch::{Decision, Watch};

    #[pymodule_init]
    fn init_module(module: &Bound<'_, PyModule>) -> PyResult<()> {
        // This holds the GIL, so it is as safe as an assignment to `os.environ`.
        fed_model::claim_threads();
        crate::logs::install_subscriber();
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
