//! Shares the embedding network's outputs among models that differ only in other parts.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use fed_biometrics::Embedding;
use fed_keystrokes::{Millis, Sample};

use crate::error::Result;

/// The results of [`Model::compute_outputs`](crate::Model::compute_outputs), by the hash of its argument. Clones share them.
#[derive(Clone, Default)]
pub struct OutputCache(Arc<Mutex<HashMap<blake3::Hash, Vec<Embedding>>>>);

impl OutputCache {
    pub(crate) fn get_or_compute(
        &self,
        samples: &[&Sample],
        compute_outputs: impl FnOnce() -> Result<Vec<Embedding>>,
    ) -> Result<Vec<Embedding>> {
        let key = hash_samples(samples);
        let lock_entries = || self.0.lock().expect("no holder of the lock panics");
        if let Some(outputs) = lock_entries().get(&key) {
            return Ok(outputs.clone());
        }
        let outputs = compute_outputs()?;
        lock_entries().insert(key, outputs.clone());
        Ok(outputs)
    }
}

fn hash_samples(samples: &[&Sample]) -> blake3::Hash {
    let encode_time = |time: Option<Millis>| time.map_or(u16::MAX, Millis::get).to_le_bytes();
    let mut bytes = Vec::new();
    for sample in samples {
        bytes.extend(sample.presses.len().to_le_bytes());
        for press in &sample.presses {
            bytes.push(press.key.0);
            bytes.extend([press.hold, press.flight].map(encode_time).as_flattened());
        }
    }
    blake3::hash(&bytes)
}
