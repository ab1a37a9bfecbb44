//! Turns any format's records into samples.
//!
//! Records are buffered. The first full buffer, which for most files is all of them, determines units
//! and key codes. From then on each buffer becomes presses at once, so a large file takes memory
//! for its presses only.

use fed_keystrokes::{Press, Sample};
use indexmap::{IndexMap, IndexSet};

use crate::diagnostics::{Diagnostics, MAX_EXAMPLE_COUNT, SkipReason};
use crate::natural_order::compare_naturally;
use crate::normalize::normalize_name;
use crate::options::ReadOptions;
use crate::parsed_file::{Format, ParseError, ParseResult, ParsedFile, Recording};
use crate::records::key_decoder::KeyDecoder;
use crate::records::order::sort_into_runs;
use crate::records::record::{Batch, Declaration, EventType, GroupKey, Record, RecordKind};
use crate::records::stream::{REORDER_WINDOW, Stream};
use crate::records::timing::{Timing, infer_timing};
use crate::source::text::TextFile;

const BUFFERED_RECORD_COUNT: usize = 1 << 17;
const DEFAULT_SAMPLE_LENGTH: usize = 100;
/// Formats whose files or sessions are samples already are cut only beyond this length.
const MAX_SAMPLE_LENGTH: usize = 10_000;

pub(crate) struct SampleBuilder<'a> {
    file: &'a TextFile<'a>,
    declaration: &'a Declaration,
    options: &'a ReadOptions,
    /// False to buffer the whole file, which allows any order of rows.
    is_streaming: bool,
    /// Whether the file's clock is timestamps, which the records hold in milliseconds.
    pub has_timestamps: bool,
    groups: IndexMap<GroupKey, Group>,
    user_names: IndexSet<String>,
    buffered_count: usize,
    key_decoder: Option<KeyDecoder>,
    timing: Option<Timing>,
    has_down_events: bool,
    row_count: usize,
    first_row_error: Option<String>,
    diagnostics: Diagnostics,
}

/// One session of one user.
#[derive(Default)]
struct Group {
    buffer: Vec<Record>,
    /// More than one if the clock restarts.
    streams: Vec<Stream>,
    /// The first value of the first and of the last record.
    end_values: Option<[f64; 2]>,
}

/// Runs `read_records`, and runs it again without streaming if the rows are far out of order.
pub(crate) fn build_samples(
    file: &TextFile,
    declaration: &Declaration,
    options: &ReadOptions,
    read_records: &mut dyn FnMut(&mut SampleBuilder) -> Result<(), ParseError>,
) -> ParseResult {
    let mut record = |is_streaming| {
        let mut builder = SampleBuilder::new(file, declaration, options, is_streaming);
        read_records(&mut builder)?;
        builder.finish()
    };
    match record(true) {
        Err(ParseError::Reread) => record(false),
        result => result,
    }
}

