//! Timing statistics as feature vectors, for the classical baselines.

use std::cmp::Reverse;

use fed_keystrokes::{Corpus, Key, Millis, Press, Sample};
use nalgebra::DMatrix;

use super::labels::get_labels;

/// The number of most frequent keys in the training samples that get per-key features.
const FREQUENT_KEY_COUNT: usize = 26;
const QUANTILES: [f64; 7] = [0.03, 0.12, 0.3, 0.5, 0.7, 0.88, 0.97];

/// Returns each keystroke's hold time, incoming and outgoing flight time, and release-to-press gap.
/// The `asinh` scale is nearly logarithmic, and defined for the negative gaps of overlapping keys.
pub fn extract_timings(sample: &Sample) -> Vec<[Option<f64>; 4]> {
    let to_ms = |time: Option<Millis>| time.map(|time| f64::from(time.get()));
    let keystrokes = &sample.presses;
    let extract_keystroke = |(index, keystroke): (usize, &Press)| {
        let previous_hold = index
            .checked_sub(1)
            .and_then(|previous| to_ms(keystrokes[previous].hold));
        let gap = to_ms(keystroke.flight)
            .zip(previous_hold)
            .map(|(flight, hold)| flight - hold);
        let next_flight = keystrokes
            .get(index + 1)
            .and_then(|next| to_ms(next.flight));
        [
            to_ms(keystroke.hold),
            to_ms(keystroke.flight),
            next_flight,
            gap,
        ]
        .map(|time| Some((time? / 80.0).asinh()))
    };
    keystrokes
        .iter()
        .enumerate()
        .map(extract_keystroke)
        .collect()
}

/// Columns are samples. Each feature is centred and divided by its within-user standard deviation,
/// both estimated on the training samples.
pub struct Features {
    pub train: DMatrix<f64>,
    pub test: DMatrix<f64>,
    /// A column per user.
    pub means: DMatrix<f64>,
    /// Each training sample minus its user's mean.
    pub residuals: DMatrix<f64>,
}

impl Features {
    pub fn extract(train: &Corpus, test: &Corpus) -> Self {
        let keys = find_most_frequent_keys(train);
        let build_matrix = |corpus: &Corpus| {
            let values: Vec<f64> = corpus
                .iter_samples()
                .flat_map(|sample| compute_feature_vector(sample, &keys))
                .collect();
            DMatrix::from_vec(
                values.len() / corpus.count_samples(),
                corpus.count_samples(),
                values,
            )
        };
        let (labels, users) = (get_labels(train), &train.users);
        let (mut train, mut test) = (build_matrix(train), build_matrix(test));
        let mut means = DMatrix::zeros(train.nrows(), users.len());
        for (sample, &user) in train.column_iter().zip(&labels) {
            means
                .column_mut(user)
                .axpy(1.0 / users[user].samples.len() as f64, &sample, 1.0);
        }
        let residuals = &train - means.select_columns(&labels);

        // A fraction of the total variance keeps the scale finite when users have one sample each.
        let variance = residuals.column_variance() + train.column_variance() * 0.02;
        let (centre, scale) = (
            train.column_mean(),
            variance.map(|variance| variance.sqrt().max(1e-6)),
        );
        for matrix in [&mut train, &mut test, &mut means] {
            for mut column in matrix.column_iter_mut() {
                column -= &centre;
                column.component_div_assign(&scale);
            }
        }
        let residuals = &train - means.select_columns(&labels);
        Self {
            train,
            test,
            means,
            residuals,
        }
    }
}

fn find_most_frequent_keys(corpus: &Corpus) -> Vec<Key> {
    let mut counts = [0usize; 256];
    for keystroke in corpus.iter_samples().flat_map(|sample| &sample.presses) {
        counts[usize::from(keystroke.key.0)] += 1;
    }
    let mut codes: Vec<u8> = (0..=u8::MAX)
        .filter(|&code| counts[usize::from(code)] > 0)
        .collect();
    codes.sort_by_key(|&code| Reverse(counts[usize::from(code)]));
    codes
        .into_iter()
        .take(FREQUENT_KEY_COUNT)
        .map(Key)
        .collect()
}

fn compute_feature_vector(sample: &Sample, frequent_keys: &[Key]) -> Vec<f64> {
    let get_keys = || sample.presses.iter().map(|keystroke| keystroke.key);
    let to_sqrt_frequency = |count: usize| (count as f64 / sample.presses.len() as f64).sqrt();
    let key_classes: [fn(Key) -> bool; 3] = [
        Key::is_editing,
        |key| key == Key::SHIFT,
        |key| key == Key::CAPS_LOCK,
    ];
    let mut values = key_classes
        .map(|is_in_class| to_sqrt_frequency(get_keys().filter(|&key| is_in_class(key)).count()))
        .to_vec();

    let timings = extract_timings(sample);
    for timing_index in 0..4 {
        let observed: Vec<(Key, f64)> = get_keys()
            .zip(&timings)
            .filter_map(|(key, times)| Some((key, times[timing_index]?)))
            .collect();
        // Editing keys and modifiers have a different timing distribution from text keys.
        let mut text_times: Vec<f64> = observed
            .iter()
            .filter(|(key, _)| !key.is_editing() && !key.is_modifier())
            .map(|&(_, time)| time)
            .collect();
        if text_times.is_empty() {
            text_times = observed.iter().map(|&(_, time)| time).collect();
        }
        text_times.sort_by(f64::total_cmp);
        let count = text_times.len().max(1) as f64;
        let mean = text_times.iter().sum::<f64>() / count;
        let deviation = text_times
            .iter()
            .map(|time| (time - mean).abs())
            .sum::<f64>()
            / count;
        values.extend([
            mean,
            deviation,
            to_sqrt_frequency(sample.presses.len() - observed.len()),
        ]);
        values.extend(QUANTILES.map(|level| {
            text_times
                .get((level * count) as usize)
                .copied()
                .unwrap_or(0.0)
        }));
        // Each key's offset from the mean, shrunk towards zero for rare keys.
        values.extend(frequent_keys.iter().map(|&frequent_key| {
            let offsets = observed
                .iter()
                .filter(|(key, _)| *key == frequent_key)
                .map(|(_, time)| time - mean);
            offsets.clone().sum::<f64>() / (offsets.count() + 1) as f64
        }));
    }
    values
}
