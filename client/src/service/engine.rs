//! Runs each operation on one user as a transaction: read, compute, then compare-and-swap.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use anyhow::Result;
use fed_access::RetentionLimits;
use fed_keystrokes::Sample;
use fed_model::Model;
use tokio::sync::Semaphore;

use super::metrics::Metrics;
use super::models::ModelRegistry;
use super::problem::{Problem, ProblemCode};
use super::refresh::{RefreshPlan, Refresher};
use super::store::{CommitOutcome, Store, UserKey, UserQuery, get_timestamp};
use super::user::User;

/// Each conflict means that another replica has committed, so retries end unless one user is flooded.
const MAX_COMMIT_ATTEMPT_COUNT: u64 = 32;
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct ServiceSettings {
    /// After this many consecutive failed attempts, a user must wait before each further one.
    pub max_failure_count: u32,
    /// `None` retains no typing.
    pub retention: Option<RetentionLimits>,
    /// Whether new profiles use the federation's model, if the database has one.
    pub follows_federation: bool,
}

impl Default for ServiceSettings {
    fn default() -> Self {
        Self {
            max_failure_count: 10,
            retention: None,
            follows_federation: true,
        }
    }
}

pub struct Service {
    pub(super) settings: ServiceSettings,
    pub(super) store: Store,
    pub(super) registry: ModelRegistry,
    pub(super) metrics: Metrics,
    pub(super) refresher: Refresher,
    /// One for each core.
    compute_permits: Arc<Semaphore>,
    /// Queues this replica's calls for one user, which would otherwise conflict.
    user_locks: Mutex<HashMap<UserKey, Weak<tokio::sync::Mutex<()>>>>,
}

impl Service {
    /// Starts a task that deletes expired records, until the service is dropped.
    pub async fn start(store: Store, model: Model, settings: ServiceSettings) -> Result<Arc<Self>> {
        let metrics = Metrics::default();
        let service = Arc::new(Self {
            settings,
            registry: ModelRegistry::open(store.clone(), model, settings.follows_federation)
                .await?,
            store,
            refresher: Refresher::new(settings.retention, metrics.skipped_refreshes.clone()),
            metrics,
            compute_permits: Arc::new(Semaphore::new(rayon::current_num_threads())),
            user_locks: Mutex::default(),
        });
        let weak_service = Arc::downgrade(&service);
        tokio::spawn(async move {
            while let Some(service) = weak_service.upgrade() {
                if let Err(error) = service.run_maintenance().await {
                    tracing::warn!(
                        event = "maintenance_failed",
                        "maintenance failed: {error:#}"
                    );
                }
                drop(service);
                tokio::time::sleep(MAINTENANCE_INTERVAL).await;
            }
        });
        Ok(service)
    }

    async fn run_maintenance(&self) -> Result<()> {
        self.store.delete_expired_records(get_timestamp()).await?;
        self.metrics.users.set(self.store.count_users().await?);
        self.registry.poll_federated_model().await
    }

    pub(super) fn plan_refresh(&self) -> RefreshPlan {
        let has_idle_core = self.compute_permits.available_permits() > 0;
        self.refresher.plan_refresh(has_idle_core)
    }

    /// A keyed hash of a sample's times. Keys are left out, since they have several spellings.
    pub(super) fn compute_sample_digest(&self, user_key: &UserKey, sample: &Sample) -> i64 {
        let rows = sample.presses.iter().map(|press| press.to_row());
        let times = rows.flat_map(|(_, hold, flight)| [hold, flight]);
        let bytes = Vec::from_iter(times.flat_map(i32::to_le_bytes));
        self.store.compute_digest("sample", user_key, &bytes)
    }

    /// Applies `operation` to the user, and returns its result once its changes are durable. After
    /// a conflict it is applied again to the new state, and after an error nothing is written.
    pub(super) async fn update_user<T: Send + 'static>(
        &self,
        action: &'static str,
        user_key: &UserKey,
        query: &UserQuery,
        operation: impl Fn(&mut User) -> Result<T, Problem> + Send + Sync + 'static,
    ) -> Result<T, Problem> {
        let operation = Arc::new(operation);
        let _user_guard = self.get_user_lock(user_key).lock_owned().await;
        for attempt_index in 0..MAX_COMMIT_ATTEMPT_COUNT {
            let records = self.store.load_user(user_key, query).await?;
            let model = self.registry.load_model(&records.model_digest).await?;
            let (operation, exists) = (operation.clone(), records.exists());
            let permit = self.compute_permits.clone().acquire_owned().await?;
            let task = tokio::task::spawn_blocking(move || {
                let _permit = permit;
                let mut user = User::open(records, model)?;
                let result = operation(&mut user);
                let audit = (user.state.audit_id.clone(), user.audit_outcome);
                anyhow::Ok((result, audit, user.into_changes()))
            });
            let (result, (audit_id, audit_outcome), changes) = task.await??;
            let output = result.inspect_err(|problem| {
                let audit_id = if exists { &audit_id } else { "unknown" };
                self.write_audit_entry(action, audit_id, problem.code.into());
            })?;
            let outcome = match changes {
                Some(records) => self.store.commit_records(records).await?,
                None => CommitOutcome::Committed,
            };
            match outcome {
                CommitOutcome::Committed => {
                    audit_outcome.inspect(|name| self.write_audit_entry(action, &audit_id, name));
                    return Ok(output);
                }
                CommitOutcome::TooManyUsers => {
                    let detail = "the number of users has reached --max-users";
                    return Err(Problem::new(ProblemCode::TooManyUsers, detail));
                }
                CommitOutcome::Conflict => {
                    let backoff_ms = rand::random_range(0..=5 * attempt_index);
                    tokio::time::sleep(Duration::from_millis(backoff_ms)).await;
                }
            }
        }
        let detail = "too many concurrent calls change this user";
        Err(Problem::from_unavailable(detail))
    }

    pub(super) fn write_audit_entry(&self, action: &str, audit_id: &str, outcome: &str) {
        self.metrics.record_outcome(action, outcome);
        tracing::info!(
            event = "audit",
            action,
            audit_id,
            outcome,
            "audit: {action} of user {audit_id}: {outcome}"
        );
    }

    fn get_user_lock(&self, user_key: &UserKey) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = (self.user_locks.lock()).unwrap_or_else(PoisonError::into_inner);
        locks.retain(|_, lock| lock.strong_count() > 0);
        let entry = locks.entry(user_key.clone()).or_default();
        let lock = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&lock);
        lock
    }
}