impl<'a> SampleBuilder<'a> {
    fn new(
        file: &'a TextFile,
        declaration: &'a Declaration,
        options: &'a ReadOptions,
        is_streaming: bool,
    ) -> Self {
        Self {
            file,
            declaration,
            options,
            is_streaming,
            has_timestamps: false,
            groups: IndexMap::new(),
            user_names: IndexSet::new(),
            buffered_count: 0,
            key_decoder: None,
            timing: None,
            has_down_events: false,
            row_count: 0,
            first_row_error: None,
            diagnostics: Diagnostics::default(),
        }
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.file, self.declaration, self.options, self.is_streaming);
    }

    pub fn note_inference(&mut self, inference: &str) {
        self.diagnostics.inferred.insert(inference.into());
    }

    /// `get_line_number` converts the positions of the batch's row errors.
    pub fn add_batch(&mut self, batch: Batch, get_line_number: &dyn Fn(usize) -> usize) {
        for (label, mut records) in batch.groups {
            self.buffered_count += records.len();
            let buffer = &mut self.groups.entry(label).or_default().buffer;
            match buffer.is_empty() {
                true => *buffer = records,
                false => buffer.append(&mut records),
            }
        }
        self.user_names.extend(batch.user_names);
        self.row_count += batch.row_count;
        let example_count =
            MAX_EXAMPLE_COUNT.saturating_sub(self.diagnostics.get_count(SkipReason::MalformedRow));
        let row_errors = &batch.row_errors[..batch.row_errors.len().min(example_count)];
        for &(position, row_error) in row_errors {
            let (path, line) = (
                fed_shell::escape_controls(self.file.path.display()),
                get_line_number(position),
            );
            (self.first_row_error).get_or_insert_with(|| format!("on line {line}, {row_error}"));
            (self.diagnostics).add_example(SkipReason::MalformedRow, || {
                format!("{path}:{line}: {row_error}")
            });
        }
        (self.diagnostics).add_count(
            SkipReason::MalformedRow,
            batch.malformed_count - row_errors.len(),
        );
        self.diagnostics
            .add_count(SkipReason::NotAKey, batch.non_key_count);
        self.diagnostics
            .add_count(SkipReason::AutoRepeat, batch.repeat_count);
    }

    pub fn flush_if_full(&mut self) -> Result<(), ParseError> {
        if self.diagnostics.get_count(SkipReason::MalformedRow) >= BUFFERED_RECORD_COUNT {
            self.check_malformed_share()?;
        }
        match self.is_streaming && self.buffered_count >= BUFFERED_RECORD_COUNT {
            true => self.flush_buffers(REORDER_WINDOW),
            false => Ok(()),
        }
    }

    fn check_malformed_share(&self) -> Result<(), ParseError> {
        let (malformed_count, row_count) = (
            self.diagnostics.get_count(SkipReason::MalformedRow),
            self.row_count,
        );
        match &self.first_row_error {
            Some(row_error) if malformed_count * 2 > row_count => Err(ParseError::Unusable(
                format!("{malformed_count} of {row_count} rows are malformed; {row_error}"),
            )),
            _ => Ok(()),
        }
    }

    /// Turns the buffers into presses, but for the last `retained_count` records of each.
    fn flush_buffers(&mut self, retained_count: usize) -> Result<(), ParseError> {
        let runs_by_group = self.take_runs()?;
        let (declaration, options) = (self.declaration, self.options);
        let timing = match self.timing {
            Some(timing) => timing,
            None => {
                let runs: Vec<_> = runs_by_group.iter().flatten().map(Vec::as_slice).collect();
                let diagnostics = &mut self.diagnostics;
                infer_timing(
                    &runs,
                    declaration,
                    self.has_timestamps,
                    options,
                    diagnostics,
                )?
            }
        };
        self.timing = Some(timing);
        for (group, runs) in self.groups.values_mut().zip(runs_by_group) {
            // A group without new records is unlikely to continue.
            let is_open = !runs.is_empty();
            let kind = group.get_shape(declaration);
            for (index, run) in runs.into_iter().enumerate() {
                if index > 0 || group.streams.is_empty() {
                    if let Some(stream) = group.streams.last_mut() {
                        stream.finish_pairing();
                    }
                    group.streams.reserve_exact(usize::from(index == 0));
                    group.streams.push(Stream::new(kind, timing, &run[0]));
                }
                let last_index = group.streams.len() - 1;
                group.streams[last_index].add_records(run)?;
            }
            if let Some(stream) = group.streams.last_mut() {
                let is_final = retained_count == 0;
                if is_final && stream.kind != kind && self.is_streaming {
                    return Err(ParseError::Reread);
                }
                stream.pair_records(if is_open { retained_count } else { 0 });
            }
        }
        Ok(())
    }

    /// Empties each group's buffer into sorted runs with decoded keys.
    fn take_runs(&mut self) -> Result<Vec<Vec<Vec<Record>>>, ParseError> {
        let (declaration, diagnostics) = (self.declaration, &mut self.diagnostics);
        let records = || self.groups.values().flat_map(|group| &group.buffer);
        let is_events = declaration.kind == RecordKind::Events;
        self.has_down_events |= is_events && records().any(|r| r.event_type == EventType::Down);
        let decoder = match self.key_decoder.take() {
            Some(decoder) => decoder,
            None => KeyDecoder::infer(records(), declaration, self.options, diagnostics)?,
        };
        let decoder = self.key_decoder.insert(decoder);
        self.buffered_count = 0;
        let runs = self.groups.iter_mut().map(|(label, group)| {
            let mut records = std::mem::take(&mut group.buffer);
            diagnostics.add_count(SkipReason::NotAKey, decoder.decode_keys(&mut records));
            if self.has_down_events {
                records.retain(|record| record.event_type != EventType::Typed);
            }
            let Some((first, last)) = records.first().zip(records.last()) else {
                return Vec::new();
            };
            group.end_values.get_or_insert([first.first; 2])[1] = last.first;
            sort_into_runs(records, declaration.kind, !label.session.is_empty())
        });
        Ok(runs.collect())
    }

    fn finish(mut self) -> ParseResult {
        self.check_malformed_share()?;
        if self.groups.is_empty() {
            return Err(ParseError::Unusable(
                match self.diagnostics.get_count(SkipReason::NotAKey) {
                    0 => "it has a header, but no keys".into(),
                    count => format!(
                        "none of its {count} events is a key with a direction such as down or up"
                    ),
                },
            ));
        }
        // Random identifiers can end in a digit too, but they are long.
        let is_numbered = |GroupKey { session, .. }: &GroupKey| {
            session.len() < 16 && session.ends_with(|c: char| c.is_ascii_digit())
        };
        if self.groups.keys().all(is_numbered) {
            (self.groups).sort_by(|a, _, b, _| compare_naturally(&a.session, &b.session));
        }
        self.flush_buffers(0)?;

        let (mut names, mut user_aliases) = (IndexMap::new(), Vec::new());
        for name in self.user_names {
            match names.entry(normalize_name(&name)) {
                indexmap::map::Entry::Occupied(_) => user_aliases.push(name),
                indexmap::map::Entry::Vacant(entry) => drop(entry.insert(name)),
            }
        }
        let mut recordings = Vec::new();
        for (label, group) in self.groups {
            for mut stream in group.streams {
                stream.finish_pairing();
                let anomalies = stream.get_anomalies();
                self.diagnostics
                    .add_count(SkipReason::AutoRepeat, anomalies.repeat_count);
                (self.diagnostics)
                    .add_count(SkipReason::UnmatchedRelease, anomalies.unmatched_up_count);
                recordings.push(Recording {
                    user: label
                        .user
                        .as_ref()
                        .and_then(|user| names.get(user))
                        .cloned(),
                    start_ms: stream.get_start_ms(),
                    samples: cut_samples(stream.presses, self.declaration, self.options),
                });
            }
        }
        recordings.retain(|recording| !recording.samples.is_empty());
        if recordings.is_empty() {
            return Err(ParseError::Unusable("no key is pressed in it".into()));
        }
        let has_releases = self.timing.is_some_and(|timing| timing.has_releases);
        if !has_releases {
            (self.diagnostics.inferred).insert("presses without releases, so no holds".into());
        }
        let parsed = ParsedFile {
            format: match has_releases {
                true => self.declaration.format,
                false => Format::PressOnlyLog,
            },
            recordings,
            key_basis: self.key_decoder.and_then(|decoder| decoder.basis),
            path_user: None,
            user_aliases,
        };
        Ok((parsed, self.diagnostics))
    }
}

