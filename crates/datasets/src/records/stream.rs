//! Turns the records on one clock into presses as they arrive.

use fed_keystrokes::{Direction, Key, KeyEvent, Millis, Pairer, PairingAnomalies, Press};

use crate::parsed_file::ParseError;
use crate::records::order::sort_by_time;
use crate::records::record::{Record, RecordKind};
use crate::records::timing::Timing;

/// No key is held for longer. A longer or unknown step between two rows is a break.
const BREAK_MS: f64 = 30_000.0;
/// Records held back, because loggers list overlapping keys out of order.
pub(crate) const REORDER_WINDOW: usize = 1024;

pub(crate) struct Stream {
    pub kind: RecordKind,
    timing: Timing,
    /// The first time, in the file's unit. It is subtracted first, so scaling loses no precision.
    origin: f64,
    /// Records with their down and up times in milliseconds, sorted.
    queue: Vec<Record>,
    /// The time of the last record that left `queue`.
    paired_until_ms: f64,
    /// For [`RecordKind::Digraphs`] and [`RecordKind::NextGaps`], when the next key goes down.
    next_down_ms: f64,
    /// For [`RecordKind::Flights`] and [`RecordKind::Gaps`].
    previous_hold: Option<f64>,
    /// Allocated on first use, since a phrase table has a stream per row and needs none.
    pairer: Option<Box<Pairer>>,
    pub presses: Vec<Press>,
}

impl Stream {
    pub fn new(kind: RecordKind, timing: Timing, first_record: &Record) -> Self {
        Self {
            kind,
            timing,
            origin: if kind.has_clock() {
                first_record.first
            } else {
                0.0
            },
            queue: Vec::new(),
            paired_until_ms: f64::NEG_INFINITY,
            next_down_ms: 0.0,
            previous_hold: None,
            pairer: None,
            presses: Vec::new(),
        }
    }

    pub fn get_start_ms(&self) -> f64 {
        self.origin * self.timing.scales[0]
    }

    /// Fails if a record precedes one that is already paired.
    pub fn add_records(&mut self, mut records: Vec<Record>) -> Result<(), ParseError> {
        if matches!(self.kind, RecordKind::Flights | RecordKind::Gaps) {
            self.add_intervals(&records);
            return Ok(());
        }
        records
            .iter_mut()
            .for_each(|record| self.convert_to_ms(record));
        match self.queue.is_empty() {
            true => self.queue = records,
            false => self.queue.append(&mut records),
        }
        if !self.queue.is_sorted_by(|a, b| a.first <= b.first) {
            sort_by_time(&mut self.queue);
        }
        match self.queue.first() {
            Some(record) if record.first < self.paired_until_ms => Err(ParseError::Reread),
            _ => Ok(()),
        }
    }

    /// Pairs all queued records but the last `retained_count`.
    pub fn pair_records(&mut self, retained_count: usize) {
        let retained = (self.queue).split_off(self.queue.len().saturating_sub(retained_count));
        let records = std::mem::replace(&mut self.queue, retained);
        if records.is_empty() {
            return;
        }
        let pairer = self
            .pairer
            .get_or_insert_with(|| match self.timing.has_releases {
                true => Box::default(),
                false => Box::new(Pairer::without_releases()),
            });
        for record in records {
            let (key, time_ms) = (record.key.get_key(), record.first);
            if record.event_type.is_down(self.timing.down_value) {
                let up = (!record.second.is_nan()).then_some(record.second);
                pairer.push_press(key, time_ms, up);
            } else {
                let direction = Direction::Up;
                pairer.push(KeyEvent {
                    key,
                    direction,
                    time_ms,
                });
            }
            while let Some(press) = pairer.pop() {
                self.presses.push(press);
            }
            self.paired_until_ms = time_ms;
        }
    }

    pub fn finish_pairing(&mut self) {
        self.pair_records(0);
        if let Some(pairer) = &mut self.pairer {
            pairer.flush();
            self.presses.extend(std::iter::from_fn(|| pairer.pop()));
        }
    }

    pub fn get_anomalies(&self) -> PairingAnomalies {
        (self.pairer.as_deref()).map_or_else(PairingAnomalies::default, Pairer::get_anomalies)
    }

    #[inline]
    fn convert_to_ms(&mut self, record: &mut Record) {
        let [first_scale, second_scale] = self.timing.scales;
        let mut down = (record.first - self.origin) * first_scale;
        let mut hold = record.second * second_scale;
        if !self.kind.has_clock() {
            down += if self.kind == RecordKind::NextGaps {
                hold
            } else {
                0.0
            };
            // The step is negative where a logger lists keys in the order of their release.
            let step = if down.abs() < BREAK_MS {
                down
            } else {
                BREAK_MS
            };
            down = self.next_down_ms;
            self.next_down_ms += step;
            // EmoSurv subtracts a missing release time, which gives a huge negative hold.
            hold = if hold.abs() < BREAK_MS {
                hold
            } else {
                f64::NAN
            };
        }
        record.first = down;
        record.second = match self.kind {
            RecordKind::DownUp => {
                (record.second * (second_scale / first_scale) - self.origin) * first_scale
            }
            _ => down + hold,
        };
    }

    fn add_intervals(&mut self, records: &[Record]) {
        let [first_scale, hold_scale] = self.timing.scales;
        self.presses.reserve(records.len());
        for record in records {
            let flight = match (self.kind, self.previous_hold.replace(record.second)) {
                (RecordKind::Gaps, hold) => {
                    record.first + hold.unwrap_or(f64::NAN) * (hold_scale / first_scale)
                }
                // Many loggers write 0 where there is no previous key.
                (_, None) if record.first == 0.0 => f64::NAN,
                _ => record.first,
            };
            self.presses.push(Press {
                key: Key::from_code(record.key.get_key().0),
                hold: Millis::new(record.second * hold_scale),
                flight: Millis::new(flight * first_scale),
            });
        }
    }
}
