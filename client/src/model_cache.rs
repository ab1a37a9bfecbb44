//! The parts of the model that a process downloads once for all its clients.

use anyhow::{Result, ensure};
use bytemuck::Pod;
use fed_federation::client::ClientApp;
use fed_federation::{AppConfig, Digest, ModelRef};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::address::Connection;
use crate::part_cache::PartCache;
use crate::transfer::download_blob;

/// Holds only the latest value, so a coordinator cannot make the cache grow.
type Slot<K, V> = Mutex<Option<(K, V)>>;

pub struct ModelCache<A: ClientApp> {
    /// Decoding checks the part against the config, so another config decodes it again.
    frozen: Slot<(Digest, AppConfig), A::Frozen>,
    /// The model from before the first round, which validation compares with.
    initial: Slot<ModelRef, A::Model>,
    /// The last round's result, without the population statistics.
    trained: Slot<ModelRef, A::Model>,
    finished: Slot<ModelRef, A::Model>,
    /// In a fleet, the parts of the published model need no download.
    stored_parts: Option<PartCache>,
}

/// Where a model is downloaded from, and the config that it must match.
pub type ModelSource<'a> = (&'a Connection, &'a AppConfig);

impl<A: ClientApp> ModelCache<A> {
    pub fn new(stored_parts: Option<PartCache>) -> Self {
        Self {
            frozen: Slot::default(),
            initial: Slot::default(),
            trained: Slot::default(),
            finished: Slot::default(),
            stored_parts,
        }
    }

    async fn fetch_blob<T: Pod + Send>(
        &self,
        connection: &Connection,
        digest: Digest,
    ) -> Result<Vec<T>> {
        if let Some(parts) = self.stored_parts.clone()
            && let Some(values) = spawn_blocking(move || parts.read_part(digest)).await?
        {
            return Ok(values);
        }
        download_blob(connection, digest).await
    }

    pub fn preload_frozen(&self, digest: Digest, config: AppConfig, frozen: A::Frozen) {
        *self.frozen.blocking_lock() = Some(((digest, config), frozen));
    }

    /// A round's model. Every client downloads the weights for itself.
    pub async fn fetch_parts(
        &self,
        (connection, config): ModelSource<'_>,
        model: ModelRef,
    ) -> Result<(A::Frozen, Vec<f32>)> {
        let frozen = get_or_fetch(&self.frozen, (model.frozen, config.clone()), async {
            let (bytes, config) = (
                self.fetch_blob(connection, model.frozen).await?,
                config.clone(),
            );
            spawn_blocking(move || A::decode_frozen(&bytes, &config)).await?
        });
        let frozen = frozen.await?;
        check_length::<f32>(model.weights, A::count_weights(&frozen))?;
        Ok((frozen, self.fetch_blob(connection, model.weights).await?))
    }

    async fn fetch_uncached(&self, source: ModelSource<'_>, model: ModelRef) -> Result<A::Model> {
        let (frozen, weights) = self.fetch_parts(source, model).await?;
        spawn_blocking(move || A::build_model(&frozen, &weights)).await?
    }

    pub async fn fetch_initial(
        &self,
        source: ModelSource<'_>,
        model: ModelRef,
    ) -> Result<A::Model> {
        get_or_fetch(&self.initial, model, async {
            let network = self.fetch_uncached(source, model).await?;
            self.apply_population(source, network, model).await
        })
        .await
    }

    async fn apply_population(
        &self,
        (connection, _): ModelSource<'_>,
        network: A::Model,
        model: ModelRef,
    ) -> Result<A::Model> {
        let Some((digest, noise_std)) = model.population else {
            return Ok(network);
        };
        check_length::<f64>(digest, A::count_statistics(&network))?;
        let statistics = self.fetch_blob(connection, digest).await?;
        spawn_blocking(move || A::apply_statistics(network, &statistics, noise_std)).await?
    }

    /// A model from after the last round.
    pub async fn fetch_trained(
        &self,
        source: ModelSource<'_>,
        model: ModelRef,
    ) -> Result<A::Model> {
        let network = model.without_population();
        let trained =
            get_or_fetch(&self.trained, network, self.fetch_uncached(source, network)).await?;
        if model.population.is_none() {
            return Ok(trained);
        }
        get_or_fetch(
            &self.finished,
            model,
            self.apply_population(source, trained, model),
        )
        .await
    }
}

async fn get_or_fetch<K: PartialEq, V: Clone>(
    slot: &Slot<K, V>,
    key: K,
    fetch: impl Future<Output = Result<V>>,
) -> Result<V> {
    let mut entry = slot.lock().await;
    entry.take_if(|(cached_key, _)| *cached_key != key);
    if let Some((_, value)) = &*entry {
        return Ok(value.clone());
    }
    let value = fetch.await?;
    *entry = Some((key, value.clone()));
    Ok(value)
}

fn check_length<T>(digest: Digest, value_count: usize) -> Result<()> {
    let (offered, expected) = (digest.count_bytes(), value_count * size_of::<T>());
    ensure!(
        offered == expected,
        "the coordinator offers {offered} bytes where this model has {expected}"
    );
    Ok(())
}
