//! From a run config to the federation's view of it.

use std::time::Duration;

use fed_config::{FederationSection, RunConfig};
use fed_federation::{
    AppConfig, FederationSettings, PrivacyBudget, RunContext, StatisticsBounds, Timeouts,
};
use serde_json::json;

use crate::histogram::HistogramLayout;

/// `config` must have passed its range checks.
pub fn build_settings(config: &RunConfig) -> FederationSettings {
    let (federation, timeouts) = (&config.federation, &config.federation.timeouts);
    let layout = HistogramLayout::new(federation.privacy.is_some());
    FederationSettings {
        rounds: federation.rounds,
        client_count: federation.clients,
        fraction: federation.fraction,
        secure_aggregation: federation.secure_aggregation,
        server_momentum: federation.server_momentum,
        server_learning_rate: federation.server_learning_rate,
        clip_norm: federation.clip_norm,
        max_change: federation.max_change,
        max_examples: federation.max_examples,
        reports_loss: federation.aggregate_metrics,
        has_client_noise: config.hides_contributions(),
        requires_labels: config.shares_classifier(),
        statistics: config.has_statistics_step().then_some(StatisticsBounds {
            norm_bound: fed_biometrics::STATISTICS_NORM_BOUND,
            sensitivity: fed_biometrics::STATISTICS_SENSITIVITY,
        }),
        validation_metric_count: config.has_validation_step().then(|| layout.count_metrics()),
        max_group_size: federation.max_group_size,
        privacy: federation.privacy.map(|privacy| PrivacyBudget {
            epsilon: privacy.epsilon,
            delta: privacy.delta,
            clip_norm: privacy.clip_norm,
        }),
        timeouts: Timeouts {
            round: Duration::from_secs_f64(timeouts.round_seconds),
            reply: Duration::from_secs_f64(timeouts.reply_seconds),
            keepalive: Duration::from_secs_f64(timeouts.keepalive_seconds),
            rejoin: Duration::from_secs_f64(timeouts.rejoin_seconds),
            max_attempts: timeouts.max_attempts,
        },
    }
}

pub fn build_app_config(config: &RunConfig) -> AppConfig {
    let without_timeouts = FederationSection {
        timeouts: Default::default(),
        ..config.federation.clone()
    };
    AppConfig {
        text: config.to_toml(),
        key_material: vec![
            json!(config.model),
            json!(config.training),
            json!(without_timeouts),
        ],
        training: json!(config.training),
    }
}

pub fn build_run_context(run_id: &str, seed: u64, config: &RunConfig) -> RunContext {
    RunContext {
        run_id: run_id.into(),
        seed,
        settings: build_settings(config),
        app_config: build_app_config(config),
    }
}

/// The fewest clients with which `config` can run.
pub fn get_min_client_count(config: &RunConfig) -> usize {
    build_settings(config).get_min_client_count()
}

#[cfg(test)]
mod tests {
    use fed_config::{ConfigSource, Defaults};
    use fed_federation::Digest;

    use super::*;

    /// Config keys and values enter every key of secure aggregation, so both ends must spell them
    /// identically. A change needs a new protocol version.
    #[test]
    fn the_key_context_matches_protocol_2() {
        let config = Defaults::get_v1().apply_to(&RunConfig::default(), &ConfigSource::default());
        let text = build_run_context("run", 1, &config.unwrap()).format_key_context();
        assert_eq!(
            &Digest::from_bytes(text.as_bytes()).to_hex()[..16],
            "727f04c538e294a8",
            "{text}"
        );
    }

    #[test]
    fn default_timeouts_match_the_default_config() {
        assert_eq!(
            build_settings(&RunConfig::default()).timeouts,
            Timeouts::default()
        );
    }
}
