//! The temporal embedding `u` of each keystroke.

use candle_core::{DType, Tensor};
use fed_config::{KeyEncoder, Timing};
use fed_kernels::{AddEmbedding, Chain, Linear, Param};
use fed_keystrokes::{Millis, Press};
use rayon::prelude::*;

use super::loader::Loader;
use super::spec::{Init, Role};
use crate::config::ModelConfig;
use crate::device::get_device;
use crate::error::Result;
use crate::input::batch::Batch;
use crate::input::timing::{BIN_COUNT, TIME_STEP_COUNT, quantize_time, write_smooth_bins};

/// Enough samples to amortise the scheduling of a parallel task.
const SAMPLES_PER_TASK: usize = 8;

pub enum TemporalEmbedding {
    /// CharBERT has none.
    Absent,
    /// Equation 4: `u = T[hold] + T[flight]`.
    Table(Param),
    /// A linear map of overlapping bins of this many intervals.
    Smooth(Linear, usize),
}

impl TemporalEmbedding {
    pub fn load(loader: &mut Loader, config: &ModelConfig) -> Result<Self> {
        let (name, width) = ("bert.char_embeddings.timing", config.char_embedding_size);
        let (intervals, init_std) = match config.key_encoder {
            KeyEncoder::Plain => (3, 0.4),
            KeyEncoder::Rich => (4, 0.25),
        };
        Ok(match config.timing {
            Timing::None => Self::Absent,
            Timing::Paper => Self::Table(loader.load_table(name, [TIME_STEP_COUNT, width], 1.0)?),
            Timing::Smooth => {
                let shape = [intervals * BIN_COUNT, width];
                let weight = loader.load_tensor(
                    format!("{name}.weight"),
                    &shape,
                    Role::Dense,
                    Init::Normal(init_std),
                )?;
                Self::Smooth(Linear { weight, bias: None }, intervals)
            }
        })
    }

    /// Returns an input tensor, and the blocks that map it to `u`.
    pub fn build_input(&self, batch: &Batch, width: usize) -> Result<(Tensor, Chain)> {
        let rows = batch.presses.len();
        let zeros = || Tensor::zeros((rows, width), DType::F32, get_device());
        Ok(match self {
            Self::Absent => (zeros()?, Chain::default()),
            Self::Table(table) => {
                let build_lookup = |time: fn(&Press) -> Option<Millis>| AddEmbedding {
                    table: table.clone(),
                    indices: batch.presses.iter().map(time).map(quantize_time).collect(),
                };
                (
                    zeros()?,
                    Chain::from_block(build_lookup(|press| press.hold))
                        .then(build_lookup(|press| press.flight)),
                )
            }
            Self::Smooth(project, intervals) => {
                let mut bins = vec![0.0; rows * intervals * BIN_COUNT];
                let mut rest = &mut bins[..];
                let samples = batch.iter_samples().map(|presses| {
                    let rows = rest.split_off_mut(..presses.len() * intervals * BIN_COUNT);
                    (presses, rows.expect("a row per press"))
                });
                (samples
                    .collect::<Vec<_>>()
                    .into_par_iter()
                    .with_min_len(SAMPLES_PER_TASK))
                .for_each(|(presses, rows)| write_smooth_bins(presses, *intervals, rows));
                (
                    Tensor::from_vec(bins, (rows, intervals * BIN_COUNT), get_device())?,
                    Chain::from_block(project.clone()),
                )
            }
        })
    }
}
