//! The window embeddings and the timing template of some typing.

use fed_biometrics::{Embedding, TimingTemplate, split_windows};
use fed_keystrokes::{Press, Sample};
use fed_model::{Model, Reference};
use serde::{Deserialize, Serialize};

use super::credentials::split_at_credentials;
use crate::{Error, Result};
use fed_biometrics::CompactTemplate;

/// The typical length of a window.
const WINDOW_KEY_COUNT: usize = 100;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct TemplateSet {
    /// Oldest first.
    windows: Vec<Embedding>,
    /// Absent if the model has no timing head. Comparisons use this form, stored or not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    timing: Option<CompactTemplate>,
    /// `timing` before compression, so that additions in one process lose nothing.
    #[serde(skip)]
    exact_timing: Option<TimingTemplate>,
}

impl TemplateSet {
    pub fn from_windows(windows: Vec<Embedding>) -> Self {
        Self {
            windows,
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.windows.is_empty()
    }

    /// The effective count, in which editing keys and repeats have lower weights.
    pub fn count_keys(&self) -> f32 {
        self.windows.iter().map(|window| window.key_count).sum()
    }

    pub fn is_well_formed(&self) -> bool {
        let is_in_range = |window: &Embedding| {
            (0.1..1e4).contains(&window.key_count) && window.vector.iter().all(|x| x.abs() < 1e6)
        };
        self.windows.iter().all(is_in_range) && self.timing.iter().all(|t| t.expand().is_some())
    }

    /// Beyond `max_window_count`, the oldest windows are evicted and the timing template decays.
    pub fn add_samples(
        &mut self,
        model: &Model,
        samples: &[Vec<Press>],
        max_window_count: usize,
    ) -> Result<()> {
        let windows: Vec<Sample> = samples.iter().flat_map(|s| split_windows(s)).collect();
        let skipped_count = windows.len().saturating_sub(max_window_count);
        let latest = Vec::from_iter(&windows[skipped_count..]);
        self.windows.extend(model.embed_samples(&latest)?);
        self.windows
            .drain(..self.windows.len().saturating_sub(max_window_count));
        if !model.has_timing_head() {
            return Ok(());
        }
        // Credentials are found in whole samples, since a window may end within one.
        let mut runs: Vec<_> = samples
            .iter()
            .flat_map(|s| split_at_credentials(s))
            .collect();
        let mut free_key_count = max_window_count * WINDOW_KEY_COUNT;
        for run in runs.iter_mut().rev() {
            *run = &run[run.len().saturating_sub(free_key_count)..];
            free_key_count -= run.len();
        }
        runs.retain(|run| !run.is_empty());
        let mut timing = model.build_timing_template(&runs)?;
        if let Some(mut earlier) = self.exact_timing.take().or_else(|| self.expand_timing()) {
            let decay = free_key_count as f32 / earlier.counts[0].max(1.0);
            merge_timing(&mut earlier, &timing, decay.min(1.0))?;
            timing = earlier;
        }
        self.timing = Some(CompactTemplate::compress(&timing));
        self.exact_timing = Some(timing);
        Ok(())
    }

    fn expand_timing(&self) -> Option<TimingTemplate> {
        self.timing.as_ref()?.expand()
    }
}

/// One reference from all sets of `groups`. A later group counts as later typing, and the sets of
/// one group as equally recent.
pub(super) fn pool_sets(model: &Model, groups: &[Vec<&TemplateSet>]) -> Result<Reference> {
    let mut windows = Vec::new();
    for group in groups {
        let max_length = group.iter().map(|set| set.windows.len()).max();
        for age in (0..max_length.unwrap_or(0)).rev() {
            let of_age = group.iter().filter_map(|s| s.windows.iter().rev().nth(age));
            windows.extend(of_age.cloned());
        }
    }
    let width = model.get_scorer().get_between_variances().len();
    if windows.iter().any(|window| window.vector.len() != width) {
        return Err(Error::Misfit);
    }
    let mut templates = groups.iter().flatten().filter_map(|s| s.expand_timing());
    let mut timing = templates.next();
    if let Some(pooled) = &mut timing {
        templates.try_for_each(|template| merge_timing(pooled, &template, 1.0))?;
    }
    let mut reference = model.build_reference(&windows, timing.as_ref())?;
    let pooled_groups = groups.iter().filter(|group| group.len() > 1);
    for set in pooled_groups.flatten().filter(|set| !set.is_empty()) {
        reference.raise_distance(model, &set.windows);
    }
    Ok(reference)
}

fn merge_timing(template: &mut TimingTemplate, other: &TimingTemplate, decay: f32) -> Result<()> {
    if (template.sums.len(), template.counts.len()) != (other.sums.len(), other.counts.len()) {
        return Err(Error::Misfit);
    }
    template.merge_template(other, decay);
    Ok(())
}
