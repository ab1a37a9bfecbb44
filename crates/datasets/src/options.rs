//! Options that resolve what a file leaves ambiguous.

use std::num::NonZeroUsize;

use fed_keystrokes::KeyCodeSet;
use regex::Regex;
use strum::{EnumMessage, IntoStaticStr, VariantArray};

/// Each field but the last is the flag of its name, which `fed_cli::ReadArgs` documents.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    pub format: Option<FormatName>,
    pub key_codes: Option<KeyCodeSet>,
    pub corpus: Option<String>,
    pub user: Option<String>,
    pub files: Option<String>,
    pub user_level: Option<NonZeroUsize>,
    pub user_pattern: Option<Regex>,
    pub columns: Vec<(Role, String)>,
    pub time_unit: Option<TimeUnit>,
    pub down_value: Option<u8>,
    pub date_order: Option<DateOrder>,
    pub sample_keys: Option<NonZeroUsize>,
    pub skip_checks: bool,
    /// Reads forgeries into [`crate::LoadedDataset::forgeries`], instead of skipping them.
    pub with_forgeries: bool,
}

/// A value of `--format`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, EnumMessage, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum FormatName {
    Lsia,
    Aalto,
    Klicke,
    Cmu,
    #[strum(to_string = "bb-mas", serialize = "bbmas")]
    BbMas,
    Buffalo,
    #[strum(
        to_string = "clarkson",
        serialize = "clarkson-ii",
        serialize = "clarkson2"
    )]
    Clarkson,
    Keyrecs,
    Emosurv,
    Neuroqwerty,
    Inputlog,
    Evtest,
    #[strum(to_string = "events", serialize = "event-lines")]
    Events,
    Phrase,
    #[strum(to_string = "table", serialize = "generic")]
    Table,
    Shard,
}

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, EnumMessage, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    Key,
    /// Whether an event is a press or a release.
    Direction,
    /// When an event happened.
    Time,
    /// When the key went down.
    Down,
    /// When the key came up.
    Up,
    Hold,
    /// From the previous press to this one.
    Flight,
    /// From the previous release to this press.
    Gap,
    /// From this press to the next.
    NextFlight,
    User,
    Session,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, EnumMessage, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum TimeUnit {
    S,
    Ms,
    Us,
    /// 100 ns, as Windows and .NET count
    Ticks,
    Ns,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoStaticStr, EnumMessage, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum DateOrder {
    /// Month first
    #[default]
    Mdy,
    /// Day first
    Dmy,
}

impl TimeUnit {
    pub(crate) fn to_ms(self) -> f64 {
        match self {
            TimeUnit::S => 1e3,
            TimeUnit::Ms => 1.0,
            TimeUnit::Us => 1e-3,
            TimeUnit::Ticks => 1e-4,
            TimeUnit::Ns => 1e-6,
        }
    }

    pub(crate) fn get_name(self) -> &'static str {
        match self {
            TimeUnit::S => "seconds",
            TimeUnit::Ms => "milliseconds",
            TimeUnit::Us => "microseconds",
            TimeUnit::Ticks => "ticks of 100 ns",
            TimeUnit::Ns => "nanoseconds",
        }
    }
}

/// A value as written on the command line.
pub(crate) fn get_flag_value(value: &(impl Into<&'static str> + Copy)) -> &'static str {
    (*value).into()
}
