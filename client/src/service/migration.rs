//! Moves profiles to the federation's model, and applies the age limit to retained typing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fed_access::{Migration, Models, RetentionLimits};
use fed_model::Model;
use fed_storage::BinaryFormat;
use serde::{Deserialize, Serialize};

use super::engine::Service;
use super::models::LoadedModel;
use super::problem::Problem;
use super::store::{UserQuery, get_timestamp};
use super::user::{ProfileName, RETAINED_TYPING_RECORD, User};

const FORMAT: BinaryFormat = BinaryFormat::new(1);
/// The settings with the last complete pass, and with the models that a rollback withdrew.
const LAST_PASS: &str = "migration-pass";
const WITHDRAWN_MODELS: &str = "withdrawn-models";
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// A pass is repeated for the users who had too little typing, and for the age limit.
const PASS_INTERVAL_SECONDS: u64 = 24 * 3600;

#[derive(Default, Serialize, Deserialize)]
struct CompletedPass {
    model_digest: String,
    timestamp: u64,
}

impl Service {
    /// Makes `model` the current one. After a rollback, profiles leave the previous one whatever
    /// their validation shows.
    pub(super) async fn adopt_model(&self, model: Model, is_rollback: bool) -> Result<()> {
        let mut withdrawn: Vec<String> = self.read_setting_value(WITHDRAWN_MODELS).await?;
        let digest = model.compute_digest()?;
        withdrawn.extend(is_rollback.then(|| self.registry.get_current().digest.clone()));
        withdrawn.retain(|withdrawn_digest| *withdrawn_digest != digest);
        (self
            .store
            .write_setting(WITHDRAWN_MODELS, &FORMAT.encode(&withdrawn)))
        .await?;
        self.registry.publish_model(model).await
    }

    /// Runs a pass over all users for each new model, and daily. Returns only with an error.
    pub(super) async fn migrate_continually(&self) -> Result<()> {
        loop {
            let last_pass: CompletedPass = self.read_setting_value(LAST_PASS).await?;
            let target = self.registry.get_current();
            let is_due = get_timestamp() >= last_pass.timestamp + PASS_INTERVAL_SECONDS;
            if is_due || last_pass.model_digest != target.digest {
                self.migrate_users(target).await?;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Each user is one transaction, so the next leader can repeat a pass that was interrupted.
    async fn migrate_users(&self, target: Arc<LoadedModel>) -> Result<()> {
        let withdrawn: Arc<[String]> = self.read_setting_value(WITHDRAWN_MODELS).await?;
        let record_names = [
            ProfileName::Text.get_profile_record(),
            RETAINED_TYPING_RECORD,
        ];
        let query = UserQuery::from_names(record_names);
        let (mut last_key, mut user_count, mut moved_count) = (None, 0, 0);
        loop {
            let mut page = (self
                .store
                .list_users(RETAINED_TYPING_RECORD, last_key.as_ref()))
            .await?;
            for user_key in &page {
                if self.registry.get_current().digest != target.digest {
                    return Ok(());
                }
                let (target, withdrawn) = (target.clone(), withdrawn.clone());
                let operation = move |user: &mut User| migrate_user(user, &target, &withdrawn);
                // A failure is logged, and must not stop the other users' migration.
                let result = self
                    .update_user("migration", user_key, &query, operation)
                    .await;
                moved_count += u64::from(result.unwrap_or_default());
                user_count += 1;
            }
            last_key = page.pop();
            if last_key.is_none() {
                break;
            }
        }
        let digest = &target.digest;
        tracing::info!(
            event = "migration_finished",
            user_count,
            moved_count,
            "moved {moved_count} of {user_count} profiles to model {digest:.12}"
        );
        let pass = CompletedPass {
            model_digest: digest.clone(),
            timestamp: get_timestamp(),
        };
        self.store
            .write_setting(LAST_PASS, &FORMAT.encode(&pass))
            .await
    }

    async fn read_setting_value<T: Default + serde::de::DeserializeOwned>(
        &self,
        name: &str,
    ) -> Result<T> {
        let bytes = self.store.read_setting(name).await?;
        Ok(bytes
            .map(|bytes| FORMAT.decode(&bytes))
            .transpose()?
            .unwrap_or_default())
    }
}

/// Returns whether the profile has switched to `target`.
fn migrate_user(
    user: &mut User,
    target: &LoadedModel,
    withdrawn: &[String],
) -> Result<bool, Problem> {
    let (limits, mut typing) = (RetentionLimits::default(), user.read_retained_typing()?);
    if typing.apply_limits(user.records.timestamp, limits) {
        user.write_retained_typing(&typing, limits.max_age);
        user.is_modified = true;
    }
    let profile = user.read_profile(ProfileName::Text)?;
    let Some(mut profile) = profile.filter(|_| user.model.digest != target.digest) else {
        return Ok(false);
    };
    let models = Models::only(target.model.clone())?.with_model(user.model.model.clone())?;
    let migration = match withdrawn.contains(&user.model.digest) {
        true => profile.force_migrate(&typing, &models)?,
        false => profile.migrate(&typing, &models)?,
    };
    user.audit_outcome = match migration {
        Migration::Unnecessary => None,
        Migration::TooLittleTyping { .. } => Some("too_little_typing"),
        Migration::Rejected { .. } => Some("rejected"),
        Migration::Switched { .. } => Some("switched"),
    };
    let has_switched = matches!(migration, Migration::Switched { .. });
    if has_switched {
        user.write_profile(ProfileName::Text, &profile);
        user.is_modified = true;
    }
    Ok(has_switched)
}
