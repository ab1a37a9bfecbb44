//! A batch of samples, with their tokens and attention windows.

use std::ops::Range;

use fed_biometrics::split_evenly;
use fed_kernels::Segments;
use fed_keystrokes::Press;

use super::vocabulary::{Token, Vocabulary};

/// Concatenated samples, with no padding.
pub struct Batch {
    pub presses: Vec<Press>,
    /// The keystroke range of each sample.
    pub samples: Segments,
    pub tokens: Vec<Token>,
    /// The runs of tokens that attend to each other. A long sample has several.
    pub windows: Segments,
    /// The token range of each sample.
    pub token_ranges: Vec<Range<usize>>,
}

impl Batch {
    /// No sample may be empty. A window holds at most `max_window_len` tokens.
    pub fn new(
        samples: &[impl AsRef<[Press]>],
        vocabulary: &Vocabulary,
        max_window_len: usize,
    ) -> Self {
        let (mut presses, mut tokens) = (Vec::new(), Vec::new());
        let (mut windows, mut token_ranges) = (Vec::new(), Vec::new());
        for sample in samples.iter().map(AsRef::as_ref) {
            let (start, offset) = (tokens.len(), presses.len());
            presses.extend_from_slice(sample);
            let sample_tokens = vocabulary.tokenize(sample, offset);
            let mut chunks: Vec<_> = split_evenly(&sample_tokens, max_window_len - 2).collect();
            // A sample of spaces alone has no token, but still has its two markers.
            chunks.resize(chunks.len().max(1), &[]);
            let mut first_key = offset;
            for (index, window) in chunks.iter().enumerate() {
                let end = chunks
                    .get(index + 1)
                    .map_or(presses.len(), |next| next[0].first);
                let [open, close] = vocabulary.build_markers(first_key, end - 1);
                tokens.extend([open].iter().chain(*window).chain([&close]));
                windows.push(window.len() + 2);
                first_key = end;
            }
            token_ranges.push(start..tokens.len());
        }
        Self {
            presses,
            samples: Segments::from_lengths(samples.iter().map(|sample| sample.as_ref().len())),
            tokens,
            windows: Segments::from_lengths(windows),
            token_ranges,
        }
    }

    /// For the key encoder alone, which reads no token.
    pub fn without_tokens(samples: &[Vec<Press>]) -> Self {
        Self {
            presses: samples.concat(),
            samples: Segments::from_lengths(samples.iter().map(Vec::len)),
            tokens: Vec::new(),
            windows: Segments::from_lengths([]),
            token_ranges: Vec::new(),
        }
    }

    pub fn iter_samples(&self) -> impl Iterator<Item = &[Press]> {
        self.samples
            .ranges()
            .iter()
            .map(|range| &self.presses[range.clone()])
    }
}

/// The pooling weight of each keystroke. Repeats and editing keys carry less information.
pub fn compute_keystroke_weights(presses: &[Press]) -> impl Iterator<Item = f32> {
    presses.iter().enumerate().map(|(index, press)| {
        let is_repeated = index >= 2
            && presses[index - 2..index]
                .iter()
                .all(|other| other.key == press.key);
        match (is_repeated, press.key.is_editing()) {
            (true, _) => 0.2,
            (false, true) => 0.7,
            (false, false) => 1.0,
        }
    })
}
