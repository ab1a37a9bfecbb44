//! Inputlog's `.idfx` files: XML with an `<event type="keyboard">` per press.

use std::collections::HashMap;

use quick_xml::events::Event;

use crate::options::{FormatName, ReadOptions, TimeUnit};
use crate::parsed_file::{Format, ParseError, ParseResult};
use crate::reader::DatasetReader;
use crate::records::builder::{SampleBuilder, build_samples};
use crate::records::key_cell::KeyCell;
use crate::records::record::{Batch, Declaration, EventType, GroupKey, Record, RecordKind};
use crate::source::text::TextFile;
use crate::table::header::Header;

const BATCH_ROW_COUNT: usize = 4096;
/// The elements whose text is read: three of an event, and a metadata entry's `key` and `value`.
const FIELD_NAMES: [&str; 4] = ["startTime", "endTime", "key", "value"];

pub(crate) struct InputlogReader;

impl DatasetReader for InputlogReader {
    fn get_name(&self) -> Option<FormatName> {
        Some(FormatName::Inputlog)
    }

    fn matches_signature(&self, header: &Header, options: &ReadOptions) -> bool {
        let has_root = header.line.contains("<log>") || header.line.contains("<log ");
        options.format.is_some() || (has_root && header.file.head.contains("winlog"))
    }

    fn read_file(&self, file: &TextFile, _: &Header, options: &ReadOptions) -> ParseResult {
        let declaration =
            Declaration::new(Format::Inputlog, RecordKind::DownUp, Some(TimeUnit::Ms));
        build_samples(file, &declaration, options, &mut |builder| {
            read_events(file, builder)
        })
    }
}

fn read_events(file: &TextFile, builder: &mut SampleBuilder) -> Result<(), ParseError> {
    let mut reader = quick_xml::Reader::from_reader(file.open_reader()?);
    let (mut buffer, mut batch, mut metadata) = (Vec::new(), Batch::default(), HashMap::new());
    let mut fields: [String; FIELD_NAMES.len()] = Default::default();
    let (mut depth, mut line_number, mut field_index, mut is_keyboard) = (0, 1, None, false);
    loop {
        buffer.clear();
        // The parser's messages quote the document.
        let event = reader
            .read_event_into(&mut buffer)
            .map_err(|error| match error {
                quick_xml::Error::Io(error) => {
                    file.wrap_io_error(std::io::Error::new(error.kind(), error))
                }
                _ => ParseError::Unusable(format!("the XML is broken at line {line_number}")),
            })?;
        line_number += event.matches('\n').count();
        match event {
            Event::Start(element) => {
                depth += 1;
                // Fields are at `log/event/part/*` and `log/*/entry/*`. Deeper `key` elements are
                // the modifiers that were down.
                let name = element.name();
                field_index = FIELD_NAMES
                    .iter()
                    .position(|known| depth == 4 && name.as_ref() == *known);
                if depth == 2 {
                    let event_type = element.try_get_attribute("type").ok().flatten();
                    is_keyboard = event_type.is_some_and(|t| t.value == "keyboard");
                }
            }
            Event::Text(text) => field_index
                .into_iter()
                .for_each(|index: usize| fields[index] += &text),
            Event::GeneralRef(entity) => {
                let escaped = format!("&{};", &*entity);
                let text = quick_xml::escape::unescape(&escaped).unwrap_or_default();
                field_index
                    .into_iter()
                    .for_each(|index| fields[index] += &text);
            }
            Event::End(element) => {
                (depth, field_index) = (depth - 1, None);
                let name = element.name();
                if name.as_ref() == "entry" {
                    let [_, _, key, value] = std::mem::take(&mut fields);
                    metadata.insert(key.trim().to_owned(), value.trim().to_owned());
                } else if name.as_ref() == "event" {
                    let fields = std::mem::take(&mut fields);
                    let result = is_keyboard
                        .then(|| add_press(&fields, get_participant(&metadata), &mut batch));
                    batch.non_key_count += usize::from(!is_keyboard);
                    batch.count_row(line_number, result.unwrap_or(Ok(())));
                }
            }
            Event::Eof => break,
            _ => {}
        }
        if batch.row_count >= BATCH_ROW_COUNT {
            builder.add_batch(std::mem::take(&mut batch), &|line_number| line_number);
            builder.flush_if_full()?;
        }
    }
    if depth > 0 {
        batch.count_row(line_number, Err("the file ends inside an element"));
    }
    builder.add_batch(batch, &|line_number| line_number);
    Ok(())
}

/// Some web recorders fill `Participant` with the date, as they do the file's name.
fn get_participant(metadata: &HashMap<String, String>) -> Option<&str> {
    let participant = metadata
        .get("Participant")
        .filter(|name| !name.is_empty())?;
    (metadata.get("__LogFileName") != Some(participant)).then_some(participant)
}

fn add_press(
    fields: &[String; 4],
    user: Option<&str>,
    batch: &mut Batch,
) -> Result<(), &'static str> {
    let [down, up, key, _] = fields;
    let parse_time = |text: &str| {
        text.trim()
            .parse()
            .ok()
            .filter(|time: &f64| *time > 0.0 && time.is_finite())
    };
    let down = parse_time(down).ok_or("startTime is missing")?;
    // An `endTime` of 0 marks an auto-repeat or a lost release.
    let times = [down, parse_time(up).unwrap_or(f64::NAN)];
    let index = batch.find_group(GroupKey::new(user, &[]), user);
    batch.groups[index].push(Record::new(KeyCell::parse(key), EventType::Down, times));
    Ok(())
}
