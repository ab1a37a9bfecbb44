//! The timing head's layers.

use std::ops::Range;

use candle_core::Tensor;
use fed_kernels::{
    AddEmbedding, Block, ByRows, Chain, CombineRows, ConcatInput, GatherRows, Gelu, Gru, LayerNorm,
    Linear, LogLikelihood, Param, Unidirectional,
};

use super::slots::{
    FAMILY_SIZES, GROUP_COUNT, KeyContext, PAIR_COUNT, PAIR_SLOT_COUNT, PRIOR_COUNTS, SLOT_COUNT,
};
use super::targets::{TARGET_BINS, encode_targets};
use crate::device::get_device;
use crate::error::Result;
use crate::input::batch::Batch;
use crate::input::timing::{BIN_COUNT, write_smooth_bins};
use crate::network::loader::Loader;
use crate::network::spec::{Init, Role};

/// Of a keystroke's features and of the recurrent state.
const WIDTH: usize = 96;
/// Of the layers that predict.
const HIDDEN: usize = 128;
/// Of a template's slot.
pub const RANK: usize = 24;
/// Distances from either end of a token are clamped below this.
const MAX_TOKEN_OFFSET: usize = 8;

/// Holds indices, and is never trained.
pub const PAIR_SLOT_TABLE: &str = "timing_head.pair_slots";

pub struct TimingHead {
    pair_slots: Param,
    feature_tables: Vec<Param>,
    timing: Linear,
    mix: Linear,
    mix_norm: LayerNorm,
    /// Per family of slots, from features to a slot, and from a slot to an offset of the query.
    slot_encoders: Vec<Linear>,
    slot_decoders: Vec<Linear>,
    history: Gru,
    from_history: Linear,
    from_token: Linear,
    token_offsets: Param,
    query_tables: Vec<Param>,
    query: Linear,
    interaction: Linear,
    output: Linear,
}

/// What the predictions of a batch's keystrokes need, apart from a template.
pub struct Queries {
    states: Tensor,
    slots: Vec<[usize; 7]>,
    targets: Vec<f32>,
}

impl Queries {
    /// The given keystrokes of each part, in one batch. There must be a part.
    pub fn concatenate(parts: &[(&Self, Range<usize>)]) -> Result<Self> {
        let (mut states, mut slots, mut targets) = (Vec::new(), Vec::new(), Vec::new());
        for (part, range) in parts {
            states.push(part.states.narrow(0, range.start, range.len())?);
            slots.extend_from_slice(&part.slots[range.clone()]);
            targets.extend_from_slice(
                &part.targets[2 * TARGET_BINS * range.start..2 * TARGET_BINS * range.end],
            );
        }
        Ok(Self {
            states: Tensor::cat(&states, 0)?,
            slots,
            targets,
        })
    }
}

impl TimingHead {
    pub fn load(loader: &mut Loader, token_width: usize) -> Result<Self> {
        let name = |part: &str| format!("timing_head.{part}");
        let tables = [
            ("key", 256, 0.4),
            ("previous", GROUP_COUNT, 0.3),
            ("next", GROUP_COUNT, 0.1),
            ("pair", PAIR_COUNT, 0.02),
        ];
        let mut load_tables = |prefix, width| -> Result<Vec<_>> {
            let load = |&(part, row_count, deviation)| {
                loader.load_table(
                    &name(&format!("{prefix}.{part}")),
                    [row_count, width],
                    deviation,
                )
            };
            tables.iter().map(load).collect()
        };
        let (feature_tables, query_tables) = (
            load_tables("features", WIDTH)?,
            load_tables("query", HIDDEN)?,
        );
        let mut load_maps = |prefix, shape: [usize; 2]| -> Result<Vec<_>> {
            let load = |family| {
                loader.load_linear_without_bias(&name(&format!("{prefix}.{family}")), &shape)
            };
            (0..FAMILY_SIZES.len()).map(load).collect()
        };
        Ok(Self {
            feature_tables,
            query_tables,
            slot_encoders: load_maps("slot_encoders", [WIDTH, RANK])?,
            slot_decoders: load_maps("slot_decoders", [RANK, HIDDEN])?,
            pair_slots: loader.load_tensor(
                PAIR_SLOT_TABLE.into(),
                &[PAIR_COUNT],
                Role::Buffer,
                Init::Constant(0.0),
            )?,
            timing: Linear {
                weight: loader.load_tensor(
                    name("timing.weight"),
                    &[4 * BIN_COUNT, WIDTH],
                    Role::Dense,
                    Init::Normal(0.3),
                )?,
                bias: None,
            },
            mix: loader.load_linear(&name("mix"), &[WIDTH, WIDTH])?,
            mix_norm: loader.load_layer_norm(&name("mix_norm"), WIDTH)?,
            history: loader.load_gru_direction(&name("history"), "", WIDTH, WIDTH)?,
            from_history: loader.load_linear(&name("from_history"), &[2 * WIDTH, HIDDEN])?,
            from_token: loader
                .load_linear_without_bias(&name("from_token"), &[token_width, HIDDEN])?,
            token_offsets: loader.load_table(
                &name("token_offsets"),
                [MAX_TOKEN_OFFSET.pow(2) + 1, HIDDEN],
                0.02,
            )?,
            query: loader.load_linear(&name("query"), &[HIDDEN, HIDDEN])?,
            interaction: loader.load_linear(&name("interaction"), &[HIDDEN, HIDDEN])?,
            output: loader.load_linear(&name("output"), &[HIDDEN, 2 * TARGET_BINS])?,
        })
    }

