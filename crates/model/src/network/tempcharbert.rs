//! The whole network: both channels, the encoder and the output head.

use candle_core::{Device, Tensor};
use fed_kernels::{Block, Chain, Dropout, Linear, Param};

use super::bert::Embeddings;
use super::encoder::Encoder;
use super::loader::Loader;
use super::spec::TensorSpec;
use super::tempchar::TempChar;
use super::timing_head::TimingHead;
use crate::config::ModelConfig;
use crate::error::Result;
use crate::input::batch::Batch;

pub struct Network {
    /// Every tensor, in the one order that flat vectors and digests use.
    pub weights: Vec<(TensorSpec, Param)>,
    embeddings: Embeddings,
    tempchar: TempChar,
    encoder: Encoder,
    head: Linear,
    pub timing_head: Option<TimingHead>,
}

/// Lists the tensors of a network of `config`, without allocating them.
pub fn list_tensor_specs(config: &ModelConfig) -> Result<Vec<TensorSpec>> {
    let placeholder = Param::frozen(&Tensor::new(0f32, &Device::Cpu)?)?;
    let network = Network::load(config, &mut |_| Ok(placeholder.clone()))?;
    Ok(network.weights.into_iter().map(|(spec, _)| spec).collect())
}

impl Network {
    pub fn load(
        config: &ModelConfig,
        source: &mut dyn FnMut(&TensorSpec) -> Result<Param>,
    ) -> Result<Self> {
        let mut loader = Loader {
            source,
            epsilon: config.bert.layer_norm_eps,
            loaded: Vec::new(),
        };
        Ok(Self {
            embeddings: Embeddings::load(&mut loader, &config.bert)?,
            tempchar: TempChar::load(&mut loader, config)?,
            encoder: Encoder::load(&mut loader, &config.bert)?,
            head: loader.load_linear(
                config.get_head_name(),
                &[2 * config.bert.hidden_size, config.get_output_width()],
            )?,
            timing_head: config
                .timing_head
                .then(|| TimingHead::load(&mut loader, config.bert.hidden_size))
                .transpose()?,
            weights: loader.loaded,
        })
    }

    /// A row per sample: logits, or an embedding.
    pub fn forward(&self, batch: &Batch, dropout: Dropout) -> Result<Tensor> {
        let states = self.tempchar.compute_states(batch)?;
        let channels = Tensor::cat(
            &self.embed_channels(&states, batch, dropout.with_site(0))?,
            0,
        )?;
        let means = self
            .encoder
            .build_chain(batch, dropout.with_site(1))
            .apply(&channels)?;
        let joined = means.reshape((batch.token_ranges.len(), ()))?;
        let output = Chain::from_block(dropout.with_site(2))
            .then(self.head.clone())
            .apply(&joined)?;
        Ok(match self.tempchar.get_rich_encoder() {
            Some(rich) => {
                (output
                    + rich
                        .build_readout(batch, dropout.with_site(3))
                        .apply(&states)?)?
            }
            None => output,
        })
    }

    /// The rich key encoder's term of the output, if the network has that encoder.
    pub fn forward_key_encoder(&self, batch: &Batch, dropout: Dropout) -> Option<Result<Tensor>> {
        let readout = self
            .tempchar
            .get_rich_encoder()?
            .build_readout(batch, dropout);
        Some(
            self.tempchar
                .compute_states(batch)
                .and_then(|states| Ok(readout.apply(&states)?)),
        )
    }

    /// A row per token: the concatenated inputs of the first layer in both channels.
    pub fn forward_embedding_layer(&self, batch: &Batch) -> Result<Tensor> {
        Ok(Tensor::cat(
            &self.embed_channels(&self.tempchar.compute_states(batch)?, batch, Dropout::OFF)?,
            1,
        )?)
    }

    /// A row per token: the token channel before any interaction, so it depends on no time.
    pub fn forward_token_channel(&self, batch: &Batch) -> Result<Tensor> {
        self.embeddings.forward(batch, Dropout::OFF)
    }

    fn embed_channels(
        &self,
        states: &Tensor,
        batch: &Batch,
        dropout: Dropout,
    ) -> Result<[Tensor; 2]> {
        Ok([
            self.embeddings.forward(batch, dropout)?,
            self.tempchar.pool_tokens(states, batch)?,
        ])
    }
}
