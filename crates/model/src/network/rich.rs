//! The rich key encoder. The paper's encoder only adds a time embedding to the key's, is 32 wide on
//! a small backbone, and keeps two states per token. This one mixes key and time, and pools all
//! states.

use fed_kernels::{
    AddEmbedding, BiGru, Chain, CombineRows, ConcatInput, Dropout, Gelu, Gru, LayerNorm, Linear,
    Param, Residual,
};
use fed_keystrokes::{Key, Press};

use super::loader::Loader;
use crate::config::ModelConfig;
use crate::error::Result;
use crate::input::batch::{Batch, compute_keystroke_weights};

const WIDTH: usize = 128;
const READOUT_WIDTH: usize = 640;

/// The number of key groups that index the table of key pairs.
const KEY_GROUP_COUNT: usize = 32;

pub struct RichEncoder {
    /// Embeddings of the current key, the previous key, the next key and the previous-current pair.
    tables: [Param; 4],
    mix: Linear,
    mix_norm: LayerNorm,
    lower: [Gru; 2],
    lower_norm: LayerNorm,
    upper: [Gru; 2],
    readout: Linear,
    readout_norm: LayerNorm,
    head: Linear,
    pub to_channel: Linear,
}

impl RichEncoder {
    pub fn load(loader: &mut Loader, config: &ModelConfig) -> Result<Self> {
        let width = config.char_embedding_size;
        Ok(Self {
            tables: [
                loader.load_table("keys.current", [256, width], 0.4)?,
                loader.load_table("keys.previous", [256, width], 0.3)?,
                loader.load_table("keys.next", [256, width], 0.1)?,
                loader.load_table(
                    "keys.pair",
                    [KEY_GROUP_COUNT * KEY_GROUP_COUNT, width],
                    0.02,
                )?,
            ],
            mix: loader.load_linear("keys.mix", &[width, WIDTH])?,
            mix_norm: loader.load_layer_norm("keys.mix_norm", WIDTH)?,
            lower: loader.load_gru("keys.lower", WIDTH, WIDTH / 2)?,
            lower_norm: loader.load_layer_norm("keys.lower_norm", WIDTH)?,
            upper: loader.load_gru("keys.upper", WIDTH, WIDTH / 2)?,
            readout: loader.load_linear("keys.readout", &[2 * WIDTH, READOUT_WIDTH])?,
            readout_norm: loader.load_layer_norm("keys.readout_norm", READOUT_WIDTH)?,
            head: loader.load_linear_without_bias(
                &format!("{}.keys", config.get_head_name()),
                &[READOUT_WIDTH, config.get_output_width()],
            )?,
            to_channel: loader.load_linear(
                "bert.char_embeddings.from_keys",
                &[2 * WIDTH, config.bert.hidden_size / 2],
            )?,
        })
    }

    /// Appends the blocks from the temporal embedding `u` to a state per keystroke.
    pub fn append_encoder(&self, mut chain: Chain, batch: &Batch) -> Chain {
        let rows: Vec<_> = batch
            .iter_samples()
            .flat_map(compute_table_indices)
            .collect();
        for (column, table) in self.tables.iter().enumerate() {
            chain = chain.then(AddEmbedding {
                table: table.clone(),
                indices: rows.iter().map(|row| row[column]).collect(),
            });
        }
        chain
            .then(Gelu)
            .then(self.mix.clone())
            .then(Gelu)
            .then(self.mix_norm.clone())
            .then(Residual(BiGru::new(self.lower.clone(), &batch.samples)))
            .then(self.lower_norm.clone())
            .then(ConcatInput(BiGru::new(self.upper.clone(), &batch.samples)))
    }

    /// Pools the keystroke states into a term of each sample's output.
    pub fn build_readout(&self, batch: &Batch, dropout: Dropout) -> Chain {
        let weights = Vec::from_iter(batch.iter_samples().flat_map(compute_keystroke_weights));
        let mean = CombineRows::from_mean_pooling(batch.samples.ranges(), &weights);
        Chain::from_block(dropout)
            .then(self.readout.clone())
            .then(Gelu)
            .then(mean)
            .then(self.readout_norm.clone())
            .then(self.head.clone())
    }
}

fn compute_table_indices(presses: &[Press]) -> impl Iterator<Item = [usize; 4]> {
    (0..presses.len()).map(|index| {
        let key = |index| {
            presses
                .get(index)
                .map_or(Key::UNKNOWN, |press: &Press| press.key)
        };
        let (current, previous, next) = (key(index), key(index.wrapping_sub(1)), key(index + 1));
        [
            current.0.into(),
            previous.0.into(),
            next.0.into(),
            get_key_group(previous) * KEY_GROUP_COUNT + get_key_group(current),
        ]
    })
}

fn get_key_group(key: Key) -> usize {
    match key {
        _ if key.is_letter() => usize::from(key.0 - b'A'),
        Key::SPACE => 26,
        Key::BACKSPACE => 27,
        Key::SHIFT => 28,
        _ if key.to_character().is_some() => 29,
        _ if key.is_editing() => 30,
        _ => 31,
    }
}
