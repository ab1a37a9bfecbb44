//! The precision of matrix products in training. Inference is always in f32, so that a sample
//! gets the same score on every processor.

use std::cell::Cell;
use std::sync::OnceLock;

/// The type of a product's factors. Sums, weights and the optimizer's state are always f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precision {
    F32,
    /// On CUDA, and on a CPU with AVX-512 BF16. Elsewhere it means f32.
    #[default]
    Bf16,
}

static PROCESS_PRECISION: OnceLock<Precision> = OnceLock::new();

thread_local! {
    static THREAD_PRECISION: Cell<Option<Precision>> = const { Cell::new(None) };
}

impl Precision {
    /// Sets the precision of training for the whole process. Later calls have no effect.
    pub fn select(self) {
        PROCESS_PRECISION.get_or_init(|| self);
    }

    /// Overrides the process's precision for the blocks that `operation` applies on this thread, and
    /// for their backward passes.
    pub fn scope<T>(self, operation: impl FnOnce() -> T) -> T {
        let previous = THREAD_PRECISION.replace(Some(self));
        let result = operation();
        THREAD_PRECISION.set(previous);
        result
    }

    /// The precision of a pass that starts on this thread.
    pub(crate) fn for_pass(is_training: bool) -> Self {
        let selected = THREAD_PRECISION.get().or(PROCESS_PRECISION.get().copied());
        if is_training {
            selected.unwrap_or_default()
        } else {
            Self::F32
        }
    }
}
