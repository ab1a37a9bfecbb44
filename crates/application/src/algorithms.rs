//! From a run config to the coordinator's aggregator and server optimizer.

use fed_config::{AggregatorName, Objective, OptimizerName, RunConfig};
use fed_federation::aggregator::{
    Aggregator, CoordinateClipping, MIN_GROUP_COUNT, MIN_MASKED_GROUP_SIZE, Median, MultiKrum,
    TrimmedMean, WeightedMean,
};
use fed_federation::optimizer::{
    AdaptiveParameters, FedAdam, FedAvg, FedAvgM, FedYogi, ServerOptimizer,
};
use serde_json::Value;

/// The default `federation.max_update` for the timing head.
const TIMING_HEAD_MAX_UPDATE: f64 = 0.0005;

pub fn build_optimizer(config: &RunConfig) -> Box<dyn ServerOptimizer> {
    let federation = &config.federation;
    let (learning_rate, momentum) = (federation.server_learning_rate, federation.server_momentum);
    let adaptive = AdaptiveParameters {
        learning_rate,
        beta1: federation.server_beta1,
        beta2: federation.server_beta2,
        tau: federation.server_tau,
    };
    match federation.get_server_optimizer() {
        OptimizerName::FedAvg => Box::new(FedAvg { learning_rate }),
        OptimizerName::FedAvgM => Box::new(FedAvgM {
            learning_rate,
            momentum,
        }),
        OptimizerName::FedAdam => Box::new(FedAdam(adaptive)),
        OptimizerName::FedYogi => Box::new(FedYogi(adaptive)),
    }
}

pub fn build_aggregator(config: &RunConfig) -> Box<dyn Aggregator> {
    let byzantine_fraction = config.federation.byzantine_fraction;
    let aggregator: Box<dyn Aggregator> = match config.federation.aggregator {
        AggregatorName::Mean => Box::new(WeightedMean::default()),
        AggregatorName::Median => Box::new(Median::default()),
        AggregatorName::TrimmedMean => Box::new(TrimmedMean::new(byzantine_fraction)),
        AggregatorName::MultiKrum => Box::new(MultiKrum::new(byzantine_fraction)),
    };
    match get_max_update(config) {
        Some(max_update) => Box::new(CoordinateClipping {
            aggregator,
            max_update,
        }),
        None => aggregator,
    }
}

/// The bound on a round's update. Differential privacy has its own, far tighter, clipping bound.
pub fn get_max_update(config: &RunConfig) -> Option<f64> {
    let default =
        (config.training.objective == Objective::Likelihood).then_some(TIMING_HEAD_MAX_UPDATE);
    let max_update = config.federation.max_update.or(default);
    max_update.filter(|_| config.federation.privacy.is_none())
}

/// `config` as `metrics.json` records it, with the values that its optional keys take in a run.
pub fn build_resolved_config(config: &RunConfig) -> Value {
    let mut resolved = config.clone();
    resolved.federation.server_optimizer = Some(config.federation.get_server_optimizer());
    resolved.federation.max_update = get_max_update(config);
    // A direct conversion would widen the f32 0.001 to 0.0010000000474974513.
    let text = serde_json::to_string(&resolved);
    text.and_then(|text| text.parse())
        .expect("a config is tables of plain values")
}

/// Rejects a robust aggregator that would get too few inputs to exclude any.
pub fn check_aggregator(config: &RunConfig) -> Result<(), fed_config::Error> {
    let federation = &config.federation;
    let group_size = if federation.secure_aggregation {
        MIN_MASKED_GROUP_SIZE
    } else {
        1
    };
    let min_input_count = match federation.aggregator {
        AggregatorName::Mean => return Ok(()),
        AggregatorName::Median => MIN_GROUP_COUNT,
        // With a fraction of 0, the user asks for no exclusion.
        _ if federation.byzantine_fraction == 0.0 => MIN_GROUP_COUNT,
        _ => MIN_GROUP_COUNT.max((1.0 / federation.byzantine_fraction - 1e-9).ceil() as usize),
    };
    let (cohort_size, min_cohort_size) = (
        federation.compute_cohort_size(),
        min_input_count.saturating_mul(group_size),
    );
    if cohort_size >= min_cohort_size {
        return Ok(());
    }
    let mut remedies = "Raise --fraction".to_owned();
    if min_input_count > MIN_GROUP_COUNT {
        remedies += " or federation.byzantine_fraction";
    }
    if federation.secure_aggregation {
        remedies +=
            &format!("; under secure aggregation, each input is a sum over {group_size} clients");
    }
    Err(fed_config::Error::Invalid(format!(
        "federation.aggregator needs {min_input_count} inputs to exclude one, and so a cohort of {min_cohort_size} clients; this one has {cohort_size}. {remedies}"
    )))
}
