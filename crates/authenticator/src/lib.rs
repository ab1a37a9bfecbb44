//! On-device authentication by keystroke dynamics. May import `fed-keystrokes`, `fed-model`,
//! `fed-shell`, `fed-storage` and `fed-training`; never a federation crate, tokio or clap.
//!
//! | To | Use |
//! |---|---|
//! | enrol a user on free text or on a fixed phrase | [`Profile::enrol`], [`Profile::add`] |
//! | keep templates for several keyboards | [`Profile::add_on_keyboard`], [`Verifier::for_keyboard`] |
//! | update a profile from accepted typing | [`Profile::adapt`] |
//! | keep typing, and move a profile to another model | [`RetainedTyping`], [`Profile::migrate`] |
//! | verify a sample (1:1) | [`Verifier::verify`] |
//! | identify a sample (open-set 1:N) | [`identify`] |
//! | authenticate an event stream continuously | [`Watch`] |
//!
//! Typing is a second factor, not a password. This example is `examples/guard.rs`:
//!
//! ```no_run
#![doc = include_str!("../examples/guard.rs")]
//! ```

mod adaptation;
mod enrolment;
mod error;
mod events;
mod fixed_text;
mod free_text;
mod identify;
mod key_basis;
mod keyboard;
mod migration;
mod models;
mod probe;
mod profile;
mod replay;
mod retention;
mod storage;
mod verdict;
mod verify;
mod watch;

pub use enrolment::Enrolled;
pub use error::{Error, Result};
pub use events::{Event, Recording};
pub use fed_biometrics::{Far, Flaw};
pub use identify::{Identity, identify, identify_with_basis};
pub use keyboard::KeyboardName;
pub use migration::{Migration, ValidationErrors};
pub use models::Models;
pub use profile::Profile;
pub use replay::ReplayLog;
pub use retention::{RetainedTyping, RetentionLimits};
pub use verdict::{KeyRange, Refusal, Verdict};
pub use verify::Verifier;
pub use watch::{Decision, RecentTyping, State, Watch, WatchSnapshot};
