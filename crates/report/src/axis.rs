//! The range, tick positions and tick labels of a plot axis.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use plotters::coord::types::RangedCoordf64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scale {
    /// From zero, or from the lowest value if that is negative.
    Linear,
    /// Integers, such as rounds.
    Count,
    /// Fractions, shown from 0 to 100%.
    Percent,
    /// Fractions, shown from 0.01 to 100% on a logarithmic scale.
    LogPercent,
    /// No ticks, for coordinates without a unit.
    Unitless,
}

#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub label: &'static str,
    pub scale: Scale,
}

impl Axis {
    pub const fn new(label: &'static str, scale: Scale) -> Self {
        Self { label, scale }
    }

    pub(crate) fn fit_range(self, values: impl Iterator<Item = f64>) -> FittedAxis {
        let extremes = values.fold(None, |bounds: Option<(f64, f64)>, value| {
            let (low, high) = bounds.unwrap_or((value, value));
            Some((low.min(value), high.max(value)))
        });
        let (low, high) = extremes.unwrap_or_default();
        let margin = (high - low) * 0.05;
        let (low, high) = match self.scale {
            Scale::Linear => (low.min(0.0), high + high.abs() * 0.08),
            Scale::Count => (low.min(0.0), high),
            Scale::Percent => (0.0, 1.0),
            Scale::LogPercent => (1e-4, 1.0),
            Scale::Unitless => (low - margin, high + margin),
        };
        let high = if high > low { high } else { low + 1.0 };
        FittedAxis {
            scale: self.scale,
            range: low..high,
        }
    }
}

pub(crate) struct FittedAxis {
    scale: Scale,
    range: Range<f64>,
}

impl Ranged for FittedAxis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    /// Values beyond the range, such as a rate of zero on a log scale, are clamped to it.
    fn map(&self, value: &f64, pixels: (i32, i32)) -> i32 {
        let Range { start, end } = self.range;
        let [value, start, end] =
            [value.clamp(start, end), start, end].map(|coordinate| match self.scale {
                Scale::LogPercent => coordinate.ln(),
                _ => coordinate,
            });
        RangedCoordf64::from(start..end).map(&value, pixels)
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        let mut ticks = match self.scale {
            Scale::Unitless => Vec::new(),
            Scale::LogPercent => vec![1e-4, 1e-3, 1e-2, 0.1, 1.0],
            _ => RangedCoordf64::from(self.range()).key_points(7),
        };
        ticks.retain(|tick| self.scale != Scale::Count || (tick - tick.round()).abs() < 1e-6);
        ticks
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for FittedAxis {
    fn format_ext(&self, tick: &f64) -> String {
        // The cast to `f32` prints 0.30000000000000004 as 0.3.
        match self.scale {
            Scale::Percent | Scale::LogPercent => format!("{}%", (tick * 100.0) as f32),
            _ => (*tick as f32).to_string(),
        }
    }
}
