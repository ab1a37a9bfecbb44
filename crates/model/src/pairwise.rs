//! Compares many probes with many enrolled users, in bounded memory.

use std::ops::Range;

use fed_biometrics::{
    Embedding, MAX_WINDOW_LEN, ProbeWindow, ScoreTerms, TimingTemplate, UserComparator,
    set_timing_terms, split_evenly,
};
use fed_keystrokes::Press;
use rayon::prelude::*;

use crate::error::Result;
use crate::model::Model;
use crate::timing::TimingProbe;

/// The timing head's queries of this many keystrokes take about 30 MB.
const BLOCK_KEYSTROKE_COUNT: usize = 36_000;
/// Enough to amortise the copy of a template, and few enough to stay in cache.
const BATCH_KEYSTROKE_COUNT: usize = 800;

pub struct EnrolledUser {
    pub comparator: UserComparator,
    /// Decoding makes it five times as large, so it is decoded for each block.
    pub timing: Option<TimingTemplate>,
}

/// The timing head's queries of some probes.
#[derive(Default)]
struct TimingBlock {
    batches: Vec<TimingProbe>,
    /// For each probe that is not empty: its index, its batch, and its keystrokes in that batch.
    locations: Vec<(usize, usize, Range<usize>)>,
}

impl Model {
    /// `windows` are the whitened embeddings of `samples`, and must not be empty.
    pub(crate) fn enrol_user(
        &self,
        windows: &[Embedding],
        samples: &[&[Press]],
    ) -> Result<EnrolledUser> {
        let timing = (self.has_timing_head()).then(|| self.build_timing_template(samples));
        Ok(EnrolledUser {
            comparator: UserComparator::new(self.get_scorer(), windows),
            timing: timing.transpose()?,
        })
    }

    /// Returns `map_terms` of each pair: a row per user, and a column per probe. The timing head
    /// runs only on the pairs whose other terms pass `needs_timing`.
    pub(crate) fn compare_pairs<T: Send>(
        &self,
        users: &[EnrolledUser],
        probes: &[&[Press]],
        embeddings: &[Embedding],
        needs_timing: impl Fn(&ScoreTerms) -> bool + Sync,
        map_terms: impl Fn(&ScoreTerms) -> T + Sync,
    ) -> Result<Vec<Vec<T>>> {
        let mut rows = Vec::from_iter(users.iter().map(|_| Vec::with_capacity(probes.len())));
        let scorer = self.get_scorer();
        for block in split_by_key_count(
            probes.iter().map(|probe| probe.len()),
            BLOCK_KEYSTROKE_COUNT,
        ) {
            let timing = self.encode_block(&probes[block.clone()])?;
            let windows = embeddings[block]
                .par_iter()
                .map(|embedding| ProbeWindow::new(scorer, embedding));
            let windows: Vec<_> = windows.collect();
            let extend_row = |(row, user): (&mut Vec<T>, &EnrolledUser)| -> Result<()> {
                let mut terms = Vec::from_iter(
                    windows
                        .iter()
                        .map(|window| user.comparator.compute_terms(scorer, window)),
                );
                if let Some(template) = &user.timing {
                    self.add_timing_terms(template, &timing, &mut terms, &needs_timing)?;
                }
                row.extend(terms.iter().map(&map_terms));
                Ok(())
            };
            rows.par_iter_mut().zip(users).try_for_each(extend_row)?;
        }
        Ok(rows)
    }

    fn encode_block(&self, probes: &[&[Press]]) -> Result<TimingBlock> {
        let mut block = TimingBlock::default();
        if !self.has_timing_head() {
            return Ok(block);
        }
        let mut batches = Vec::new();
        for batch in split_by_key_count(
            probes.iter().map(|probe| probe.len()),
            BATCH_KEYSTROKE_COUNT,
        ) {
            let (mut windows, mut start) = (Vec::new(), 0);
            for index in batch.filter(|&index| !probes[index].is_empty()) {
                let end = start + probes[index].len();
                block.locations.push((index, batches.len(), start..end));
                windows.extend(split_evenly(probes[index], MAX_WINDOW_LEN));
                start = end;
            }
            batches.extend((!windows.is_empty()).then_some(windows));
        }
        let batches = batches
            .par_iter()
            .map(|windows| self.encode_timing_probe(windows));
        block.batches = batches.collect::<Result<_>>()?;
        Ok(block)
    }

    /// `terms` has an entry for each probe of `block`.
    fn add_timing_terms(
        &self,
        template: &TimingTemplate,
        block: &TimingBlock,
        terms: &mut [ScoreTerms],
        needs_timing: impl Fn(&ScoreTerms) -> bool,
    ) -> Result<()> {
        let selected = Vec::from_iter(
            block
                .locations
                .iter()
                .filter(|(index, ..)| needs_timing(&terms[*index])),
        );
        let reference = self.decode_timing_template(template)?;
        for batch in split_by_key_count(
            selected.iter().map(|(.., range)| range.len()),
            BATCH_KEYSTROKE_COUNT,
        ) {
            let parts = selected[batch.clone()]
                .iter()
                .map(|(_, batch, range)| (&block.batches[*batch], range.clone()));
            let ratios = self.compute_timing_ratios(
                &TimingProbe::concatenate(&Vec::from_iter(parts))?,
                &reference,
            )?;
            let mut start = 0;
            for (index, _, range) in &selected[batch] {
                set_timing_terms(&mut terms[*index], &ratios[start..][..range.len()]);
                start += range.len();
            }
        }
        Ok(())
    }
}

/// Splits items of these `key_counts` into ranges, each of which ends once it reaches `min_key_count`.
fn split_by_key_count(
    key_counts: impl ExactSizeIterator<Item = usize>,
    min_key_count: usize,
) -> Vec<Range<usize>> {
    let (item_count, mut ranges, mut start, mut total) = (key_counts.len(), Vec::new(), 0, 0);
    for (index, key_count) in key_counts.enumerate() {
        total += key_count;
        if total >= min_key_count || index + 1 == item_count {
            ranges.push(start..index + 1);
            (start, total) = (index + 1, 0);
        }
    }
    ranges
}