impl Group {
    /// A table whose flights lead to the next press has one in its first row, and none in its last.
    fn get_shape(&self, declaration: &Declaration) -> RecordKind {
        let is_open_ended =
            (self.end_values).is_some_and(|[first, last]| first > 0.0 && last.is_nan());
        match (declaration.format, declaration.kind) {
            (Format::Intervals, RecordKind::Flights) if is_open_ended => RecordKind::Digraphs,
            (Format::Intervals, RecordKind::Gaps) if is_open_ended => RecordKind::NextGaps,
            (_, kind) => kind,
        }
    }
}

/// The remainder joins the last sample, so that no key is lost and no sample is very short.
fn cut_samples(
    mut presses: Vec<Press>,
    declaration: &Declaration,
    options: &ReadOptions,
) -> Vec<Sample> {
    let is_whole_sample = matches!(declaration.format, Format::Lsia | Format::Aalto);
    let length = match (declaration.phrase_length, options.sample_keys) {
        (Some(length), _) => length,
        (_, Some(length)) => length.get(),
        _ if is_whole_sample && presses.len() <= MAX_SAMPLE_LENGTH => MAX_SAMPLE_LENGTH,
        _ => DEFAULT_SAMPLE_LENGTH,
    };
    let mut samples = Vec::with_capacity((presses.len() / length).max(1));
    // Cut from the end and shrink on the way, so that a long recording is never held twice.
    for index in (1..presses.len() / length).rev() {
        let tail = presses.split_off(index * length);
        samples.push(Sample { presses: tail });
        if presses.capacity() - presses.len() > 1 << 20 {
            presses.shrink_to_fit();
        }
    }
    presses.shrink_to_fit();
    samples.extend((!presses.is_empty()).then_some(Sample { presses }));
    samples.reverse();
    samples
}
