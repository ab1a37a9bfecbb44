//! The output of Linux's `evtest`:
//! `Event: time 1700000001.160000, type 1 (EV_KEY), code 20 (KEY_T), value 1`.

use std::borrow::Cow;

use fed_keystrokes::KeyCodeSet;

use crate::options::{FormatName, ReadOptions, TimeUnit};
use crate::parsed_file::{Format, ParseResult};
use crate::reader::DatasetReader;
use crate::records::builder::build_samples;
use crate::records::key_cell::KeyCell;
use crate::records::record::{Batch, Declaration, EventType, GroupKey, Record, RecordKind};
use crate::source::text::{TextFile, find_line};
use crate::table::header::Header;

const EVENT_PREFIX: &str = "Event: time ";
/// The device list and the device's capabilities can take hundreds of lines.
const PREAMBLE_PREFIXES: [&str; 2] = ["Input driver version is ", "Available devices:"];
const MALFORMED_EVENT: &str = "it is not an evtest event";
const EV_KEY: u16 = 1;
/// Codes from here on are the buttons of mice and other devices.
const BTN_MISC: u16 = 0x100;

pub(crate) struct EvtestReader;

impl DatasetReader for EvtestReader {
    fn get_name(&self) -> Option<FormatName> {
        Some(FormatName::Evtest)
    }

    fn matches_signature(&self, header: &Header, options: &ReadOptions) -> bool {
        let has_prefix = |prefix: &&str| header.line.trim_start().starts_with(prefix);
        options.format.is_some()
            || has_prefix(&EVENT_PREFIX)
            || PREAMBLE_PREFIXES.iter().any(has_prefix)
    }

    fn read_file(&self, file: &TextFile, _: &Header, options: &ReadOptions) -> ParseResult {
        let mut declaration =
            Declaration::new(Format::Evtest, RecordKind::Events, Some(TimeUnit::S));
        declaration.key_codes = Some(KeyCodeSet::Evdev);
        build_samples(file, &declaration, options, &mut |builder| {
            let mut drop_count = 0;
            file.visit_windows(0, &mut |window| {
                let (mut batch, mut offset) = (Batch::default(), window.span.start);
                let mut group = None;
                while offset < window.span.end {
                    let line = find_line(window.text, offset);
                    let (line, next) = line.map_err(|line| window.reject_long_line(line))?;
                    let mut line = Cow::from(&window.text[line]);
                    // Text that was copied from a web page has no-break spaces.
                    if !line.is_ascii() {
                        line = line.replace('\u{a0}', " ").into();
                    }
                    let event = line.split_once(EVENT_PREFIX).map(|(_, event)| event);
                    if event.is_some_and(|event| event.contains("SYN_DROPPED")) {
                        // Events were lost, so no time may span this line.
                        (drop_count, group) = (drop_count + 1, None);
                    } else if let Some(event) = event.filter(|event| event.contains(", type ")) {
                        let result = parse_event(event, &mut batch).map(|record| {
                            let Some(record) = record else { return };
                            let find_group = || {
                                batch.find_group(
                                    GroupKey::new(None, &[&drop_count.to_string()]),
                                    None,
                                )
                            };
                            let index = *group.get_or_insert_with(find_group);
                            batch.groups[index].push(record);
                        });
                        batch.count_row(offset, result.ok_or(MALFORMED_EVENT));
                    } else if line.contains("EV_KEY),") {
                        batch.count_row(offset, Err(MALFORMED_EVENT));
                    }
                    offset = next;
                }
                builder.add_batch(batch, &|offset| window.get_line_number(offset));
                builder.flush_if_full().map(|()| offset)
            })
        })
    }
}

/// `None` if `event` is malformed, and `Some(None)` if it is not a key going down or up.
fn parse_event(event: &str, batch: &mut Batch) -> Option<Option<Record>> {
    let mut fields = event.split(',').map(str::trim);
    let time = fields
        .next()?
        .parse()
        .ok()
        .filter(|time: &f64| time.is_finite())?;
    let mut parse_field = |name| {
        fields
            .next()?
            .strip_prefix(name)?
            .split(' ')
            .next()?
            .parse::<u16>()
            .ok()
    };
    if parse_field("type ")? != EV_KEY {
        return Some(None);
    }
    let (code, value) = (parse_field("code ")?, parse_field("value ")?);
    batch.non_key_count += usize::from(code >= BTN_MISC);
    batch.repeat_count += usize::from(code < BTN_MISC && value == 2);
    let event_type = if value == 1 {
        EventType::Down
    } else {
        EventType::Up
    };
    let record = Record::new(KeyCell::from_number(code), event_type, [time, f64::NAN]);
    Some((code < BTN_MISC && value < 2).then_some(record))
}