    fn list_slots(&self, contexts: &[KeyContext]) -> Result<Vec<[usize; 7]>> {
        let to_index = |slot: f32| slot as usize % PAIR_SLOT_COUNT;
        let pair_slots: Vec<_> = self
            .pair_slots
            .tensor()
            .to_vec1()?
            .into_iter()
            .map(to_index)
            .collect();
        Ok(contexts
            .iter()
            .map(|context| context.get_slots(&pair_slots))
            .collect())
    }

    /// An input, and the blocks that turn it into each keystroke's features, its own times included.
    fn encode_features(&self, batch: &Batch, contexts: &[KeyContext]) -> Result<(Tensor, Chain)> {
        let width = 4 * BIN_COUNT;
        let mut bins = vec![0.0; contexts.len() * width];
        for (presses, range) in batch.iter_samples().zip(batch.samples.ranges()) {
            write_smooth_bins(presses, 4, &mut bins[range.start * width..]);
        }
        let chain = add_context(
            Chain::from_block(self.timing.clone()),
            &self.feature_tables,
            contexts,
        )
        .then(Gelu)
        .then(self.mix.clone())
        .then(Gelu)
        .then(self.mix_norm.clone());
        Ok((
            Tensor::from_vec(bins, (contexts.len(), width), get_device())?,
            chain,
        ))
    }

    /// The templates of `template_count` users, a row per slot in the order of [`get_row`]. Sample
    /// `i` of `batch` is of user `users[i]`. Returns the slots' shrunk means and their counts.
    pub fn encode_templates(
        &self,
        batch: &Batch,
        users: &[usize],
        template_count: usize,
    ) -> Result<(Tensor, Vec<f32>)> {
        let contexts = list_contexts(batch);
        let (slots, mut entries) = (
            self.list_slots(&contexts)?,
            Vec::with_capacity(7 * contexts.len()),
        );
        let mut counts = vec![0.0; template_count * SLOT_COUNT];
        for (range, &user) in batch.samples.ranges().iter().zip(users) {
            for index in range.clone() {
                for (family, slot) in slots[index].into_iter().enumerate() {
                    let row = get_row(family, slot, user, template_count);
                    counts[row] += 1.0;
                    entries.push((row, index, PRIOR_COUNTS[family]));
                }
            }
        }
        for (row, _, weight) in &mut entries {
            *weight = 1.0 / (counts[*row] + *weight);
        }
        let (input, chain) = self.encode_features(batch, &contexts)?;
        let pool = CombineRows {
            entries,
            input_row_count: contexts.len(),
            output_row_count: counts.len(),
        };
        let means = chain
            .then(pool)
            .then(map_families(&self.slot_encoders, template_count))
            .apply(&input)?;
        Ok((means, counts))
    }

    /// What each slot of [`Self::encode_templates`] adds to a query.
    pub fn decode_templates(&self, means: &Tensor) -> Result<Tensor> {
        Ok(map_families(&self.slot_decoders, means.dim(0)? / SLOT_COUNT).apply(means)?)
    }

    /// `tokens` is the token channel before any interaction, so it holds no time. A keystroke's
    /// query depends on the times of earlier keystrokes only.
    pub fn encode_queries(&self, batch: &Batch, tokens: &Tensor) -> Result<Queries> {
        let contexts = list_contexts(batch);
        let row_count = contexts.len();
        let later_rows = batch
            .samples
            .ranges()
            .iter()
            .flat_map(|range| range.start + 1..range.end);
        let shift = CombineRows {
            entries: later_rows.map(|row| (row, row - 1, 1.0)).collect(),
            input_row_count: row_count,
            output_row_count: row_count,
        };
        let (input, chain) = self.encode_features(batch, &contexts)?;
        let history = chain
            .then(shift)
            .then(ConcatInput(Unidirectional::new(
                self.history.clone(),
                &batch.samples,
            )))
            .then(self.from_history.clone())
            .apply(&input)?;
        let (token_indices, offsets) = align_tokens(batch);
        let text = Chain::from_block(self.from_token.clone())
            .then(GatherRows {
                indices: token_indices,
                group_size: 1,
                input_row_count: batch.tokens.len(),
            })
            .then(AddEmbedding {
                table: self.token_offsets.clone(),
                indices: offsets,
            })
            .apply(tokens)?;
        let chain = add_context(Chain::default(), &self.query_tables, &contexts)
            .then(Gelu)
            .then(self.query.clone());
        Ok(Queries {
            states: chain.apply(&(history + text)?)?,
            slots: self.list_slots(&contexts)?,
            targets: encode_targets(&batch.presses),
        })
    }

