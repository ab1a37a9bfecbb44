//! The delta of the token embeddings lists the typed words. By default they are frozen.

use std::fs;

use fed_config::{FrozenLayers, RunConfig};
use fed_model::Model;

use super::recording_proxy::Recording;
use super::replace_samples;
use crate::harness::{TestEnvironment, set_single_round};

/// In the test backbone's vocabulary, and in its order.
const TYPED_TEXTS: [&str; 3] = ["of is that with", "the on", "and for"];
const WIDTH: usize = 16;

struct RecordedRun {
    env: TestEnvironment,
    vocabulary: Vec<String>,
    /// Of the first client, in the first round.
    upload: Vec<u8>,
}

impl RecordedRun {
    fn new(change: impl FnOnce(&mut RunConfig), client_flags: &str) -> Self {
        let env = TestEnvironment::new(TYPED_TEXTS.len(), change);
        for (client, text) in TYPED_TEXTS.iter().enumerate() {
            replace_samples(&env, client, "typist", &format!("{text} ").repeat(4));
        }
        let upload = Recording::record_run(&env, client_flags)
            .list_uploads("client-000")
            .remove(0);
        let vocabulary = fs::read_to_string(env.get_path("backbone/vocab.txt")).unwrap();
        Self {
            vocabulary: vocabulary.lines().map(Into::into).collect(),
            upload,
            env,
        }
    }

    /// The attack: the words whose rows have a delta far above the median. The token embeddings are
    /// a model's first tensor.
    fn recover_words(&self, delta: &[f32]) -> String {
        let rows = delta.chunks(WIDTH).take(self.vocabulary.len());
        let row_norms: Vec<f32> = rows
            .map(|row| row.iter().map(|value| value.abs()).sum())
            .collect();
        let mut sorted = row_norms.clone();
        sorted.sort_by(f32::total_cmp);
        let median = sorted[sorted.len() / 2];
        let found = self
            .vocabulary
            .iter()
            .zip(row_norms)
            .filter(|(word, row_norms)| *row_norms > 3.0 * median && !word.starts_with('['));
        found
            .map(|(word, _)| word.as_str())
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Reads the upload's fields as the coordinator would if it skipped its range check.
    fn recover_words_from_upload(&self) -> String {
        // Three counts and the loss come first. A value has 15 bits, and two for a cohort of three.
        let (start, width) = (4 * 32, 17);
        let bit =
            |bit_offset: usize| i32::from(self.upload[bit_offset / 8] >> (bit_offset % 8) & 1);
        let field = |index| {
            (0..width)
                .map(|bit_index| bit(start + index * width + bit_index) << bit_index)
                .sum::<i32>()
        };
        let values =
            (0..self.vocabulary.len() * WIDTH).map(|index| (field(index) - ((1 << 14) - 1)) as f32);
        self.recover_words(&values.collect::<Vec<_>>())
    }

    /// The difference of the final and the initial model is the unmasked sum.
    fn recover_words_from_sum(&self) -> String {
        let mut unfrozen = self.env.config.clone();
        unfrozen.training.frozen = FrozenLayers::Nothing;
        let models = [
            Model::build_initial(&unfrozen, None, &[], 0).unwrap(),
            self.env.load_model("run"),
        ];
        let [before, after] =
            models.map(|model| model.flatten_trainable_weights(&unfrozen).unwrap());
        self.recover_words(
            &after
                .iter()
                .zip(before)
                .map(|(after, before)| after - before)
                .collect::<Vec<_>>(),
        )
    }
}

fn unfreeze_token_embeddings(config: &mut RunConfig) {
    set_single_round(config);
    config.federation.aggregate_metrics = true;
    config.training.frozen = FrozenLayers::Nothing;
}

#[test]
fn unmasked_token_embedding_delta_leaks_the_typed_words() {
    let unmasked = |config: &mut RunConfig| {
        unfreeze_token_embeddings(config);
        config.federation.secure_aggregation = false;
    };
    assert_eq!(
        RecordedRun::new(unmasked, "--allow unmasked,lookup-tables").recover_words_from_upload(),
        TYPED_TEXTS[0]
    );
}

#[test]
fn masked_token_embedding_delta_leaks_words_only_in_the_sum() {
    let run = RecordedRun::new(unfreeze_token_embeddings, "--allow lookup-tables");
    assert_eq!(run.recover_words_from_upload(), "");
    assert_eq!(
        run.recover_words_from_sum(),
        "the of and is that for on with"
    );
}

#[test]
fn default_config_leaks_no_word_in_an_upload_or_the_sum() {
    let run = RecordedRun::new(|_| {}, "");
    assert!(
        run.env
            .compute_weight_delta("run")
            .iter()
            .any(|&change| change != 0.0),
        "nothing was trained"
    );
    assert_eq!(run.recover_words_from_upload(), "");
    assert_eq!(run.recover_words_from_sum(), "");
}
