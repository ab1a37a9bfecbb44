//! BERT's embedding layer and its transformer layers.

use candle_core::{DType, Tensor};
use fed_kernels::{
    AddEmbedding, Attention, Block, Chain, Dropout, Gelu, LayerNorm, Linear, Param, Residual,
    Segments,
};

use super::loader::Loader;
use super::spec::{Init, Role};
use crate::config::BertConfig;
use crate::device::get_device;
use crate::error::Result;
use crate::input::batch::Batch;

pub const TOKEN_EMBEDDINGS: &str = "bert.embeddings.word_embeddings.weight";

/// The token channel.
pub struct Embeddings {
    tokens: Param,
    positions: Param,
    types: Param,
    norm: LayerNorm,
}

impl Embeddings {
    pub fn load(loader: &mut Loader, bert: &BertConfig) -> Result<Self> {
        const INIT_STD: f32 = 0.02;
        let width = bert.hidden_size;
        Ok(Self {
            tokens: loader.load_tensor(
                TOKEN_EMBEDDINGS.into(),
                &[bert.vocab_size, width],
                Role::TokenEmbeddings,
                Init::Normal(INIT_STD),
            )?,
            positions: loader.load_table(
                "bert.embeddings.position_embeddings",
                [bert.max_position_embeddings, width],
                INIT_STD,
            )?,
            types: loader.load_table(
                "bert.embeddings.token_type_embeddings",
                [bert.type_vocab_size, width],
                INIT_STD,
            )?,
            norm: loader.load_layer_norm("bert.embeddings.LayerNorm", width)?,
        })
    }

    pub fn forward(&self, batch: &Batch, dropout: Dropout) -> Result<Tensor> {
        let build_lookup = |table: &Param, indices| AddEmbedding {
            table: table.clone(),
            indices,
        };
        let positions = batch
            .windows
            .ranges()
            .iter()
            .flat_map(|window| 0..window.len());
        let zeros = Tensor::zeros(
            (batch.tokens.len(), self.tokens.tensor().dim(1)?),
            DType::F32,
            get_device(),
        )?;
        let chain = Chain::from_block(build_lookup(
            &self.tokens,
            batch.tokens.iter().map(|token| token.id).collect(),
        ))
        .then(build_lookup(&self.positions, positions.collect()))
        .then(build_lookup(&self.types, vec![0; batch.tokens.len()]))
        .then(self.norm.clone())
        .then(dropout);
        Ok(chain.apply(&zeros)?)
    }
}

pub struct Layer {
    heads: usize,
    projections: [Linear; 3],
    attention_output: Linear,
    attention_norm: LayerNorm,
    intermediate: Linear,
    output: Linear,
    output_norm: LayerNorm,
}

impl Layer {
    pub fn load(loader: &mut Loader, bert: &BertConfig, index: usize) -> Result<Self> {
        let name = |part| format!("bert.encoder.layer.{index}.{part}");
        let (width, intermediate_width) = (bert.hidden_size, bert.intermediate_size);
        let mut load_square_linear = |part| loader.load_linear(&name(part), &[width, width]);
        Ok(Self {
            heads: bert.num_attention_heads,
            projections: [
                load_square_linear("attention.self.query")?,
                load_square_linear("attention.self.key")?,
                load_square_linear("attention.self.value")?,
            ],
            attention_output: load_square_linear("attention.output.dense")?,
            attention_norm: loader.load_layer_norm(&name("attention.output.LayerNorm"), width)?,
            intermediate: loader
                .load_linear(&name("intermediate.dense"), &[width, intermediate_width])?,
            output: loader.load_linear(&name("output.dense"), &[intermediate_width, width])?,
            output_norm: loader.load_layer_norm(&name("output.LayerNorm"), width)?,
        })
    }

    pub fn build_chain(&self, segments: &Segments, dropout: Dropout) -> Chain {
        let attention = Attention {
            projections: self.projections.clone(),
            head_count: self.heads,
            segments: segments.clone(),
            dropout: dropout.with_site(0),
        };
        let attend = Chain::from_block(attention)
            .then(self.attention_output.clone())
            .then(dropout.with_site(1));
        let feed_forward = Chain::from_block(self.intermediate.clone())
            .then(Gelu)
            .then(self.output.clone())
            .then(dropout.with_site(2));
        Chain::from_block(Residual(attend))
            .then(self.attention_norm.clone())
            .then(Residual(feed_forward))
            .then(self.output_norm.clone())
    }
}
