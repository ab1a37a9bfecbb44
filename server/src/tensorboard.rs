//! TensorBoard event files: TFRecords of `tensorflow.Event` messages with scalar summaries.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use crc::{CRC_32_ISCSI, Crc};
use prost::Message;
use serde_json::Value;

/// TensorBoard reads any file with `tfevents` in its name.
const EVENT_FILE_PATH: &str = "tensorboard/events.out.tfevents.0.fed";
const CRC32C: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

/// One point of the curve `tag`.
pub struct Scalar {
    tag: String,
    step: i64,
    value: f64,
}

/// A scalar `prefix/name` for each number in the JSON object `fields`.
pub fn list_scalars(prefix: &str, step: usize, fields: Value) -> Vec<Scalar> {
    let to_scalar = |(name, value): (&String, &Value)| {
        Some(Scalar {
            tag: format!("{prefix}/{name}"),
            step: step as i64,
            value: value.as_f64()?,
        })
    };
    fields
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(to_scalar)
        .collect()
}

// The field numbers are those of TensorFlow's `event.proto` and `summary.proto`.
#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(PartialEq, Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    value: Vec<SummaryValue>,
}

#[derive(PartialEq, Message)]
struct SummaryValue {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

/// Makes the event file in `output_directory` contain exactly `scalars`. It keeps the leading
/// records that already match and appends the others, because TensorBoard follows an open file.
pub fn write_scalars(output_directory: &Path, scalars: &[Scalar]) -> Result<()> {
    let path = output_directory.join(EVENT_FILE_PATH);
    update_event_file(&path, scalars).with_context(|| format!("cannot write {}", path.display()))
}

fn update_event_file(path: &Path, scalars: &[Scalar]) -> Result<()> {
    let wall_time = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64();
    let header = Event {
        wall_time,
        file_version: Some("brain.Event:2".into()),
        ..Event::default()
    };
    let events = scalars.iter().map(|scalar| Event {
        wall_time,
        step: scalar.step,
        file_version: None,
        summary: Some(Summary {
            value: vec![SummaryValue {
                tag: scalar.tag.clone(),
                simple_value: Some(scalar.value as f32),
            }],
        }),
    });
    let mut events = std::iter::once(header).chain(events).peekable();

    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut file = File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(path)?;
    let mut stored = Vec::new();
    file.read_to_end(&mut stored)?;
    let mut kept_len = 0;
    while let Some((old, record_len)) = decode_record(&stored[kept_len..])
        && events
            .next_if(|new| new.step == old.step && new.summary == old.summary)
            .is_some()
    {
        kept_len += record_len;
    }
    if kept_len < stored.len() {
        File::options()
            .write(true)
            .open(path)?
            .set_len(kept_len as u64)?;
    }
    Ok(file.write_all(&Vec::from_iter(
        events.flat_map(|event| encode_record(&event)),
    ))?)
}

/// The payload's length and the payload, each followed by its masked CRC-32C.
fn encode_record(event: &Event) -> Vec<u8> {
    let compute_checksum = |bytes: &[u8]| {
        (CRC32C.checksum(bytes).rotate_right(15))
            .wrapping_add(0xa282_ead8)
            .to_le_bytes()
    };
    let payload = event.encode_to_vec();
    let length = (payload.len() as u64).to_le_bytes();
    [
        &length[..],
        &compute_checksum(&length),
        &payload,
        &compute_checksum(&payload),
    ]
    .concat()
}

/// The first event of `bytes` and the length of its record, unless that is incomplete or corrupt.
fn decode_record(bytes: &[u8]) -> Option<(Event, usize)> {
    let (length, rest) = bytes.split_first_chunk()?;
    let payload = rest
        .get(4..)?
        .get(..u64::from_le_bytes(*length).try_into().ok()?)?;
    let event = Event::decode(payload).ok()?;
    let record = encode_record(&event);
    bytes.starts_with(&record).then_some((event, record.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_writes_append_and_replace_a_torn_record() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join(EVENT_FILE_PATH);
        let scalars = [0, 1, 2].map(|step| Scalar {
            tag: "loss".into(),
            step,
            value: 0.0,
        });
        write_scalars(directory.path(), &scalars[..2]).unwrap();
        let first_bytes = fs::read(&path).unwrap();
        fs::write(&path, [&first_bytes[..], &[200; 15]].concat()).unwrap();
        write_scalars(directory.path(), &scalars).unwrap();

        let (bytes, mut offset, mut steps) = (fs::read(&path).unwrap(), 0, Vec::new());
        while let Some((event, record_len)) = decode_record(&bytes[offset..]) {
            steps.extend(event.summary.map(|_| event.step));
            offset += record_len;
        }
        assert!(bytes.starts_with(&first_bytes));
        assert_eq!((steps, offset), (vec![0, 1, 2], bytes.len()));
    }
}
