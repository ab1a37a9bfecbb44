//! The stored form of a timing template. It is lossy, so that it does not show rare keys and pairs.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::timing_template::TimingTemplate;

/// A slot with fewer keystrokes is not stored.
const MIN_SLOT_COUNT: f32 = 2.5;
/// Counts are rounded to this many values per doubling.
const COUNT_LEVELS_PER_OCTAVE: f32 = 2.0;
/// Bounds the memory that a file can make [`CompactTemplate::expand`] allocate.
const MAX_VALUE_COUNT: usize = 1 << 20;
/// A row starts with its slot's index (`u16`), count level (`u8`) and scale (`f32`).
const HEADER_LENGTH: usize = 7;

#[derive(Clone, Serialize, Deserialize)]
pub struct CompactTemplate {
    slot_count: u16,
    width: u16,
    /// The count of the first slot, which is not rounded.
    key_count: f32,
    /// Base64. For each stored slot a little-endian header, then its mean as `width` signed bytes.
    rows: String,
}

impl CompactTemplate {
    pub fn compress(template: &TimingTemplate) -> Self {
        let width = template.sums.len() / template.counts.len();
        let slots = template.counts.iter().zip(template.sums.chunks(width));
        let mut rows = Vec::new();
        for (index, (&count, sums)) in (0u16..).zip(slots) {
            if count < MIN_SLOT_COUNT {
                continue;
            }
            let step = sums.iter().fold(0.0, |max, sum| sum.abs().max(max)) / f32::from(i8::MAX);
            rows.extend(index.to_le_bytes());
            rows.push((COUNT_LEVELS_PER_OCTAVE * count.log2()).round() as u8);
            rows.extend((step / count).to_le_bytes());
            rows.extend(sums.iter().map(|sum| (sum / step).round() as i8 as u8));
        }
        Self {
            slot_count: template.counts.len() as u16,
            width: width as u16,
            key_count: template.counts[0],
            rows: BASE64_STANDARD.encode(rows),
        }
    }

    /// `None` if a field is out of range.
    pub fn expand(&self) -> Option<TimingTemplate> {
        let (slot_count, width) = (usize::from(self.slot_count), usize::from(self.width));
        let rows = BASE64_STANDARD.decode(&self.rows).ok()?;
        let is_valid = (1..=MAX_VALUE_COUNT).contains(&(slot_count * width))
            && (0.0..1e9).contains(&self.key_count)
            && rows.len().is_multiple_of(HEADER_LENGTH + width);
        let mut template = is_valid.then(|| TimingTemplate {
            sums: vec![0.0; slot_count * width],
            counts: vec![0.0; slot_count],
        })?;
        for row in rows.chunks(HEADER_LENGTH + width) {
            let (&[low, high, level, scale @ ..], means) =
                row.split_first_chunk::<HEADER_LENGTH>()?;
            let index = usize::from(u16::from_le_bytes([low, high]));
            let scale = Some(f32::from_le_bytes(scale)).filter(|scale| scale.abs() < 1e6)?;
            let count = match index {
                0 => self.key_count,
                _ => (f32::from(level) / COUNT_LEVELS_PER_OCTAVE)
                    .exp2()
                    .min(self.key_count),
            };
            *template.counts.get_mut(index)? = count;
            for (sum, &mean) in template.sums[index * width..].iter_mut().zip(means) {
                *sum = f32::from(mean as i8) * scale * count;
            }
        }
        Some(template)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_template() -> TimingTemplate {
        TimingTemplate {
            sums: vec![500.0, -250.0, 3.0, 1.0, 9.0, 0.0, 0.0, 0.0],
            counts: vec![1000.0, 2.0, 9.0, 4.0],
        }
    }

    #[test]
    fn means_are_kept_while_counts_are_rounded_and_rare_slots_dropped() {
        let expanded = CompactTemplate::compress(&create_template())
            .expand()
            .unwrap();
        assert_eq!(expanded.counts, [1000.0, 0.0, 8.0, 4.0]);
        let expected = [500.0, -250.0, 0.0, 0.0, 8.0, 0.0, 0.0, 0.0];
        for (sum, expected) in expanded.sums.into_iter().zip(expected) {
            assert!((sum - expected).abs() <= expected.abs() / 100.0, "{sum}");
        }
    }

    #[test]
    fn a_field_out_of_range_is_rejected() {
        let changes: [fn(&mut CompactTemplate); 6] = [
            |template| template.slot_count = 2,
            |template| template.width = 0,
            |template| template.width = 3,
            |template| (template.slot_count, template.width) = (u16::MAX, u16::MAX),
            |template| template.key_count = -1.0,
            |template| template.rows.push('!'),
        ];
        for (index, change) in changes.into_iter().enumerate() {
            let mut template = CompactTemplate::compress(&create_template());
            change(&mut template);
            assert_eq!(template.expand(), None, "change {index}");
        }
    }
}
