//! The names that loggers give to their columns.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::normalize::normalize_word;
use crate::options::{Role, TimeUnit};

/// Names in lower case and without separators. Of two columns with one role, the one from the
/// earlier entry is read; two from one entry are ambiguous.
const NAMES: [(Role, &str); 21] = [
    (Role::Key, "vk vkcode virtualkey virtualkeycode virtualcode"),
    (Role::Key, "code eventcode"),
    (Role::Key, "keycode"),
    (Role::Key, "which keyid ascii asciicode charcode"),
    (
        Role::Key,
        "key keyname keysym keypressed pressedkey keyvalue key1",
    ),
    (
        Role::Key,
        "char character letter keychar keytext keys keystroke symbol",
    ),
    (Role::Key, "name button"),
    (Role::Key, "scancode"),
    (
        Role::Direction,
        "direction dir type eventtype event action actiontype keyevent keyeventtype keyaction \
         state keystate status kind updown downup pressrelease pressorrelease ispress ispressed \
         isdown iskeydown pressed press down keydown released isup value",
    ),
    (
        Role::Time,
        "time timestamp ts t eventtime eventtimestamp keytime datetime unixtime epoch epochtime \
         systemtime",
    ),
    (
        Role::Time,
        "elapsed elapsedtime relativetime offset ms millis seconds ticks date",
    ),
    (Role::Down, "down press pressed"),
    (Role::Down, "start onset"),
    (Role::Up, "up release released"),
    (Role::Up, "end"),
    (
        Role::Hold,
        "ht hold holdduration dwell duration pressduration dukey1key1 d1u1",
    ),
    (
        Role::Flight,
        "ft dd downdown downtodown presstopress presspress pp iki",
    ),
    (
        Role::Gap,
        "ud updown uptodown releasetopress releasepress rp gap",
    ),
    (Role::NextFlight, "ddkey1key2 d1d2"),
    (
        Role::User,
        "user uid subject participant person typist writer",
    ),
    (
        Role::Session,
        "session testsectionid sample trial rep repetition attempt sentenceid recording",
    ),
];
/// The entries of [`NAMES`] below this index are columns of codes, whose `8` is not a digit.
const CODE_ENTRY_COUNT: usize = 4;
/// What may surround the name of a time, as in `key_down_time`, and follow that of a label.
const TIME_PREFIXES: [&str; 4] = ["", "key", "time", "t"];
const TIME_SUFFIXES: [&str; 5] = ["", "time", "timestamp", "ts", "at"];
const LABEL_SUFFIXES: [&str; 5] = ["", "id", "name", "index", "number"];

/// Papers use these for the time from the previous press, and for that from the previous release.
const AMBIGUOUS_FLIGHTS: [&str; 4] = ["flight", "flighttime", "latency", "interval"];

const UNIT_SUFFIXES: [(TimeUnit, &str); 5] = [
    (TimeUnit::Ms, "milliseconds millis msec ms"),
    (TimeUnit::Us, "microseconds micros usec us µs μs"),
    (TimeUnit::Ns, "nanoseconds nanos nsec ns"),
    (TimeUnit::Ticks, "ticks"),
    (TimeUnit::S, "seconds secs sec s"),
];

/// Each name's indexes in [`NAMES`].
static ENTRIES_BY_NAME: LazyLock<HashMap<String, Vec<usize>>> = LazyLock::new(|| {
    let mut entries: HashMap<_, Vec<_>> = HashMap::new();
    for (index, (role, names)) in NAMES.iter().enumerate() {
        let (prefixes, suffixes): (&[_], &[_]) = match role {
            Role::Key | Role::Direction | Role::Time => (&[""], &[""]),
            Role::User | Role::Session => (&[""], &LABEL_SUFFIXES),
            _ => (&TIME_PREFIXES, &TIME_SUFFIXES),
        };
        for name in names.split_whitespace() {
            for (prefix, suffix) in prefixes
                .iter()
                .flat_map(|p| suffixes.iter().map(move |s| (p, s)))
            {
                entries
                    .entry([prefix, name, suffix].concat())
                    .or_default()
                    .push(index);
            }
        }
    }
    entries
});

pub(crate) struct ColumnName {
    /// In lower case, without separators or a unit.
    pub word: String,
    pub unit: Option<TimeUnit>,
    entries: &'static [usize],
}

impl ColumnName {
    pub fn parse(cell: &str) -> ColumnName {
        let whole = normalize_word(cell);
        let is_known =
            |word: &str| ENTRIES_BY_NAME.contains_key(word) || AMBIGUOUS_FLIGHTS.contains(&word);
        let split_unit = |(unit, suffixes): &(TimeUnit, &str)| {
            let mut words = suffixes.split(' ').filter_map(|s| whole.strip_suffix(s));
            let word = words.find(|word| is_known(word))?;
            // `times` is a plural, and `time_s` is in seconds.
            let is_plural = whole.len() == word.len() + 1
                && !cell
                    .split(|c: char| !c.is_alphanumeric())
                    .any(|w| w.len() == 1);
            Some((word.to_owned(), (!is_plural).then_some(*unit)))
        };
        let split = (!is_known(&whole)).then(|| UNIT_SUFFIXES.iter().find_map(split_unit));
        let (word, unit) = split.flatten().unwrap_or((whole, None));
        let entries = ENTRIES_BY_NAME.get(&word).map_or(&[][..], Vec::as_slice);
        match cell.split_once('.') {
            // A JSON field inside a wrapper object, such as `data.key`.
            Some(("data" | "event" | "payload" | "meta" | "metadata", inner))
                if entries.is_empty() && !inner.contains('.') =>
            {
                Self::parse(inner)
            }
            _ => ColumnName {
                word,
                unit,
                entries,
            },
        }
    }

    /// Lower is better. `None` if the name does not suggest `role`.
    pub fn get_rank(&self, role: Role) -> Option<usize> {
        self.entries
            .iter()
            .copied()
            .find(|&index| NAMES[index].0 == role)
    }

    pub fn is_known(&self) -> bool {
        !self.entries.is_empty()
    }

    pub fn is_key_code(&self) -> bool {
        self.get_rank(Role::Key)
            .is_some_and(|rank| rank < CODE_ENTRY_COUNT)
    }

    pub fn is_ambiguous_flight(&self) -> bool {
        AMBIGUOUS_FLIGHTS.contains(&self.word.as_str())
    }
}
