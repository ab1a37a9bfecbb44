//! Sets up a process's threads for training.

use std::env;

/// Disables candle's thread pool in favour of rayon's. Call it first in `main`, before any thread starts.
///
/// candle dispatches large additions, autograd's among them, to one spinning pool behind a mutex. When
/// every core is already training, each addition then waits for a time slice. It also counts the
/// cores again for each product. Only environment variables disable either. The call
/// affects speed, not results.
pub fn claim_threads() {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let rayon = env::var("RAYON_NUM_THREADS").unwrap_or(cores.to_string());
    // SAFETY: the process has one thread, so nothing reads the environment meanwhile.
    unsafe {
        env::set_var("CANDLE_NUM_THREADS", "1");
        env::set_var("RAYON_NUM_THREADS", rayon);
    }
    crate::allocator::raise_malloc_thresholds();
}
