//! Key events as JSON, which `watch`, the service and the Python package read.
//!
//! No error message quotes a field of an event, which may be a key.

use std::fmt;

use fed_keystrokes::{Direction, Key, KeyBasis, KeyEvent, Pairer, Sample};
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::fixed_text::PHRASE_LENGTHS;

/// An object such as `{"type": "down", "code": "KeyA", "time": 1234.5}`, or `{"type": "reset"}`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "EventFields")]
pub struct Event {
    key_event: Option<KeyEvent>,
    key_basis: Option<KeyBasis>,
}

impl Event {
    /// `None` unless the event's code shows whether it is a position or a character.
    pub fn get_key_basis(&self) -> Option<KeyBasis> {
        self.key_basis
    }

    /// `None` for a reset.
    pub fn into_key_event(self) -> Option<KeyEvent> {
        self.key_event
    }
}

impl TryFrom<EventFields> for Event {
    type Error = &'static str;

    fn try_from(fields: EventFields) -> Result<Self, Self::Error> {
        let key = match &fields.code {
            Scalar::Integer(code) => Some((*code).try_into().map_or(Key::UNKNOWN, Key)),
            Scalar::Text(name) => Some(Key::from_event_code(name)),
            _ => None,
        };
        let key_event = fields.build_key_event(key.ok_or("code must be a string or an integer"))?;
        let pressed = key_event.filter(|event| event.direction == Direction::Down);
        let key_basis = pressed.and_then(|event| match &fields.code {
            Scalar::Text(name) => KeyBasis::from_key_name(name),
            _ => event.key.is_letter().then_some(KeyBasis::Character),
        });
        Ok(Self {
            key_event,
            key_basis,
        })
    }
}

/// An array of events that all have a `code`, or that all have an `index` into a password.
#[derive(Clone, Default)]
pub struct Recording {
    events: Vec<Event>,
    /// The number of characters, if the events have indices.
    indexed_count: usize,
}

impl Recording {
    pub fn get_events(&self) -> &[Event] {
        &self.events
    }

    /// Whether the keys are placeholders, which only [`Profile::enrol_phrase`](crate::Profile::enrol_phrase)
    /// and the profile that it returns may receive.
    pub fn is_indexed(&self) -> bool {
        self.indexed_count > 0
    }

    pub fn get_key_basis(&self) -> Option<KeyBasis> {
        self.events.iter().find_map(Event::get_key_basis)
    }

    /// Pairs the events. A reset ends the presses before it.
    pub fn to_sample(&self) -> Sample {
        let (mut pairer, mut presses) = (Pairer::default(), Vec::new());
        for event in self.events.iter().map(|e| e.key_event).chain([None]) {
            match event {
                Some(event) => pairer.push(event),
                None => pairer.flush(),
            }
            presses.extend(std::iter::from_fn(|| pairer.pop()));
        }
        Sample { presses }
    }

    fn push_event(&mut self, fields: EventFields) -> Result<(), &'static str> {
        let has_index = !matches!(fields.index, Scalar::Missing);
        let has_code = !matches!(fields.code, Scalar::Missing);
        if has_index && has_code || !self.events.is_empty() && has_index != self.is_indexed() {
            return Err("either all events must have a code, or all an index");
        }
        let event = match has_index {
            true => self.convert_indexed_event(&fields)?,
            false => fields.try_into()?,
        };
        self.events.push(event);
        Ok(())
    }

    fn convert_indexed_event(&mut self, fields: &EventFields) -> Result<Event, &'static str> {
        let index = match fields.index {
            Scalar::Integer(index) => usize::try_from(index).ok(),
            _ => None,
        };
        let index = index.filter(|index| index < PHRASE_LENGTHS.end());
        let index = index.ok_or("index must be an integer from 0 to 127")?;
        let key_event = fields.build_key_event(Ok(get_index_key(index)))?;
        match key_event.map(|event| event.direction) {
            Some(Direction::Down) if index == self.indexed_count => self.indexed_count += 1,
            Some(Direction::Up) if index < self.indexed_count => {}
            _ => return Err("an entry's indices must go down in order from 0, each before its up"),
        }
        Ok(Event {
            key_event,
            key_basis: None,
        })
    }
}

fn get_index_key(index: usize) -> Key {
    Key(b'A' + (index % 26) as u8)
}

impl<'de> Deserialize<'de> for Recording {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(RecordingVisitor)
    }
}

struct RecordingVisitor;

impl<'de> Visitor<'de> for RecordingVisitor {
    type Value = Recording;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an array of key events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Recording, A::Error> {
        let mut recording = Recording::default();
        while let Some(fields) = sequence.next_element()? {
            let index = recording.events.len();
            let pushed = recording.push_event(fields);
            pushed.map_err(|cause| de::Error::custom(format!("events[{index}]: {cause}")))?;
        }
        Ok(recording)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a key event object")]
struct EventFields {
    #[serde(rename = "type")]
    kind: Scalar,
    code: Scalar,
    index: Scalar,
    time: Scalar,
}

impl EventFields {
    fn build_key_event(
        &self,
        key: Result<Key, &'static str>,
    ) -> Result<Option<KeyEvent>, &'static str> {
        let direction = match &self.kind {
            Scalar::Text(kind) if kind == "down" || kind == "keydown" => Direction::Down,
            Scalar::Text(kind) if kind == "up" || kind == "keyup" => Direction::Up,
            Scalar::Text(kind) if kind == "reset" => return Ok(None),
            _ => return Err("type must be down, up or reset"),
        };
        let time_ms = match self.time {
            Scalar::Integer(time_ms) => time_ms as f64,
            Scalar::Float(time_ms) if time_ms.is_finite() => time_ms,
            _ => return Err("time must be a number of milliseconds"),
        };
        Ok(Some(KeyEvent {
            key: key?,
            direction,
            time_ms,
        }))
    }
}

/// A field before validation. Serde's own type errors quote the value.
#[derive(Default)]
enum Scalar {
    #[default]
    Missing,
    Integer(i64),
    Float(f64),
    Text(String),
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor)
    }
}

struct ScalarVisitor;

impl Visitor<'_> for ScalarVisitor {
    type Value = Scalar;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string or a number")
    }

    fn visit_unit<E>(self) -> Result<Scalar, E> {
        Ok(Scalar::Missing)
    }

    fn visit_i64<E>(self, value: i64) -> Result<Scalar, E> {
        Ok(Scalar::Integer(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Scalar, E> {
        Ok((value.try_into()).map_or(Scalar::Float(value as f64), Scalar::Integer))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Scalar, E> {
        Ok(Scalar::Float(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Scalar, E> {
        Ok(Scalar::Text(value.into()))
    }
}
