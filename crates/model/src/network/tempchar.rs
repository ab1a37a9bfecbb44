//! The TempChar channel: a state for each keystroke, then for each token.

use candle_core::Tensor;
use fed_config::KeyEncoder;
use fed_kernels::{AddEmbedding, BiGru, Block, Chain, GatherRows, Gru, Param};

use super::loader::Loader;
use super::rich::RichEncoder;
use super::temporal::TemporalEmbedding;
use crate::config::ModelConfig;
use crate::error::Result;
use crate::input::batch::Batch;

/// CharBERT's table of characters, which here has a row per key code.
pub const KEY_EMBEDDINGS: &str = "bert.char_embeddings.char_embeddings.weight";

pub struct TempChar {
    temporal: TemporalEmbedding,
    width: usize,
    encoder: Encoder,
}

enum Encoder {
    /// The paper's: one bi-GRU over `e + u`.
    Plain {
        keys: Param,
        gru: Box<[Gru; 2]>,
    },
    Rich(Box<RichEncoder>),
}

impl TempChar {
    pub fn load(loader: &mut Loader, config: &ModelConfig) -> Result<Self> {
        let width = config.char_embedding_size;
        let encoder = match config.key_encoder {
            KeyEncoder::Plain => Encoder::Plain {
                keys: loader.load_table(
                    KEY_EMBEDDINGS.trim_end_matches(".weight"),
                    [256, width],
                    1.0,
                )?,
                gru: loader
                    .load_gru(
                        "bert.char_embeddings.rnn_layer",
                        width,
                        config.bert.hidden_size / 4,
                    )?
                    .into(),
            },
            KeyEncoder::Rich => Encoder::Rich(RichEncoder::load(loader, config)?.into()),
        };
        Ok(Self {
            temporal: TemporalEmbedding::load(loader, config)?,
            width,
            encoder,
        })
    }

    pub fn get_rich_encoder(&self) -> Option<&RichEncoder> {
        match &self.encoder {
            Encoder::Plain { .. } => None,
            Encoder::Rich(rich) => Some(rich),
        }
    }

    /// A row per keystroke.
    pub fn compute_states(&self, batch: &Batch) -> Result<Tensor> {
        let (input, temporal_chain) = self.temporal.build_input(batch, self.width)?;
        let chain = match &self.encoder {
            Encoder::Plain { keys, gru } => {
                let indices = batch
                    .presses
                    .iter()
                    .map(|press| press.key.0.into())
                    .collect();
                temporal_chain
                    .then(AddEmbedding {
                        table: keys.clone(),
                        indices,
                    })
                    .then(BiGru::new((**gru).clone(), &batch.samples))
            }
            Encoder::Rich(rich) => rich.append_encoder(temporal_chain, batch),
        };
        Ok(chain.apply(&input)?)
    }

    /// A row per token: the states of its first and last keystroke, concatenated.
    pub fn pool_tokens(&self, states: &Tensor, batch: &Batch) -> Result<Tensor> {
        let indices = batch
            .tokens
            .iter()
            .flat_map(|token| [token.first, token.last])
            .collect();
        let mut ends = Chain::from_block(GatherRows {
            indices,
            group_size: 1,
            input_row_count: batch.presses.len(),
        });
        if let Some(rich) = self.get_rich_encoder() {
            ends = ends.then(rich.to_channel.clone());
        }
        Ok(ends.apply(states)?.reshape((batch.tokens.len(), ()))?)
    }
}
