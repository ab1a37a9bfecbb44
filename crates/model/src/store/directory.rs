//! A model directory, which holds everything needed to load the model offline.

use std::fs::File;
use std::path::{Path, PathBuf};

use candle_core::Tensor;
use serde::{Deserialize, Serialize};

use super::files::{
    CONFIG_FILE, VOCABULARY_FILE, WEIGHTS_FILE, create_directory, read_text, write_file,
};
use super::tensor_file::{TensorFile, serialize_tensors};
use crate::config::{FORMAT_VERSION, ModelConfig};
use crate::error::{Error, Result};
use crate::input::vocabulary::Vocabulary;
use crate::model::{Model, ModelMetadata};
use crate::network::TensorSpec;
use crate::scorer::Scorer;

/// The metadata of `model.safetensors`.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum WeightsMetadata {
    /// `checksum` is [`Model::compute_digest`], so it covers the config and the vocabulary too.
    Checksummed { format: u32, checksum: String },
    /// Release 0.1.0 wrote the format alone.
    Format(u32),
}

impl Model {
    /// Loads a model directory, or a run directory that contains one as `model/`.
    pub fn load(directory: &Path) -> Result<Self> {
        let directory = &find_model_directory(directory);
        let format_path = |file| directory.join(file).display().to_string();
        let config = ModelConfig::parse(
            &read_text(&directory.join(CONFIG_FILE))?,
            &format_path(CONFIG_FILE),
        )?;
        let vocabulary_text = read_text(&directory.join(VOCABULARY_FILE))?;
        let mut file = TensorFile::open(&directory.join(WEIGHTS_FILE))?;
        let metadata = ModelMetadata {
            vocabulary: Vocabulary::parse(
                vocabulary_text,
                config.bert.vocab_size,
                &format_path(VOCABULARY_FILE),
            )?
            .into(),
            scorer: Scorer::from_file(&mut file, &config)?.into(),
            config: config.into(),
        };
        let mut model = metadata.build_model(|spec| file.read_weight(spec))?;
        // A file that another library has saved again has no metadata.
        if file.has_metadata()
            && let WeightsMetadata::Checksummed { checksum, .. } = file.parse_metadata()?
        {
            if checksum != model.compute_digest()? {
                let problem = format!(
                    "the model is damaged: {WEIGHTS_FILE}, {CONFIG_FILE} and {VOCABULARY_FILE} do not match its checksum; restore them from a copy"
                );
                return Err(Error::from_invalid(directory.display(), problem));
            }
            model.checked_digest = Some(checksum.into());
        }
        Ok(model)
    }

    /// The BLAKE3 hash of the `model.safetensors` that [`Self::load`] would read from `directory`.
    pub fn hash_weights_file(directory: &Path) -> Result<String> {
        let path = find_model_directory(directory).join(WEIGHTS_FILE);
        // Checks the header and the length, and so rejects an endless device.
        TensorFile::open(&path)?;
        let mut hasher = blake3::Hasher::new();
        File::open(&path)
            .and_then(|file| hasher.update_reader(file))
            .map_err(Error::from_read(&path))?;
        Ok(hasher.finalize().to_string())
    }

    /// Tensors get PyTorch's names and order of axes.
    pub fn save(&self, directory: &Path) -> Result<()> {
        let metadata = WeightsMetadata::Checksummed {
            format: FORMAT_VERSION,
            checksum: self.compute_digest()?,
        };
        create_directory(directory)?;
        write_file(
            &directory.join(WEIGHTS_FILE),
            serialize_tensors(&self.export_tensors(|_| true)?, &metadata)?,
        )?;
        write_file(
            &directory.join(VOCABULARY_FILE),
            &self.metadata.vocabulary.text,
        )?;
        write_file(&directory.join(CONFIG_FILE), self.get_config().to_json())
    }

    /// The weights that `is_selected` accepts and the scorer's tensors, in their stored form.
    pub(crate) fn export_tensors(
        &self,
        is_selected: impl Fn(&TensorSpec) -> bool,
    ) -> Result<Vec<(String, Tensor)>> {
        let mut tensors = Vec::new();
        for (spec, param) in self
            .network
            .weights
            .iter()
            .filter(|(spec, _)| is_selected(spec))
        {
            tensors.push((
                spec.name.clone(),
                spec.reverse_axes(&param.tensor().detach())?,
            ));
        }
        if !self.get_config().is_classifier() {
            tensors.extend(
                self.get_scorer()
                    .to_tensors()?
                    .into_iter()
                    .map(|(name, tensor)| (name.into(), tensor)),
            );
        }
        Ok(tensors)
    }
}

fn find_model_directory(directory: &Path) -> PathBuf {
    let inner = directory.join("model");
    if inner.join(CONFIG_FILE).is_file() {
        inner
    } else {
        directory.into()
    }
}