    /// One column: each keystroke's log likelihood in pass 0, then in pass 1, and so on. `select_template`
    /// maps a pass and a keystroke's index to a template of `offsets`, or to none for the population.
    pub fn compute_log_likelihoods(
        &self,
        queries: &Queries,
        offsets: Option<&Tensor>,
        pass_count: usize,
        select_template: impl Fn(usize, usize) -> Option<usize>,
    ) -> Result<Tensor> {
        let inputs = Vec::from_iter([&queries.states].into_iter().chain(offsets));
        let (input, row_count) = (Tensor::cat(&inputs, 0)?, queries.slots.len());
        let template_count = (input.dim(0)? - row_count) / SLOT_COUNT;
        let mut entries = Vec::with_capacity(8 * pass_count * row_count);
        for pass in 0..pass_count {
            for (index, slots) in queries.slots.iter().enumerate() {
                let row = pass * row_count + index;
                entries.push((row, index, 1.0));
                if let Some(template) = select_template(pass, index) {
                    for (family, &slot) in slots.iter().enumerate() {
                        entries.push((
                            row,
                            row_count + get_row(family, slot, template, template_count),
                            1.0,
                        ));
                    }
                }
            }
        }
        let add_offsets = CombineRows {
            entries,
            input_row_count: input.dim(0)?,
            output_row_count: pass_count * row_count,
        };
        let chain = Chain::from_block(add_offsets)
            .then(Gelu)
            .then(self.interaction.clone())
            .then(Gelu)
            .then(self.output.clone())
            .then(LogLikelihood::<TARGET_BINS> {
                targets: queries.targets.clone(),
            });
        Ok(chain.apply(&input)?)
    }
}

/// Rows are ordered by family, then by template, then by slot.
fn get_row(family: usize, slot: usize, template: usize, template_count: usize) -> usize {
    FAMILY_SIZES[..family].iter().sum::<usize>() * template_count
        + template * FAMILY_SIZES[family]
        + slot
}

fn map_families(maps: &[Linear], template_count: usize) -> ByRows<Linear> {
    let row_counts = FAMILY_SIZES.map(|size| size * template_count);
    ByRows(row_counts.into_iter().zip(maps.iter().cloned()).collect())
}

fn list_contexts(batch: &Batch) -> Vec<KeyContext> {
    batch.iter_samples().flat_map(KeyContext::list).collect()
}

fn add_context(chain: Chain, tables: &[Param], contexts: &[KeyContext]) -> Chain {
    let get_rows = |context: &KeyContext| {
        [
            context.key.0.into(),
            context.groups[0],
            context.groups[2],
            context.get_pairs()[0],
        ]
    };
    tables
        .iter()
        .enumerate()
        .fold(chain, |chain, (column, table)| {
            let indices = contexts
                .iter()
                .map(|context| get_rows(context)[column])
                .collect();
            chain.then(AddEmbedding {
                table: table.clone(),
                indices,
            })
        })
}

/// For each keystroke, its token and its row of `token_offsets`. A space belongs to no token, and
/// reads the next one.
fn align_tokens(batch: &Batch) -> (Vec<usize>, Vec<usize>) {
    let (mut token_indices, mut offsets) = (Vec::new(), Vec::new());
    for (samples, tokens) in batch.samples.ranges().iter().zip(&batch.token_ranges) {
        // The first token is the marker `[CLS]`, and the last one, `[SEP]`, ends with the sample.
        let mut token_index = tokens.start + 1;
        for index in samples.clone() {
            while batch.tokens[token_index].last < index {
                token_index += 1;
            }
            let token = batch.tokens[token_index];
            let clamp = |distance: usize| distance.min(MAX_TOKEN_OFFSET - 1);
            token_indices.push(token_index);
            offsets.push(match index.checked_sub(token.first) {
                Some(distance) => clamp(distance) * MAX_TOKEN_OFFSET + clamp(token.last - index),
                None => MAX_TOKEN_OFFSET.pow(2),
            });
        }
    }
    (token_indices, offsets)
}
