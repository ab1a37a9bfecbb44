//! Both channels through the same layers, with the heterogeneous interaction after each.

use fed_kernels::{Chain, CombineRows, Dropout, Interaction, LayerNorm, Linear};

use super::bert::Layer;
use super::loader::Loader;
use crate::config::BertConfig;
use crate::error::Result;
use crate::input::batch::Batch;

pub struct Encoder {
    layers: Vec<Layer>,
    maps: [Linear; 2],
    fusion: Linear,
    norms: [LayerNorm; 2],
}

impl Encoder {
    pub fn load(loader: &mut Loader, bert: &BertConfig) -> Result<Self> {
        let width = bert.hidden_size;
        let layers = (0..bert.num_hidden_layers).map(|index| Layer::load(loader, bert, index));
        Ok(Self {
            layers: layers.collect::<Result<_>>()?,
            maps: [
                loader.load_linear_without_bias("bert.encoder.word_linear1", &[width, width])?,
                loader.load_linear_without_bias("bert.encoder.char_linear1", &[width, width])?,
            ],
            fusion: loader
                .load_linear("bert.encoder.fusion_layer_list.0", &[3, 2 * width, width])?,
            norms: [
                loader.load_layer_norm("bert.encoder.word_norm", width)?,
                loader.load_layer_norm("bert.encoder.char_norm", width)?,
            ],
        })
    }

    /// Takes the token channel's rows above the TempChar channel's. Gives two rows per sample:
    /// the mean of each channel.
    pub fn build_chain(&self, batch: &Batch, dropout: Dropout) -> Chain {
        let (both_channels, tokens) = (batch.windows.repeat_twice(), batch.tokens.len());
        let mut chain = Chain::default();
        for (index, layer) in self.layers.iter().enumerate() {
            chain = chain
                .then(layer.build_chain(&both_channels, dropout.with_site(index)))
                .then(Interaction {
                    projections: self.maps.clone(),
                    fusion: self.fusion.clone(),
                    norms: self.norms.clone(),
                    segments: batch.windows.clone(),
                });
        }
        let ranges = batch
            .token_ranges
            .iter()
            .flat_map(|rows| [rows.clone(), rows.start + tokens..rows.end + tokens]);
        chain.then(CombineRows::from_mean_pooling(
            &Vec::from_iter(ranges),
            &vec![1.0; 2 * tokens],
        ))
    }
}
