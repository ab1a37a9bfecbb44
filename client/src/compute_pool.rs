//! Shares the processor among a process's clients. Running clients in parallel uses the cores
//! better than parallelising one client over all of them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit, mpsc, oneshot};

pub struct ComputePool {
    /// The lock is fair, so clients are served in order.
    idle_pools: Mutex<mpsc::UnboundedReceiver<Arc<ThreadPool>>>,
    release: mpsc::UnboundedSender<Arc<ThreadPool>>,
    model_permits: Semaphore,
    short_job_permits: Semaphore,
}

impl ComputePool {
    /// For up to `max_active_clients` clients with a task at the same time.
    pub fn new(max_active_clients: usize) -> Result<Self> {
        let core_count = rayon::current_num_threads();
        let pool_count = max_active_clients.clamp(1, core_count);
        let (release, idle_pools) = mpsc::unbounded_channel();
        for _ in 0..pool_count {
            let pool = ThreadPoolBuilder::new()
                .num_threads(core_count / pool_count)
                .build();
            release
                .send(Arc::new(pool.context("cannot start threads")?))
                .ok();
        }
        // A short job may spend half its time waiting for the disk.
        let short_job_permits = 2 * std::thread::available_parallelism().map_or(1, usize::from);
        // One more, so that the next client downloads while these train.
        Ok(Self {
            idle_pools: Mutex::new(idle_pools),
            release,
            model_permits: Semaphore::new(pool_count + 1),
            short_job_permits: Semaphore::new(short_job_permits),
        })
    }

    /// Hold this while a model is in memory, so that waiting clients have none.
    pub async fn acquire_model_permit(&self) -> Result<SemaphorePermit<'_>> {
        Ok(self.model_permits.acquire().await?)
    }

    /// For a job that must not wait behind training. Only a few run at once: a
    /// thread for each of a large cohort would starve those that answer pings.
    pub async fn run_short_job<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let _permit = self.short_job_permits.acquire().await?;
        Ok(tokio::task::spawn_blocking(job).await?)
    }

    /// A job that has started runs to completion, even if this future is dropped.
    pub async fn run_job<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let pool = self
            .idle_pools
            .lock()
            .await
            .recv()
            .await
            .context("no thread pool is available")?;
        let (result_sender, result) = oneshot::channel();
        let (release, released_pool) = (self.release.clone(), pool.clone());
        pool.spawn(move || {
            let result = catch_unwind(AssertUnwindSafe(job));
            release.send(released_pool).ok();
            result_sender
                .send(result.unwrap_or_else(|_| Err(anyhow!("the job panicked"))))
                .ok();
        });
        result.await?
    }
}
