//! A tiny random backbone and synthetic users, and assertions on their outputs.

use candle_core::Tensor;
use fed_config::RunConfig;
use fed_keystrokes::{Corpus, Key, Millis, Press, Sample, Synthetic};
use tempfile::TempDir;

use crate::{Model, write_test_backbone};

pub struct Fixture {
    pub directory: TempDir,
    pub run_config: RunConfig,
    pub corpus: Corpus,
}

impl Fixture {
    pub fn new(mut run_config: RunConfig, users: usize, samples: usize) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let backbone = directory.path().join("backbone");
        write_test_backbone(&backbone).unwrap();
        (run_config.model.backbone, run_config.model.pretrained) =
            (backbone.display().to_string(), false);
        let generator = Synthetic {
            users,
            samples_per_user: samples..=samples,
            keys_per_sample: 30..=50,
            ..Synthetic::default()
        };
        Self {
            directory,
            run_config,
            corpus: generator.generate(),
        }
    }

    pub fn try_build_model(&self) -> crate::Result<Model> {
        Model::build_initial(&self.run_config, None, &self.corpus.list_user_names(), 1)
    }

    pub fn build_model(&self) -> Model {
        self.try_build_model().unwrap()
    }
}

/// A backspace is written `<`.
pub fn make_sample(text: &str) -> Sample {
    let press = |(index, character)| Press {
        key: if character == '<' {
            Key::BACKSPACE
        } else {
            Key::from_character(character).unwrap()
        },
        hold: Millis::new(80.0 + (index % 7) as f64 * 9.0),
        flight: Millis::new(150.0 + (index % 5) as f64 * 31.0),
    };
    Sample {
        presses: text.chars().enumerate().map(press).collect(),
    }
}

pub fn flatten_tensor(tensor: &Tensor) -> Vec<f32> {
    tensor.flatten_all().unwrap().to_vec1().unwrap()
}

pub fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32, label: &str) {
    assert_eq!(actual.len(), expected.len(), "{label}");
    for (actual, expected) in actual.iter().zip(expected) {
        assert!(
            (actual - expected).abs() <= tolerance,
            "{label}: {actual} for {expected}"
        );
    }
}

pub fn get_error_message<T>(result: crate::Result<T>) -> String {
    result.err().expect("an error").to_string()
}
