//! Fixed-point encoding of an upload: clipping, weighting, stochastic rounding and bit packing.
//!
//! An upload's fields are three counters (1, the client's weight, whether it clipped), its scalar
//! metrics, and its values, each with an offset that makes it non-negative.

use std::array::from_fn;
use std::sync::Arc;

use crate::error::check_length;
use crate::mask::Prg;
use crate::packed::{self, BitPacker};
use crate::{Error, MAX_COHORT_SIZE, Result};

/// With four more bits for a cohort of ten, a weight costs 2.375 bytes.
const UPDATE_BITS: usize = 15;
/// Leaves headroom for 1,024 clients in a 32-bit word.
const HIGH_PRECISION_BITS: usize = 22;
const HIGH_PRECISION_MAX: u32 = (1 << HIGH_PRECISION_BITS) - 1;
const MAX_VALUES: usize = 1 << 31;
/// The counters before the metrics: clients, examples, clipped clients.
pub(crate) const COUNTER_COUNT: usize = 3;

/// The public limits on one client's influence.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClippingBounds {
    /// The largest L2 norm of an update.
    pub clip_norm: f64,
    /// The L-infinity clipping bound, after weighting. It sets the fixed-point scale.
    pub max_change: f64,
    /// The example count at which a client reaches full weight.
    pub max_examples: u32,
}

/// The layout and scales of one sum. Scales do not depend on the cohort; only field widths do.
#[derive(Clone, Debug)]
pub struct Encoding {
    pub(crate) len: usize,
    pub(crate) cohort_size: usize,
    pub(crate) bounds: ClippingBounds,
    /// The largest magnitude of one client's quantized value, which is also its offset.
    pub(crate) limit: u32,
    pub(crate) value_width: usize,
    pub(crate) header_width: usize,
    pub(crate) metrics: Arc<[MetricScale]>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct MetricScale {
    /// A power of two, so that whole numbers stay exact.
    pub scale: f64,
    pub limit: u32,
}

impl Encoding {
    /// For `len` 15-bit values, weighted by example count. `metrics` has the upper bound of each
    /// non-negative scalar metric.
    pub fn with_example_weights(
        len: usize,
        cohort_size: usize,
        bounds: ClippingBounds,
        metrics: &[f64],
    ) -> Result<Self> {
        Self::new(len, cohort_size, bounds, metrics, UPDATE_BITS)
    }

    /// For `len` 22-bit values, with equal client weights.
    pub fn with_equal_weights(
        len: usize,
        cohort_size: usize,
        clip_norm: f64,
        metrics: &[f64],
    ) -> Result<Self> {
        let bounds = ClippingBounds {
            clip_norm,
            max_change: clip_norm,
            max_examples: 1,
        };
        let mut encoding = Self::new(len, cohort_size, bounds, metrics, HIGH_PRECISION_BITS)?;
        encoding.value_width = encoding.header_width;
        Ok(encoding)
    }

    fn new(
        len: usize,
        cohort_size: usize,
        bounds: ClippingBounds,
        metrics: &[f64],
        bits: usize,
    ) -> Result<Self> {
        check_in_range("clip_norm", bounds.clip_norm, 1e-12, 1e12)?;
        check_in_range("max_change", bounds.max_change, 1e-12, 1e12)?;
        let examples = bounds.max_examples.into();
        check_in_range("max_examples", examples, 1.0, HIGH_PRECISION_MAX.into())?;
        check_in_range(
            "a cohort's size",
            cohort_size as f64,
            1.0,
            MAX_COHORT_SIZE as f64,
        )?;
        check_in_range("a vector's length", len as f64, 0.0, MAX_VALUES as f64)?;
        let metrics = metrics.iter().map(|&bound| {
            check_in_range("a metric's bound", bound, 1e-12, 1e12)?;
            let scale = 2f64.powi((f64::from(HIGH_PRECISION_MAX) / bound).log2().floor() as i32);
            let limit = ((bound * scale) as u32).min(HIGH_PRECISION_MAX);
            Ok(MetricScale { scale, limit })
        });
        let headroom = cohort_size.next_power_of_two().ilog2() as usize;
        Ok(Self {
            len,
            cohort_size,
            bounds,
            limit: (1 << (bits - 1)) - 1,
            value_width: bits + headroom,
            header_width: (HIGH_PRECISION_BITS + headroom).max(32),
            metrics: metrics.collect::<Result<_>>()?,
        })
    }

    /// The size of every upload, in bytes.
    pub fn get_upload_len(&self) -> usize {
        packed::compute_byte_len(self.get_values_offset() + self.len * self.value_width)
    }

