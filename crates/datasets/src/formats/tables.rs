//! The published formats that are tables with a row per press or per event.

use fed_keystrokes::get_only_character;
use fed_keystrokes::{Key, KeyCodeSet};

use crate::generic::roles::RoleMapper;
use crate::generic::values::{is_mostly_true, sample_times};
use crate::normalize::is_number;
use crate::options::{FormatName, ReadOptions, Role, TimeUnit};
use crate::parsed_file::{Format, ParseError, ParseResult};
use crate::reader::DatasetReader;
use crate::records::key_cell::{KeyCell, KeyForm};
use crate::source::paths;
use crate::source::text::TextFile;
use crate::table::header::Header;
use crate::table::scan::read_table;
use crate::table::schema::KeySource;
use crate::table::value::parse_lone_time;

pub(crate) struct PublishedTable {
    name: FormatName,
    format: Format,
    /// Each role's column name, in lower case and without separators. Without a header the names
    /// are empty, and the columns are in this order.
    columns: &'static [(Role, &'static str)],
    /// The rest of the signature.
    matches_rest: fn(&Header) -> bool,
    unit: TimeUnit,
    /// `None` where keys are names.
    key_codes: Option<KeyCodeSet>,
    parse_key: fn(&str) -> KeyCell,
    down_value: Option<u8>,
    /// The user column of a variant, whose name the generic reader would not take for one.
    optional_user_column: Option<&'static str>,
    parse_file_stem: fn(&str) -> Option<&str>,
}

/// LSIA's user is in the file's name, which [`crate::source::paths`] parses before any file is read.
pub(crate) static LSIA: PublishedTable = PublishedTable {
    columns: &[(Role::Key, "vk"), (Role::Hold, "ht"), (Role::Flight, "ft")],
    key_codes: Some(KeyCodeSet::VirtualKey),
    ..PublishedTable::new(FormatName::Lsia, Format::Lsia)
};

pub(crate) static AALTO: PublishedTable = PublishedTable {
    columns: &[
        (Role::Key, "keycode"),
        (Role::Down, "presstime"),
        (Role::Up, "releasetime"),
    ],
    matches_rest: |header| header.find_column("testsectionid").is_some(),
    key_codes: Some(KeyCodeSet::VirtualKey),
    ..PublishedTable::new(FormatName::Aalto, Format::Aalto)
};

pub(crate) static KLICKE: PublishedTable = PublishedTable {
    columns: &[
        (Role::Key, "downevent"),
        (Role::Down, "downtime"),
        (Role::Up, "uptime"),
    ],
    optional_user_column: Some("id"),
    ..PublishedTable::new(FormatName::Klicke, Format::Klicke)
};

/// `<user>_Desktop_Keyboard.csv`. Other corpora have this header above numeric times.
pub(crate) static BB_MAS: PublishedTable = PublishedTable {
    columns: &[
        (Role::Key, "key"),
        (Role::Direction, "direction"),
        (Role::Time, "time"),
    ],
    matches_rest: |header| {
        let is_timestamps =
            |column| is_mostly_true(header.sample_column(column).map(|cell| cell.contains(':')));
        header.find_column("eid").is_some() && header.find_column("time").is_some_and(is_timestamps)
    },
    down_value: Some(0),
    parse_file_stem: |stem| {
        let (user, device) = stem.split_once('_')?;
        (is_number(user) && device.contains("_Keyboard")).then_some(user)
    },
    ..PublishedTable::new(FormatName::BbMas, Format::BbMas)
};

/// The free-text table. The fixed-text one is a phrase.
pub(crate) static KEYRECS: PublishedTable = PublishedTable {
    columns: &[
        (Role::Key, "key1"),
        (Role::Hold, "dukey1key1"),
        (Role::NextFlight, "ddkey1key2"),
    ],
    unit: TimeUnit::S,
    ..PublishedTable::new(FormatName::Keyrecs, Format::KeyRecs)
};

/// The published `keyDown` and `keyUp` are rounded to three digits, so the intervals are read.
pub(crate) static EMOSURV: PublishedTable = PublishedTable {
    columns: &[
        (Role::Key, "keycode"),
        (Role::Hold, "d1u1"),
        (Role::NextFlight, "d1d2"),
        (Role::Session, "emotionindex"),
    ],
    parse_key: parse_emosurv_key,
    ..PublishedTable::new(FormatName::Emosurv, Format::EmoSurv)
};

/// What `fed-client watch` takes.
pub(crate) static EVENT_LINES: PublishedTable = PublishedTable {
    columns: &[
        (Role::Key, "code"),
        (Role::Direction, "type"),
        (Role::Time, "time"),
    ],
    // A dump of evdev events has these names too, with the direction in `value`.
    matches_rest: |header| header.find_column("value").is_none() || header.is_json(),
    ..PublishedTable::new(FormatName::Events, Format::EventLog)
};

/// `A KeyDown 63578429792961`, in milliseconds since the year 1. A file is named
/// `<user:3><session><keyboard><task>.txt`.
pub(crate) static BUFFALO: PublishedTable = PublishedTable {
    columns: &[(Role::Key, ""), (Role::Direction, ""), (Role::Time, "")],
    matches_rest: |header| {
        let is_event = |word: &&str| header.cells[1].trim().eq_ignore_ascii_case(word);
        header.cells.len() == 3
            && ["KeyDown", "KeyUp"].iter().any(is_event)
            && is_dotnet_time(&header.cells[2], TimeUnit::Ms)
    },
    parse_file_stem: |stem| (stem.len() == 6 && is_number(stem)).then(|| &stem[..3]),
    ..PublishedTable::new(FormatName::Buffalo, Format::Buffalo)
};

