//! Streaming summation of uploads, and decoding of the range-checked result.

use crate::encoding::COUNTER_COUNT;
use crate::error::check_length;
use crate::{Encoding, Error, Result, packed};

/// A running sum of uploads, masked or not, in the memory of one upload.
pub struct SumAccumulator {
    encoding: Encoding,
    pub(crate) integer: Vec<u8>,
    upload_count: usize,
}

impl SumAccumulator {
    pub fn new(encoding: &Encoding) -> Self {
        Self {
            encoding: encoding.clone(),
            integer: vec![0; encoding.get_upload_len()],
            upload_count: 0,
        }
    }

    pub fn add_upload(&mut self, upload: &[u8]) -> Result<()> {
        check_length("an upload", upload.len(), self.integer.len())?;
        packed::add_limbs(&mut self.integer, upload, false);
        self.upload_count += 1;
        Ok(())
    }

    /// Fails if honest clients cannot produce this sum, or if it is still masked.
    pub fn decode_sum(self) -> Result<UnmaskedSum> {
        Self::check_range(&self.encoding, &self.integer, self.upload_count)?;
        let fields = Fields::new(&self.encoding, &self.integer);
        let scales = self.encoding.metrics.iter();
        let metrics = fields.iter_metrics().zip(scales);
        Ok(UnmaskedSum {
            counts: fields.read_counters(),
            metrics: metrics.map(|(n, metric)| n as f64 / metric.scale).collect(),
            sum: self,
        })
    }

    pub(crate) fn check_range(
        encoding: &Encoding,
        integer: &[u8],
        upload_count: usize,
    ) -> Result<()> {
        let check_field =
            |is_valid: bool, what| is_valid.then_some(()).ok_or(Error::OutOfRange(what));
        let fields = Fields::new(encoding, integer);
        let [clients, examples, clipped] = fields.read_counters();
        let is_count_valid =
            clients == upload_count as u64 && (1..=encoding.cohort_size).contains(&upload_count);
        check_field(is_count_valid && clipped <= clients, "the count of clients")?;
        let max_examples = u64::from(encoding.bounds.max_examples);
        let example_range = clients..=clients * max_examples;
        check_field(example_range.contains(&examples), "the count of examples")?;
        for (quantized, metric) in fields.iter_metrics().zip(&*encoding.metrics) {
            check_field(quantized <= clients * u64::from(metric.limit), "a metric")?;
        }

        let (mut largest, mut squares) = (0, 0u128);
        for quantized in fields.iter_values(clients) {
            let size = quantized.unsigned_abs();
            largest = largest.max(size);
            squares += u128::from(size) * u128::from(size);
        }
        check_field(largest <= clients * u64::from(encoding.limit), "a value")?;
        let weight = examples as f64 / max_examples as f64;
        // Rounding changes each client's quantized value by less than 1.
        let rounding = clients as f64 * (encoding.len as f64).sqrt();
        let bound = weight * encoding.bounds.clip_norm * encoding.get_scale() + rounding;
        check_field((squares as f64).sqrt() <= bound, "the norm")
    }
}

impl Encoding {
    /// Checks one unmasked upload against the clipping bounds.
    pub fn check_upload(&self, upload: &[u8]) -> Result<()> {
        check_length("an upload", upload.len(), self.get_upload_len())?;
        SumAccumulator::check_range(self, upload, 1)
    }
}

/// A sum that passed the range check.
pub struct UnmaskedSum {
    sum: SumAccumulator,
    counts: [u64; COUNTER_COUNT],
    metrics: Vec<f64>,
}

impl UnmaskedSum {
    pub fn get_client_count(&self) -> usize {
        self.counts[0] as usize
    }

    /// The sum of the clients' capped example counts.
    pub fn get_example_count(&self) -> u64 {
        self.counts[1]
    }

    /// How many clients had to clip their values.
    pub fn get_clipped_count(&self) -> usize {
        self.counts[2] as usize
    }

    pub fn get_metrics(&self) -> &[f64] {
        &self.metrics
    }

    /// The sum of the vectors, each weighted by its capped example count divided by `max_examples`.
    pub fn iter_sums(&self) -> impl ExactSizeIterator<Item = f64> {
        self.iter_scaled_values(1.0)
    }

    /// The mean of the vectors, weighted by capped example count.
    pub fn iter_means(&self) -> impl ExactSizeIterator<Item = f64> {
        let cap = f64::from(self.sum.encoding.bounds.max_examples);
        self.iter_scaled_values(cap / self.get_example_count() as f64)
    }

    fn iter_scaled_values(&self, factor: f64) -> impl ExactSizeIterator<Item = f64> {
        let step = factor / self.sum.encoding.get_scale();
        let fields = Fields::new(&self.sum.encoding, &self.sum.integer);
        let values = fields.iter_values(self.counts[0]);
        values.map(move |quantized| quantized as f64 * step)
    }
}

#[derive(Clone, Copy)]
struct Fields<'a> {
    encoding: &'a Encoding,
    integer: &'a [u8],
}

impl<'a> Fields<'a> {
    fn new(encoding: &'a Encoding, integer: &'a [u8]) -> Self {
        Self { encoding, integer }
    }

    fn read_header(self, index: usize) -> u64 {
        let width = self.encoding.header_width;
        packed::read_field(self.integer, index * width, width)
    }

    fn read_counters(self) -> [u64; COUNTER_COUNT] {
        std::array::from_fn(|index| self.read_header(index))
    }

    fn iter_metrics(self) -> impl Iterator<Item = u64> {
        (0..self.encoding.metrics.len()).map(move |index| self.read_header(COUNTER_COUNT + index))
    }

    /// The quantized values, without the offset that each of `clients` added.
    fn iter_values(self, clients: u64) -> impl ExactSizeIterator<Item = i64> {
        let (start, width) = (self.encoding.get_values_offset(), self.encoding.value_width);
        let offset = (clients * u64::from(self.encoding.limit)) as i64;
        (0..self.encoding.len).map(move |index| {
            packed::read_field(self.integer, start + index * width, width) as i64 - offset
        })
    }
}
