//! A pretrained BERT or CharBERT, in a directory as Hugging Face's libraries save it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use candle_core::pickle::PthTensors;
use candle_core::{DType, Tensor};
use fed_config::{KeyEncoder, ModelSection};
use fed_keystrokes::Key;

use super::files::{CONFIG_FILE, PICKLE_FILE, VOCABULARY_FILE, WEIGHTS_FILE, read_text};
use super::hub::fetch_backbone;
use super::tensor_file::{TensorFile, convert_to_weight};
use crate::config::{BertConfig, FORMAT_VERSION, ModelConfig};
use crate::error::{Error, Result};
use crate::input::vocabulary::Vocabulary;
use crate::model::{Model, ModelMetadata};
use crate::network::{KEY_EMBEDDINGS, TensorSpec};

/// CharBERT's characters, one a line, in the order of their rows.
const CHARACTER_FILE: &str = "bert_char_vocab";

/// CharBERT's embedding width, for a backbone without a character channel.
const CHARACTER_WIDTH: usize = 256;

pub struct Backbone {
    directory: PathBuf,
    pub bert: BertConfig,
    weights: Weights,
}

enum Weights {
    Safetensors(TensorFile<File>),
    Pickle(PthTensors),
}

impl Backbone {
    /// `name` is a directory, or else a hub id.
    pub fn open(name: &str) -> Result<Self> {
        match Path::new(name).is_dir() {
            true => Self::open_directory(name.as_ref()),
            false => fetch_backbone(name, Self::open_download),
        }
    }

    /// Also rejects a truncated vocabulary. A local directory may pad its token embeddings.
    fn open_download(directory: &Path) -> Result<Self> {
        let backbone = Self::open_directory(directory)?;
        let path = directory.join(VOCABULARY_FILE);
        let (actual, expected) = (read_text(&path)?.lines().count(), backbone.bert.vocab_size);
        if actual != expected {
            let problem = format!("it has {actual} tokens, but vocab_size is {expected}");
            return Err(Error::from_invalid(path.display(), problem));
        }
        Ok(backbone)
    }

    fn open_directory(directory: &Path) -> Result<Self> {
        let (config, pickle_path) = (directory.join(CONFIG_FILE), directory.join(PICKLE_FILE));
        let bert = serde_json::from_str(&read_text(&config)?).map_err(|error| {
            Error::from_invalid(
                config.display(),
                format!("it does not describe a BERT ({error})"),
            )
        })?;
        let weights = if pickle_path.is_file() && !directory.join(WEIGHTS_FILE).is_file() {
            Weights::Pickle(PthTensors::new(&pickle_path, None).map_err(|error| {
                Error::from_invalid(
                    pickle_path.display(),
                    format!("{error}; save it again with PyTorch 1.6 or later"),
                )
            })?)
        } else {
            Weights::Safetensors(TensorFile::open(&directory.join(WEIGHTS_FILE))?)
        };
        Ok(Self {
            directory: directory.into(),
            bert,
            weights,
        })
    }

    pub fn load_vocabulary(&self) -> Result<Arc<Vocabulary>> {
        let path = self.directory.join(VOCABULARY_FILE);
        Ok(Vocabulary::parse(
            read_text(&path)?,
            self.bert.vocab_size,
            &path.display().to_string(),
        )?
        .into())
    }

    /// Uses the tensors that the backbone has, and initialises the others from `seed`.
    pub fn build_model(
        mut self,
        model_config: &ModelSection,
        labels: &[String],
        seed: u64,
    ) -> Result<Model> {
        let characters = if model_config.key_encoder == KeyEncoder::Plain {
            self.find_tensor(KEY_EMBEDDINGS)?
        } else {
            None
        };
        let config = ModelConfig {
            format: FORMAT_VERSION,
            bert: self.bert.clone(),
            char_embedding_size: characters
                .as_ref()
                .map_or(Ok(CHARACTER_WIDTH), |table| table.dim(1))?,
            timing: model_config.timing,
            key_encoder: model_config.key_encoder,
            labels: labels.into(),
            timing_head: false,
        };
        let source_name = self.directory.display().to_string();
        config.validate(&source_name)?;
        ModelMetadata::new(config, self.load_vocabulary()?).build_model(|spec| match &characters {
            Some(characters) if spec.name == KEY_EMBEDDINGS => {
                self.map_characters_to_keys(characters, spec.initialize_tensor(seed)?)
            }
            // A head in the backbone is for another task.
            _ if !spec.name.starts_with("bert.") => spec.initialize_tensor(seed),
            _ => match self.find_tensor(&spec.name)? {
                None if !spec.is_bert_tensor() => spec.initialize_tensor(seed),
                stored => convert_to_weight(stored, spec, &source_name),
            },
        })
    }

    pub fn read_weight(&mut self, spec: &TensorSpec) -> Result<Tensor> {
        convert_to_weight(
            self.find_tensor(&spec.name)?,
            spec,
            &self.directory.display().to_string(),
        )
    }

    /// Checkpoints differ in their prefix, and older ones in the names of layer norms' weights.
    fn find_tensor(&mut self, name: &str) -> Result<Option<Tensor>> {
        let legacy_name = name
            .replace("LayerNorm.weight", "LayerNorm.gamma")
            .replace("LayerNorm.bias", "LayerNorm.beta");
        for name in [name, &legacy_name]
            .into_iter()
            .flat_map(|name| [name, name.trim_start_matches("bert.")])
        {
            let stored = match &mut self.weights {
                Weights::Safetensors(file) => file.find_tensor(name)?,
                Weights::Pickle(file) => file
                    .get(name)?
                    .map(|tensor| tensor.to_dtype(DType::F32))
                    .transpose()?,
            };
            if stored.is_some() {
                return Ok(stored);
            }
        }
        Ok(None)
    }

    /// Gives each key the row of the character that it types. Other keys keep their `initial` rows.
    fn map_characters_to_keys(&self, characters: &Tensor, initial: Tensor) -> Result<Tensor> {
        let path = self.directory.join(CHARACTER_FILE);
        if !path.is_file() {
            let problem = format!(
                "it has CharBERT's character rows, but not the {CHARACTER_FILE} file that names them"
            );
            return Err(Error::from_invalid(self.directory.display(), problem));
        }
        let names = read_text(&path)?;
        let row = |code| {
            let character = if Key(code) == Key::SPACE {
                Some(' ')
            } else {
                Key(code).to_character()
            };
            match character
                .and_then(|character| names.lines().position(|name| name.chars().eq([character])))
            {
                Some(row) => characters.get(row).map_err(|_| {
                    Error::from_invalid(path.display(), "it names more rows than the table has")
                }),
                None => Ok(initial.get(code.into())?),
            }
        };
        Ok(Tensor::stack(
            &(0..=u8::MAX).map(row).collect::<Result<Vec<_>>>()?,
            0,
        )?)
    }
}
