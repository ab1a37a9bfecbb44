//! Scores one client's held-out samples and impostor samples, as `verify` does.
//!
//! A client has no samples of real impostors, so it synthesises some from each held-out sample.

use fed_biometrics::{CompactTemplate, Flaw};
use fed_keystrokes::{Corpus, Press, Sample, User};
use fed_model::{Model, Reference, Result, SecretKey, embed_windows};
use rand::Rng;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use crate::augment::TimingAugmentation;

// These bound a client's work, whatever the size of its data.
const MAX_USERS: usize = 32;
const MAX_ENROLMENT_KEYS: usize = 2000;
const MAX_HELD_OUT_KEYS: usize = 1200;

/// The number of timing augmentations composed for each synthetic impostor of a sample. With these,
/// their scores are close to those of real impostors on shared equipment.
const IMPOSTOR_AUGMENTATION_COUNTS: [usize; 2] = [4, 8];

/// The [`ComparisonScore::margin`](fed_biometrics::ComparisonScore::margin) of each trial. A trial that cannot be
/// scored has negative infinity, which every threshold rejects.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Margins {
    pub genuine: Vec<f32>,
    pub impostor: Vec<f32>,
}

impl Margins {
    /// Compares every sample of `probes` with every user of `enrolled`, which has the same users in
    /// the same order.
    pub fn from_all_pairs(model: &Model, enrolled: &Corpus, probes: &Corpus) -> Result<Self> {
        let references = (enrolled.users.par_iter())
            .map(|user| build_reference(model, &list_usable_samples(user)))
            .collect::<Result<Vec<_>>>()?;
        let mut margins = Self::default();
        for (user_index, user) in probes.users.iter().enumerate() {
            let rows = (user.samples.par_iter())
                .map(|sample| compute_sample_margins(model, &references, sample));
            for mut row in rows.collect::<Result<Vec<_>>>()? {
                margins.genuine.push(row.swap_remove(user_index));
                margins.impostor.extend(row);
            }
        }
        Ok(margins)
    }
}

/// The trials of one client. Every model is scored on the same ones.
pub struct ValidationSet<'a> {
    users: Vec<UserTrials<'a>>,
}

struct UserTrials<'a> {
    enrolment: Vec<&'a [Press]>,
    genuine: &'a [Sample],
    impostor: Vec<Sample>,
}

impl<'a> ValidationSet<'a> {
    /// `train` and `held_out` have the same users, in the same order. `key` draws the impostors.
    pub fn new(train: &'a Corpus, held_out: &'a Corpus, key: &SecretKey) -> Self {
        let mut rng = key.create_rng("impostors");
        let users = train.users.iter().zip(&held_out.users);
        let users = users.filter(|(_, probes)| !probes.samples.is_empty());
        let users = users.take(MAX_USERS).map(|(enrolled, probes)| {
            let mut enrolment = list_usable_samples(enrolled);
            let newest_first = enrolment.iter().rev().map(|presses| presses.len());
            enrolment.drain(
                ..enrolment.len() - count_samples_to_reach(newest_first, MAX_ENROLMENT_KEYS),
            );
            let lengths = probes.samples.iter().map(|sample| sample.presses.len());
            let genuine = &probes.samples[..count_samples_to_reach(lengths, MAX_HELD_OUT_KEYS)];
            let impostor = genuine.iter().flat_map(|sample| {
                IMPOSTOR_AUGMENTATION_COUNTS.map(|count| make_impostor(sample, count, &mut rng))
            });
            UserTrials {
                enrolment,
                genuine,
                impostor: impostor.collect(),
            }
        });
        Self {
            users: users.collect(),
        }
    }

    pub fn compute_margins(&self, model: &Model) -> Result<Margins> {
        let mut margins = Margins::default();
        for user in &self.users {
            let reference = [build_reference(model, &user.enrolment)?];
            for (samples, margins) in [
                (user.genuine, &mut margins.genuine),
                (&user.impostor, &mut margins.impostor),
            ] {
                for sample in samples {
                    margins.extend(compute_sample_margins(model, &reference, sample)?);
                }
            }
        }
        Ok(margins)
    }
}

/// The same text, with its times shuffled among the keys and then warped. The local objective
/// trains on warps alone, so without the shuffle the final model would have an unfair advantage.
fn make_impostor(sample: &Sample, augmentation_count: usize, rng: &mut impl Rng) -> Sample {
    let mut presses = sample.presses.clone();
    presses.shuffle(rng);
    for (press, original) in presses.iter_mut().zip(&sample.presses) {
        press.key = original.key;
    }
    for _ in 0..augmentation_count {
        TimingAugmentation::from_rng(rng).apply(&mut presses);
    }
    Sample { presses }
}

/// The number of leading samples, of these `lengths`, that it takes to reach `max_keys`.
fn count_samples_to_reach(lengths: impl Iterator<Item = usize>, max_keys: usize) -> usize {
    let keys_before = lengths.scan(0, |total, length| {
        Some(std::mem::replace(total, *total + length))
    });
    keys_before.take_while(|&keys| keys < max_keys).count()
}

fn list_usable_samples(user: &User) -> Vec<&[Press]> {
    let samples = user.samples.iter().map(|sample| &sample.presses[..]);
    samples
        .filter(|presses| Flaw::of(presses).is_none())
        .collect()
}

/// `None` if there is nothing to enrol with.
fn build_reference(model: &Model, enrolment: &[&[Press]]) -> Result<Option<Reference>> {
    if enrolment.is_empty() {
        return Ok(None);
    }
    let timing = (model.has_timing_head()).then(|| model.build_timing_template(enrolment));
    // A profile stores its template in this lossy form.
    let timing = timing
        .transpose()?
        .and_then(|template| CompactTemplate::compress(&template).expand());
    let windows = embed_windows(model, enrolment)?;
    model.build_reference(&windows, timing.as_ref()).map(Some)
}

/// The margin of `sample` against each of `references`: its mean, or its worst segment's if lower.
fn compute_sample_margins(
    model: &Model,
    references: &[Option<Reference>],
    sample: &Sample,
) -> Result<Vec<f32>> {
    let mut margins = vec![f32::NEG_INFINITY; references.len()];
    if Flaw::of(&sample.presses).is_some() {
        return Ok(margins);
    }
    let probe = model.encode_probe(&sample.presses)?;
    for (margin, reference) in margins.iter_mut().zip(references) {
        let Some(reference) = reference else { continue };
        let comparison = model.compare_probe(reference, &probe)?;
        if comparison.score.margin.is_finite() {
            let segment_margins = comparison.segment_margins.iter().map(|(_, margin)| *margin);
            *margin = segment_margins.fold(comparison.score.margin, f32::min);
        }
    }
    Ok(margins)
}
