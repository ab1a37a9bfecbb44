//! What a format's reader hands to the sample builder.

use fed_keystrokes::KeyCodeSet;
use indexmap::{IndexMap, IndexSet};

use crate::diagnostics::MAX_EXAMPLE_COUNT;
use crate::normalize::{fold_width, normalize_name, normalize_word, trim_name};
use crate::options::TimeUnit;
use crate::parsed_file::Format;
use crate::records::key_cell::{KeyCell, parse_integer};

/// What the two values of a [`Record`] are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RecordKind {
    /// The time of an event whose direction is its [`EventType`].
    Events,
    /// The time of a press, whose release is not recorded.
    Presses,
    /// Down and up.
    DownUp,
    /// Down and hold.
    DownHold,
    /// Flight and hold.
    Flights,
    /// Gap and hold.
    Gaps,
    /// The flight to the next press, and hold.
    Digraphs,
    /// The gap to the next press, and hold.
    NextGaps,
}

impl RecordKind {
    /// Whether records have a time of their own, not one relative to a neighbour.
    pub fn has_clock(self) -> bool {
        matches!(
            self,
            RecordKind::Events | RecordKind::Presses | RecordKind::DownUp | RecordKind::DownHold
        )
    }

    /// Whether the second value is a hold, which can have a unit of its own.
    pub fn has_hold(self) -> bool {
        !matches!(
            self,
            RecordKind::Events | RecordKind::Presses | RecordKind::DownUp
        )
    }
}

/// What a format or a header states. The sample builder infers each `None` from the values.
#[derive(Clone, Copy)]
pub(crate) struct Declaration {
    pub format: Format,
    pub kind: RecordKind,
    /// One for each of a record's values.
    pub units: [Option<TimeUnit>; 2],
    pub key_codes: Option<KeyCodeSet>,
    /// Whether the key column's name says that `8` is a code, not a digit.
    pub is_code_column: bool,
    /// Decides the direction if both 0 and 1 are plausible as down.
    pub down_value: Option<u8>,
    /// The keys in each sample, for a fixed phrase.
    pub phrase_length: Option<usize>,
}

impl Declaration {
    pub const fn new(format: Format, kind: RecordKind, unit: Option<TimeUnit>) -> Self {
        Self {
            format,
            kind,
            units: [unit; 2],
            key_codes: None,
            is_code_column: false,
            down_value: None,
            phrase_length: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EventType {
    Down,
    Up,
    /// `keypress`: a browser sends it besides `keydown`, and other loggers in its place.
    Typed,
    /// 0 or 1, either of which can be down.
    Flag(u8),
    /// A mouse event, for example.
    Other,
}

impl EventType {
    pub fn parse(cell: &str) -> Option<EventType> {
        if let Some(narrow) = fold_width(cell) {
            return Self::parse(&narrow);
        }
        let number = parse_integer(cell).map(|number| number.to_string());
        let word = number.unwrap_or_else(|| normalize_word(cell));
        let prefixes = ["wm", "sys", "on", "action", "event", "key"];
        let bare = (prefixes.iter()).fold(&*word, |word, p| word.strip_prefix(p).unwrap_or(word));
        Some(match bare {
            "press" if word.contains("key") => Self::Typed,
            // The numbers are Windows messages, such as `WM_KEYDOWN`.
            "down" | "dn" | "d" | "kd" | "press" | "pressed" | "p" | "make" | "256" | "260" => {
                Self::Down
            }
            "up" | "u" | "ku" | "release" | "released" | "r" | "break" | "257" | "261" => Self::Up,
            "0" | "false" => Self::Flag(0),
            "1" | "true" => Self::Flag(1),
            // evdev's value for auto-repeat.
            "2" => Self::Other,
            _ if word.starts_with(char::is_alphabetic) => Self::Other,
            _ => return None,
        })
    }

    #[inline]
    pub fn is_down(self, down_value: u8) -> bool {
        match self {
            Self::Flag(value) => value == down_value,
            _ => matches!(self, Self::Down | Self::Typed),
        }
    }
}

/// One row. Its values are in the file's units, and NaN is unknown.
#[derive(Clone, Copy)]
pub(crate) struct Record {
    pub first: f64,
    pub second: f64,
    pub key: KeyCell,
    pub event_type: EventType,
}

impl Record {
    #[inline]
    pub fn new(key: KeyCell, event_type: EventType, [first, second]: [f64; 2]) -> Self {
        Self {
            first,
            second,
            key,
            event_type,
        }
    }
}

/// A user and a session, both normalized.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct GroupKey {
    pub user: Option<String>,
    pub session: String,
}

impl GroupKey {
    pub fn new(user: Option<&str>, session_cells: &[&str]) -> Self {
        let sessions: Vec<_> = session_cells.iter().copied().map(normalize_name).collect();
        Self {
            user: user.map(normalize_name),
            session: sessions.join("/"),
        }
    }
}

/// The records of consecutive rows, and what was left out of them.
#[derive(Default)]
pub(crate) struct Batch {
    pub groups: IndexMap<GroupKey, Vec<Record>>,
    /// Each spelling of each user's name.
    pub user_names: IndexSet<String>,
    pub non_key_count: usize,
    pub repeat_count: usize,
    pub row_count: usize,
    pub malformed_count: usize,
    /// The first malformed rows: where each is, and what is wrong with it.
    pub row_errors: Vec<(usize, &'static str)>,
}

impl Batch {
    /// The index in `groups` of `label`, whose user is spelled `user_name`.
    pub fn find_group(&mut self, label: GroupKey, user_name: Option<&str>) -> usize {
        if let Some(name) = user_name
            .map(trim_name)
            .filter(|name| !self.user_names.contains(*name))
        {
            self.user_names.insert(name.to_owned());
        }
        let entry = self.groups.entry(label);
        let index = entry.index();
        entry.or_default();
        index
    }

    #[inline]
    pub fn count_row(&mut self, position: usize, result: Result<(), &'static str>) {
        self.row_count += 1;
        if let Err(row_error) = result {
            self.malformed_count += 1;
            if self.row_errors.len() < MAX_EXAMPLE_COUNT {
                self.row_errors.push((position, row_error));
            }
        }
    }
}
