//! What the clients of one process share.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use fed_cli::Progress;
use fed_federation::client::ClientApp;
use fed_federation::{AppConfig, Digest};
use fed_secagg::MIN_COHORT_SIZE;
use tokio::sync::Semaphore;

use crate::compute_pool::ComputePool;
use crate::ledger::{FileLedger, Ledger};
use crate::model_cache::ModelCache;
use crate::model_output::ModelOutput;
use crate::part_cache::PartCache;

/// The same message is logged at most this often.
const DEDUPLICATION_WINDOW: Duration = Duration::from_secs(10);

/// Thousands of simultaneous handshakes would all time out together, repeatedly.
const MAX_CONCURRENT_JOINS: usize = 128;

pub struct ProcessSettings {
    /// Clients decline a masked sum over fewer clients.
    pub min_cohort_size: usize,
    /// How long to keep trying to reach the coordinator.
    pub retry_timeout: Duration,
    /// For the participation logs, by run and client.
    pub ledger: Arc<dyn Ledger>,
    pub model_output: ModelOutput,
    pub client_count: usize,
    /// The most clients that have a task at the same time.
    pub max_active_clients: usize,
    /// If it is alive, clients report progress as well as warnings. The caller owns it, so that its
    /// line is cleared even while a cancelled job still runs.
    pub progress: Weak<Progress>,
}

impl ProcessSettings {
    pub(crate) fn reports_progress(&self) -> bool {
        self.progress.strong_count() > 0
    }

    /// For clients in the coordinator's own process.
    pub fn for_simulation(client_count: usize, log_directory: PathBuf) -> Self {
        Self {
            min_cohort_size: MIN_COHORT_SIZE,
            retry_timeout: Duration::from_secs(60),
            ledger: Arc::new(FileLedger::new(log_directory)),
            model_output: ModelOutput::Discard,
            client_count,
            max_active_clients: client_count,
            progress: Weak::new(),
        }
    }
}

pub struct Process<A: ClientApp> {
    pub(crate) settings: ProcessSettings,
    pub(crate) compute_pool: ComputePool,
    pub(crate) model_cache: ModelCache<A>,
    /// Held while saving the finished model, so that one client does it for all.
    pub(crate) save_lock: tokio::sync::Mutex<()>,
    pub(crate) join_permits: Semaphore,
    recent_messages: Mutex<HashMap<String, Instant>>,
}

impl<A: ClientApp> Process<A> {
    pub fn new(settings: ProcessSettings) -> Result<Arc<Self>> {
        Self::with_part_cache(settings, None)
    }

    pub(crate) fn with_part_cache(
        settings: ProcessSettings,
        parts: Option<PartCache>,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            compute_pool: ComputePool::new(settings.max_active_clients)?,
            model_cache: ModelCache::new(parts),
            save_lock: tokio::sync::Mutex::default(),
            join_permits: Semaphore::new(MAX_CONCURRENT_JOINS),
            recent_messages: Mutex::default(),
            settings,
        }))
    }

    /// Shares a frozen part that this process already has. It blocks, so no async task may call it.
    pub fn preload_frozen(&self, digest: Digest, config: AppConfig, frozen: A::Frozen) {
        self.model_cache.preload_frozen(digest, config, frozen);
    }

    /// Whether no client has logged `message` recently. A thousand would otherwise all log it.
    pub fn should_log(&self, message: &str) -> bool {
        let mut recent = self
            .recent_messages
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        recent.retain(|_, logged_at| logged_at.elapsed() < DEDUPLICATION_WINDOW);
        !recent.contains_key(message) && recent.insert(message.into(), Instant::now()).is_none()
    }

    pub(crate) fn show_progress(&self, message: impl Display) {
        if let Some(progress) = self.settings.progress.upgrade() {
            progress.set_message(message);
        }
    }
}
