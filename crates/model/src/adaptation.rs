//! Computes population statistics from a corpus, and adapts the model's scorer to their sum.

use fed_biometrics::{MIN_STATISTICS_CLIENTS, StatisticsSum, compute_user_statistics};
use fed_keystrokes::Corpus;

use crate::error::{Error, Result};
use crate::model::Model;
use crate::noise::SecretKey;

impl Model {
    /// The number of values in one client's statistics.
    pub fn count_statistics(&self) -> usize {
        fed_biometrics::count_statistics(self.get_output_width())
    }

    /// The mean of the statistics of the users of `train`. It holds their templates, so it must
    /// pass through [`Self::add_statistics_noise`] and travel masked.
    pub fn compute_statistics(&self, train: &Corpus) -> Result<Vec<f32>> {
        let mut users = self.embed_corpus(train)?;
        users.retain(|samples| !samples.is_empty());
        let mut mean = vec![0.0; self.count_statistics()];
        for samples in &users {
            let statistics = compute_user_statistics(self.get_scorer(), samples);
            for (mean, value) in mean.iter_mut().zip(statistics) {
                *mean += value / users.len() as f32;
            }
        }
        Ok(mean)
    }

    /// Adds one client's part of the noise of a sum over at least `min_survivors` clients.
    pub fn add_statistics_noise(&self, values: &mut [f32], key: &SecretKey, min_survivors: usize) {
        let mut rng = key.create_rng("statistics noise");
        fed_biometrics::add_statistics_noise(
            values,
            self.get_output_width(),
            min_survivors,
            &mut rng,
        );
    }

    /// The model adapted to [`StatisticsSum::into_vector`]'s `sum`, to each value of which
    /// differential privacy has added noise of `noise_std`.
    pub fn with_statistics_sum(&self, sum: &[f64], noise_std: f64) -> Result<Self> {
        let width = self.get_output_width();
        let sum = StatisticsSum::from_vector(sum, width)
            .filter(|_| !self.is_classifier() && noise_std.abs() <= StatisticsSum::MAX_MAGNITUDE)
            .ok_or_else(|| Error::Mismatch(format!(
                "the population statistics are out of range, or not for embeddings of {width} values"
            )))?;
        Ok(match sum.fit_population(self.get_scorer(), noise_std) {
            Some(fit) => self.with_scorer(self.get_scorer().with_population_fit(fit)?),
            None => self.clone(),
        })
    }

    /// The statistics step where all samples are in one corpus, with each user as one client.
    pub fn with_statistics_from_corpus(&self, train: &Corpus) -> Result<Self> {
        let mut users = self.embed_corpus(train)?;
        users.retain(|samples| !samples.is_empty());
        if users.len() < MIN_STATISTICS_CLIENTS {
            tracing::warn!(
                user_count = users.len(),
                min_user_count = MIN_STATISTICS_CLIENTS,
                "population statistics skipped: too few users"
            );
            return Ok(self.clone());
        }
        let key = SecretKey::from_corpus(train).derive_key(self.compute_digest()?.as_bytes());
        let mut sum = StatisticsSum::default();
        for (index, samples) in (0u64..).zip(&users) {
            let mut values = compute_user_statistics(self.get_scorer(), samples);
            let user_key = key.derive_key(&index.to_le_bytes());
            self.add_statistics_noise(&mut values, &user_key, users.len());
            sum.add_partial_sum(values.into_iter().map(f64::from), 1, users.len());
        }
        self.with_statistics_sum(&sum.into_vector(), 0.0)
    }
}