/// A file per user, of .NET ticks, 0 or 1, and a key. The values show which of 0 and 1 is down.
pub(crate) static CLARKSON: PublishedTable = PublishedTable {
    columns: &[(Role::Time, ""), (Role::Direction, ""), (Role::Key, "")],
    matches_rest: |header| {
        header.cells.len() == 3
            && matches!(header.cells[1].trim(), "0" | "1")
            && is_dotnet_time(&header.cells[0], TimeUnit::Ticks)
    },
    unit: TimeUnit::Ticks,
    ..PublishedTable::new(FormatName::Clarkson, Format::Clarkson)
};

/// Key, hold, release and press. A file is named `<unix time>.<user>_<repetition>_<experiment>.csv`.
pub(crate) static NEUROQWERTY: PublishedTable = PublishedTable {
    columns: &[
        (Role::Key, ""),
        (Role::Hold, ""),
        (Role::Up, ""),
        (Role::Down, ""),
    ],
    matches_rest: |header| {
        let [holds, ups, downs] = [1, 2, 3].map(|column| sample_times(header, column));
        let is_consistent =
            |row: usize| holds[row] < 5.0 && (ups[row] - downs[row] - holds[row]).abs() < 0.011;
        header.cells.len() == 4 && is_mostly_true((0..holds.len()).map(is_consistent))
    },
    unit: TimeUnit::S,
    parse_file_stem: |stem| {
        let parts: Vec<_> = stem.split(['.', '_']).collect();
        (parts.len() == 4 && parts.iter().all(|part| is_number(part))).then(|| parts[1])
    },
    ..PublishedTable::new(FormatName::Neuroqwerty, Format::NeuroQwerty)
};

impl PublishedTable {
    const fn new(name: FormatName, format: Format) -> Self {
        Self {
            name,
            format,
            columns: &[],
            matches_rest: |_| true,
            unit: TimeUnit::Ms,
            key_codes: None,
            parse_key: KeyCell::parse,
            down_value: None,
            optional_user_column: None,
            parse_file_stem: |_| None,
        }
    }

    fn find_columns(&self, header: &Header) -> Option<Vec<(Role, usize)>> {
        let columns = self.columns.iter().enumerate();
        let found = columns.map(|(index, &(role, name))| match name {
            "" => (header.is_data && index < header.cells.len()).then_some((role, index)),
            name => Some((role, header.find_column(name)?)),
        });
        found.collect()
    }
}

impl DatasetReader for PublishedTable {
    fn get_name(&self) -> Option<FormatName> {
        Some(self.name)
    }

    /// `--format` vouches for the rest of the signature, once the columns are there.
    fn matches_signature(&self, header: &Header, options: &ReadOptions) -> bool {
        let is_forced = options.format.is_some()
            && (!header.is_data || header.cells.len() == self.columns.len());
        self.find_columns(header).is_some() && (is_forced || (self.matches_rest)(header))
    }

    fn read_file(&self, _: &TextFile, header: &Header, options: &ReadOptions) -> ParseResult {
        let mut columns = self.find_columns(header).unwrap_or_default();
        let user_column = self
            .optional_user_column
            .and_then(|name| header.find_column(name));
        let has_user = header
            .names
            .iter()
            .any(|name| name.get_rank(Role::User).is_some());
        columns.extend(
            user_column
                .filter(|_| !has_user)
                .map(|column| (Role::User, column)),
        );
        let Some(mut schema) = RoleMapper::new(header, &columns, options).build_schema()? else {
            let problem = format!(
                "--column leaves out a column that {} needs",
                self.format.get_name()
            );
            return Err(ParseError::Unusable(problem));
        };
        let declaration = &mut schema.declaration;
        declaration.format = self.format;
        declaration.units = declaration.units.map(|unit| unit.or(Some(self.unit)));
        declaration.down_value = self.down_value;
        if let KeySource::Column {
            index, parse_key, ..
        } = &mut schema.keys
            && columns.contains(&(Role::Key, *index))
        {
            (declaration.key_codes, *parse_key) = (self.key_codes, self.parse_key);
        }
        read_table(header, &schema, options)
    }

    fn parse_user<'a>(&self, path: &'a str) -> Option<&'a str> {
        (self.parse_file_stem)(paths::get_stem(path))
    }
}

/// Whether `cell` is a time from 1970 to 2200, counted from the year 1.
fn is_dotnet_time(cell: &str, unit: TimeUnit) -> bool {
    parse_lone_time(cell).is_some_and(|time| (6.2e13..7e13).contains(&(time * unit.to_ms())))
}

/// EmoSurv's recorder wrote a browser's `keyCode` as the character with that code point, in lower
/// case. So `%` is the left arrow, and `¼` the comma.
fn parse_emosurv_key(cell: &str) -> KeyCell {
    let name = Some(cell.trim())
        .filter(|name| !name.is_empty())
        .unwrap_or(cell);
    let code = match get_only_character(name).map(u8::try_from) {
        Some(Ok(code @ (b'a'..=b'z' | 224 | 251..=254))) => code - 32,
        Some(Ok(code)) => code,
        _ => return KeyCell::parse(cell),
    };
    KeyCell {
        form: KeyForm::Character,
        ..Key(code).into()
    }
}