    /// A client's weight: `examples`, clamped to `1..=max_examples`.
    pub fn compute_weight(&self, examples: usize) -> u32 {
        examples.clamp(1, self.bounds.max_examples as usize) as u32
    }

    /// The largest L2 norm that one client can add to the sum, rounding included.
    pub fn get_norm_bound(&self) -> f64 {
        self.bounds.clip_norm + (self.len as f64).sqrt() / self.get_scale()
    }

    /// Rounding is unbiased, and deterministic for a given `seed`.
    pub fn encode_upload(
        &self,
        values: &[f32],
        examples: usize,
        metrics: &[f64],
        seed: u64,
    ) -> Result<Vec<u8>> {
        check_length("the list of values", values.len(), self.len)?;
        check_length("the list of metrics", metrics.len(), self.metrics.len())?;
        let (norm, largest) = compute_l2_and_max_norms(values);
        if !norm.is_finite() || metrics.iter().any(|metric| !metric.is_finite()) {
            return Err(Error::NotFinite);
        }
        let weight = self.compute_weight(examples);
        let clip_factor = (self.bounds.clip_norm / norm).min(1.0);
        let factor = clip_factor * f64::from(weight) / f64::from(self.bounds.max_examples);
        let clipped = clip_factor < 1.0 || largest * factor > self.bounds.max_change;

        let mut packer = BitPacker::new(self.get_upload_len());
        let counts: [u32; COUNTER_COUNT] = [1, weight, clipped.into()];
        packer.push_fields(&counts, self.header_width);
        for (metric, MetricScale { scale, limit }) in metrics.iter().zip(&*self.metrics) {
            let quantized = (metric * scale).round() as u32;
            packer.push_fields(&[quantized.min(*limit)], self.header_width);
        }
        self.quantize_into(&mut packer, values, factor * self.get_scale(), seed);
        Ok(packer.into_bytes())
    }

    fn quantize_into(&self, packer: &mut BitPacker, values: &[f32], factor: f64, seed: u64) {
        const BLOCK: usize = 2048;
        // Adding this leaves the nearest integer in a double's low bits; unlike a cast, it vectorises.
        // With 2^52 alone, a negative dither at the lower limit would fall among the half-integers.
        const TO_INTEGER: f64 = (3u64 << 51) as f64;
        let limit = f64::from(self.limit);
        let mut stream = Prg::new(u128::from(seed).to_le_bytes());
        let (mut dither, mut fields) = ([[0; 2]; BLOCK], [0; BLOCK]);
        for block in values.chunks(BLOCK) {
            stream.fill_bytes(dither[..block.len()].as_flattened_mut());
            for ((field, &value), &dither) in fields.iter_mut().zip(block).zip(&dither) {
                // Uniform in the open interval (-0.5, 0.5), so that an integer is unchanged.
                let dither = (f64::from(i16::from_le_bytes(dither)) + 0.5) / 65536.0;
                let quantized = (f64::from(value) * factor).clamp(-limit, limit);
                *field = (quantized + limit + dither + TO_INTEGER).to_bits() as u32;
            }
            packer.push_fields(&fields[..block.len()], self.value_width);
        }
    }

    /// Quantization levels per unit of a weighted value.
    pub(crate) fn get_scale(&self) -> f64 {
        f64::from(self.limit) / self.bounds.max_change
    }

    /// The bit offset of the first value.
    pub(crate) fn get_values_offset(&self) -> usize {
        (COUNTER_COUNT + self.metrics.len()) * self.header_width
    }
}

fn check_in_range(name: &str, value: f64, low: f64, high: f64) -> Result<()> {
    if (low..=high).contains(&value) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "{name} is {value}, and must be from {low:?} to {high:?}"
    )))
}

/// Fixed lanes make the sum vectorizable and deterministic. The norm is finite if all values are.
fn compute_l2_and_max_norms(values: &[f32]) -> (f64, f64) {
    const LANES: usize = 8;
    let (whole, rest) = values.as_chunks::<LANES>();
    let mut last = [0.0; LANES];
    last[..rest.len()].copy_from_slice(rest);
    let (mut squares, mut largest) = ([0f64; LANES], [0f32; LANES]);
    for part in [whole, &[last]] {
        for lanes in part {
            let magnitudes = lanes.map(f32::abs);
            squares = from_fn(|i| squares[i] + f64::from(magnitudes[i]) * f64::from(magnitudes[i]));
            largest = from_fn(|i| {
                if magnitudes[i] > largest[i] {
                    magnitudes[i]
                } else {
                    largest[i]
                }
            });
        }
    }
    let largest = largest.into_iter().fold(0.0, f32::max);
    (squares.iter().sum::<f64>().sqrt(), largest.into())
}
