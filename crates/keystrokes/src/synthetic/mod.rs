//! Seeded synthetic users, so that every command runs without a data set.

mod text;
mod timing_model;

use std::ops::RangeInclusive;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

pub use text::Language;
use timing_model::TimingModel;

use crate::{Corpus, User};

/// The parameters of a synthetic corpus. A user's timing depends only on `seed` and the user's number.
#[derive(Clone, Debug, PartialEq)]
pub struct Synthetic {
    pub users: usize,
    pub samples_per_user: RangeInclusive<usize>,
    pub keys_per_sample: RangeInclusive<usize>,
    pub language: Language,
    /// The share of times that the recorder loses, from 0 to 1. Pauses are unknown as well.
    pub unknown_times: f64,
    pub seed: u64,
}

impl Default for Synthetic {
    fn default() -> Self {
        Self {
            users: 137,
            samples_per_user: 30..=60,
            keys_per_sample: 100..=100,
            language: Language::English,
            unknown_times: 0.0,
            seed: 0,
        }
    }
}

impl Synthetic {
    /// LSIA's shape: few or many samples, long ones, Spanish, and some unknown times.
    pub fn with_lsia_shape() -> Self {
        Self {
            samples_per_user: 4..=100,
            keys_per_sample: 250..=1900,
            language: Language::Spanish,
            unknown_times: 0.01,
            ..Self::default()
        }
    }

    /// Users are named `1`, `2` and so on. Panics if a range is empty.
    pub fn generate(&self) -> Corpus {
        let users = (1..=self.users)
            .into_par_iter()
            .map(|n| self.generate_user(n));
        Corpus {
            users: users.collect(),
        }
    }

    fn generate_user(&self, number: usize) -> User {
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        rng.set_stream(number as u64);
        let timing = TimingModel::sample_parameters(&mut rng);
        let samples = (0..rng.random_range(self.samples_per_user.clone())).map(|_| {
            let length = rng.random_range(self.keys_per_sample.clone());
            let keys = text::generate_keys(self.language, length, timing.typo_rate, &mut rng);
            let mut sample = timing.generate_sample(&keys, &mut rng);
            for press in &mut sample.presses {
                for time in [&mut press.hold, &mut press.flight] {
                    time.take_if(|_| rng.random::<f64>() < self.unknown_times);
                }
            }
            sample
        });
        User {
            name: number.to_string(),
            samples: samples.collect(),
        }
    }
}

impl Corpus {
    /// Synthetic users with 30 to 60 English samples of 100 keys each.
    pub fn generate_synthetic(users: usize, seed: u64) -> Corpus {
        let shape = Synthetic {
            users,
            seed,
            ..Synthetic::default()
        };
        shape.generate()
    }
}
