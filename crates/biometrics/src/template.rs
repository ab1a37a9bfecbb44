//! Embeddings of samples, and the template that is estimated from them.

use serde::{Deserialize, Serialize};

/// The effective length of a sample whose noise has unit variance: 100 keystrokes of an essay.
const REFERENCE_KEY_COUNT: f32 = 90.0;

/// The fraction of that variance that is independent of length, such as task and posture.
const SESSION_VARIANCE: f32 = 0.3;

/// A sample's weight in a template is 0.5 once this many keystrokes have followed it.
const HALF_WEIGHT_AGE: f32 = 400.0;

/// One sample, centred on the model's population and whitened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Embedding {
    pub vector: Vec<f32>,
    /// The effective keystroke count, in which editing keys and repeats have lower weights.
    #[serde(rename = "keys")]
    pub key_count: f32,
}

impl Embedding {
    /// The within-user variance of each axis, at this sample's length.
    pub fn compute_noise_variance(&self) -> f32 {
        SESSION_VARIANCE + (1.0 - SESSION_VARIANCE) * REFERENCE_KEY_COUNT / self.key_count.max(0.1)
    }
}

/// The estimate of a user's mean embedding.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    pub mean: Vec<f32>,
    /// The variance of `mean` on each axis.
    pub noise_variance: f32,
}

impl Template {
    /// `embeddings` are in chronological order. Typing drifts, so later ones have larger weights.
    pub fn from_embeddings<'a>(embeddings: impl IntoIterator<Item = &'a Embedding>) -> Self {
        let mut newest_first: Vec<_> = embeddings.into_iter().collect();
        newest_first.reverse();
        let mut age = 0.0;
        Self::from_weighted(newest_first.into_iter().map(|embedding| {
            let weight = 1.0 / (1.0 + age / HALF_WEIGHT_AGE);
            age += embedding.key_count;
            (embedding, weight)
        }))
    }

    /// Weights each embedding by its length alone.
    pub fn from_unordered_embeddings<'a>(
        embeddings: impl IntoIterator<Item = &'a Embedding>,
    ) -> Self {
        Self::from_weighted(embeddings.into_iter().map(|embedding| (embedding, 1.0)))
    }

    fn from_weighted<'a>(embeddings: impl Iterator<Item = (&'a Embedding, f32)>) -> Self {
        let (mut mean, mut total_precision, mut variance) = (Vec::new(), 0.0, 0.0);
        for (embedding, weight) in embeddings {
            mean.resize(embedding.vector.len(), 0.0);
            let precision = weight / embedding.compute_noise_variance();
            total_precision += precision;
            variance += precision * weight;
            mean.iter_mut()
                .zip(&embedding.vector)
                .for_each(|(mean, value)| *mean += (value - *mean) * precision / total_precision);
        }
        Self {
            mean,
            noise_variance: variance / (total_precision * total_precision),
        }
    }
}
