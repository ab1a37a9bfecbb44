//! Overlapping segments of a long sample, which are scored separately.

use std::ops::Range;

use fed_keystrokes::{Press, Sample};

use crate::chunking::split_evenly;
use crate::plda::Plda;
use crate::template::Embedding;
use crate::variety::KeyVariety;

/// Segments start this many keystrokes apart at most.
const MAX_CHUNK_LEN: usize = 40;
/// Any 200 consecutive keystrokes then contain a whole segment.
const CHUNKS_PER_SEGMENT: usize = 4;

/// How far a segment's margin may lie below the threshold, as the worst of many genuine ones does.
pub const DEFAULT_ALLOWANCE: f32 = 0.9;
/// A segment that resembles the rest of its sample is allowed more, and one that does not, less.
/// The default holds at this cosine.
const NEUTRAL_COSINE: f32 = 0.58;
const ALLOWANCE_PER_COSINE: f32 = 5.0;
const MAX_ALLOWANCE: f32 = 1.3;
/// The cosine counts in full once the rest of the sample has this many keys.
const RELIABLE_KEY_COUNT: f32 = 400.0;

pub struct Segment {
    /// Indices of keystrokes in the sample.
    pub range: Range<usize>,
    pub embedding: Embedding,
    /// How far its margin may lie below the threshold.
    pub allowance: f32,
}

/// Returns no segments if the sample is no longer than one. Repetitive input is excluded, so that
/// it neither fails a segment nor dilutes one. `embed` returns the embedding of each chunk.
pub fn build_segments<E>(
    plda: &Plda,
    presses: &[Press],
    embed: impl FnOnce(&[&Sample]) -> Result<Vec<Embedding>, E>,
) -> Result<Vec<Segment>, E> {
    let mut variety = KeyVariety::default();
    let indices = (0..presses.len()).filter(|&index| {
        variety.push(presses[index].key);
        !variety.is_repetitive()
    });
    let indices: Vec<usize> = indices.collect();
    let chunks: Vec<&[usize]> = split_evenly(&indices, MAX_CHUNK_LEN).collect();
    if chunks.len() <= CHUNKS_PER_SEGMENT {
        return Ok(Vec::new());
    }
    let samples = chunks.iter().map(|chunk| Sample {
        presses: chunk.iter().map(|&index| presses[index]).collect(),
    });
    let samples: Vec<Sample> = samples.collect();
    let embeddings = embed(&Vec::from_iter(&samples))?;
    let whole = merge_embeddings(&embeddings);
    let groups = chunks.windows(CHUNKS_PER_SEGMENT);
    let segments = groups.zip(embeddings.windows(CHUNKS_PER_SEGMENT));
    let segments = segments.map(|(chunks, embeddings)| {
        let (indices, embedding) = (chunks.concat(), merge_embeddings(embeddings));
        Segment {
            range: indices[0]..indices[indices.len() - 1] + 1,
            allowance: compute_allowance(plda.get_between_variances(), &embedding, &whole),
            embedding,
        }
    });
    Ok(segments.collect())
}

fn compute_allowance(between: &[f32], segment: &Embedding, whole: &Embedding) -> f32 {
    let (mut product, mut segment_square, mut rest_square) = (0.0, 0.0, 0.0);
    for ((value, mean), variance) in segment.vector.iter().zip(&whole.vector).zip(between) {
        let rest = mean * whole.key_count - value * segment.key_count;
        // Attenuates the axes of low between-user variance.
        let weight = variance / (variance + 1.0);
        product += weight * value * rest;
        segment_square += weight * value * value;
        rest_square += weight * rest * rest;
    }
    let cosine = product / (segment_square * rest_square).sqrt().max(1e-6);
    let reliability = ((whole.key_count - segment.key_count) / RELIABLE_KEY_COUNT).min(1.0);
    let adjustment = reliability * ALLOWANCE_PER_COSINE * (cosine - NEUTRAL_COSINE);
    (DEFAULT_ALLOWANCE + adjustment).min(MAX_ALLOWANCE)
}

/// The mean, weighted by length.
fn merge_embeddings(embeddings: &[Embedding]) -> Embedding {
    let keys: f32 = embeddings.iter().map(|embedding| embedding.key_count).sum();
    let compute_mean = |axis: usize| {
        embeddings
            .iter()
            .map(|e| e.vector[axis] * e.key_count)
            .sum::<f32>()
            / keys
    };
    let vector = (0..embeddings[0].vector.len()).map(compute_mean).collect();
    Embedding {
        vector,
        key_count: keys,
    }
}
