//! Keys, key events, samples, corpora and synthetic users. It does no I/O, and imports no other crate
//! of this workspace.

mod clock;
mod corpus;
mod key;
mod pairing;
mod press;
mod synthetic;

pub use clock::estimate_clock_resolution_ms;
pub use corpus::{Corpus, Forgery, User};
pub use key::{Key, KeyBasis, KeyCodeSet, KeyConvention, LayoutConverter, get_only_character};
pub use pairing::{Direction, KeyEvent, Pairer, PairingAnomalies};
pub use press::{Millis, Press, Sample};
pub use synthetic::{Language, Synthetic};
