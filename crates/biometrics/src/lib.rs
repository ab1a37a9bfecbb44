//! Biometric comparison of embeddings: templates, PLDA, population statistics, calibration, the
//! decision threshold, quality checks and error rates. Contains no neural network, and imports only
//! `fed-keystrokes`.
//!
//! A verification checks the probe's quality ([`Flaw`]), compares its embeddings with the enrolled
//! user ([`UserComparator`]), and applies the threshold of a target false accept rate ([`Far`]).

mod calibration;
mod chunking;
mod compact_template;
mod comparator;
mod cosine;
mod eer;
mod fusion;
mod fusion_fit;
#[cfg(test)]
mod fusion_tests;
mod metrics;
mod plda;
mod population;
mod quality;
mod segment;
mod session_metric;
mod statistics;
mod template;
#[cfg(test)]
mod tests;
mod threshold;
mod timing_template;
mod variety;

pub use calibration::fit_calibration;
pub use chunking::{MAX_WINDOW_LEN, split_evenly, split_windows};
pub use compact_template::CompactTemplate;
pub use comparator::{ProbeWindow, UserComparator, set_timing_terms};
pub use eer::{compute_equal_error_rate, find_equal_error_rate};
pub use fusion::{ComparisonScore, Fusion, ScoreTerms};
pub use fusion_fit::{Condition, fit_fusion};
pub use metrics::{RecognitionMetrics, ScoreTable};
pub use plda::Plda;
pub use population::PopulationFit;
pub use quality::{Flaw, is_usable};
pub use segment::{DEFAULT_ALLOWANCE, Segment, build_segments};
pub use session_metric::SessionMetric;
pub use statistics::{
    MIN_STATISTICS_CLIENTS, STATISTICS_NORM_BOUND, STATISTICS_SENSITIVITY, StatisticsSum,
    add_statistics_noise, compute_user_statistics, count_clients_for_statistics, count_statistics,
};
pub use template::{Embedding, Template};
pub use threshold::Far;
pub use timing_template::TimingTemplate;
pub use variety::{KeyVariety, is_text_key};
