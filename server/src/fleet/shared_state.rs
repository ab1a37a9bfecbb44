//! What the check-in service and the scheduler share. A check-in never waits for the database.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fed_federation::ClientId;
use tokio::sync::{Notify, watch};

use super::admission::Admission;
use super::catalog::Catalog;
use super::store::CheckIn;
use crate::grpc::Service;
use crate::status::Status;

#[derive(Default)]
pub struct PendingCheckIns {
    /// The latest of each client, until it is stored.
    pub latest: HashMap<ClientId, CheckIn>,
    /// Since this process started.
    pub total_count: u64,
}

pub struct SharedState {
    pub service: Arc<Service>,
    pub catalog: watch::Sender<Arc<Catalog>>,
    pub status: watch::Sender<Status>,
    /// Notified when enough clients are available for a run.
    pub quorum_reached: Notify,
    admission: Mutex<Admission>,
    check_ins: Mutex<PendingCheckIns>,
}

impl SharedState {
    pub fn new(
        service: Arc<Service>,
        catalog: Catalog,
        admission: Admission,
        status: Status,
    ) -> Arc<Self> {
        Arc::new(Self {
            service,
            catalog: watch::Sender::new(Arc::new(catalog)),
            status: watch::Sender::new(status),
            quorum_reached: Notify::new(),
            admission: Mutex::new(admission),
            check_ins: Mutex::default(),
        })
    }

    pub fn get_catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    pub fn lock_admission(&self) -> MutexGuard<'_, Admission> {
        self.admission
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn lock_check_ins(&self) -> MutexGuard<'_, PendingCheckIns> {
        self.check_ins
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
