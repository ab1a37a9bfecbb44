//! Prometheus metrics. No label has a user's id, or anything else that a caller chooses.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

const DURATION_BUCKETS_SECONDS: [f64; 10] =
    [0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1.0, 5.0];

type Labels<const COUNT: usize> = [(&'static str, String); COUNT];

pub struct Metrics {
    registry: Registry,
    requests: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    outcomes: Family<Labels<2>, Counter>,
    pub skipped_refreshes: Counter,
    pub users: Gauge,
    pub federation_leader: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("fed_service"),
            requests: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(DURATION_BUCKETS_SECONDS)),
            outcomes: Family::default(),
            skipped_refreshes: Counter::default(),
            users: Gauge::default(),
            federation_leader: Gauge::default(),
        };
        let registry = &mut metrics.registry;
        let help = "Requests by route and status";
        registry.register("requests", help, metrics.requests.clone());
        let help = "The duration of requests by route";
        registry.register("request_seconds", help, metrics.durations.clone());
        let help = "Entries of the audit log by action and outcome";
        registry.register("outcomes", help, metrics.outcomes.clone());
        let help = "Accepted samples that refreshed no profile because of load";
        registry.register("skipped_refreshes", help, metrics.skipped_refreshes.clone());
        registry.register("users", "Stored users", metrics.users.clone());
        let help = "One if this replica is the federation's client";
        registry.register("federation_leader", help, metrics.federation_leader.clone());
        metrics
    }
}

impl Metrics {
    pub const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

    pub fn record_request(&self, route: &str, status: u16, duration: Duration) {
        let route = ("route", route.to_owned());
        let labels = [route.clone(), ("status", status.to_string())];
        self.requests.get_or_create(&labels).inc();
        (self.durations.get_or_create(&[route])).observe(duration.as_secs_f64());
    }

    pub fn record_outcome(&self, action: &str, outcome: &str) {
        let labels = [("action", action.into()), ("outcome", outcome.into())];
        self.outcomes.get_or_create(&labels).inc();
    }

    pub fn render_text(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)?;
        Ok(text)
    }
}
