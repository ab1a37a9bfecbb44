//! Enrols a user one sample at a time. The caller has authenticated the user, so nothing is verified.

use std::time::Duration;

use fed_access::{Error, Flaw, Profile, Recording, Refusal};
use fed_keystrokes::{KeyBasis, Sample};
use serde::Serialize;
use utoipa::ToSchema;

use super::engine::Service;
use super::problem::Problem;
use super::refresh::Refresher;
use super::store::{UserKey, UserQuery};
use super::user::{EnrolmentProgress, ProfileName, ProfileState, User};

/// The samples of an incomplete enrolment of text have keys, so they expire.
const PENDING_TEXT_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_PENDING_SAMPLE_COUNT: usize = 40;

#[derive(Serialize, ToSchema)]
pub struct EnrolmentReply {
    #[serde(flatten)]
    progress: EnrolmentProgress,
    /// Why this sample did not count, or null if it did.
    #[schema(required)]
    reason: Option<String>,
}

struct Enrolment {
    name: ProfileName,
    sample: Sample,
    sample_digest: i64,
    key_basis: Option<KeyBasis>,
    refresher: Refresher,
}

impl Service {
    pub(super) async fn enrol_user(
        &self,
        user_key: &UserKey,
        recording: &Recording,
    ) -> Result<EnrolmentReply, Problem> {
        let (name, sample) = (
            ProfileName::from_recording(recording),
            recording.to_sample(),
        );
        let mut record_names: Vec<String> = vec![
            name.get_profile_record().into(),
            name.get_pending_record().into(),
        ];
        record_names.extend(self.refresher.get_record_name(name));
        let query = UserQuery::from_names(record_names);
        let enrolment = Enrolment {
            name,
            sample_digest: self.compute_sample_digest(user_key, &sample),
            sample,
            key_basis: recording.get_key_basis(),
            refresher: self.refresher.clone(),
        };
        let operation = move |user: &mut User| enrolment.apply_to(user);
        self.update_user("enrolment", user_key, &query, operation)
            .await
    }
}

impl Enrolment {
    fn apply_to(&self, user: &mut User) -> Result<EnrolmentReply, Problem> {
        let mut state = user
            .state
            .profiles
            .get(&self.name)
            .copied()
            .unwrap_or_default();
        let refusal = match user.read_profile(self.name)? {
            Some(profile) => self.extend_profile(user, profile, &mut state)?,
            None => self.extend_pending(user, &mut state)?,
        };
        if refusal.is_none() {
            user.state.verification_failures = Default::default();
            user.state.stream_failures = Default::default();
            user.state.replay_log.insert(&self.sample);
            user.records.insert_sample_digest(self.sample_digest);
        }
        user.state.profiles.insert(self.name, state);
        user.is_modified = true;
        user.audit_outcome = Some(refusal.map_or("added", |_| "skipped"));
        Ok(EnrolmentReply {
            progress: state.progress,
            reason: refusal.map(|refusal| refusal.to_string()),
        })
    }

    /// Returns why the sample was skipped, if it was.
    fn extend_profile(
        &self,
        user: &mut User,
        mut profile: Profile,
        state: &mut ProfileState,
    ) -> Result<Option<Refusal>, Problem> {
        let mut samples = [self.sample.clone()];
        profile.convert_keys(&mut samples, self.key_basis);
        match profile.force_add(&samples, &user.model.models) {
            Ok(enrolled) => state.progress.keys += enrolled.keys,
            Err(Error::NothingNew { skipped }) => return Ok(skipped.or(Some(Refusal::OtherPhrase))),
            Err(error) => return Err(error.into()),
        }
        self.store_profile(user, &profile, &samples)?;
        Ok(None)
    }

    /// Enrols on all samples so far, or else stores them. Returns why the sample did not count.
    fn extend_pending(
        &self,
        user: &mut User,
        state: &mut ProfileState,
    ) -> Result<Option<Refusal>, Problem> {
        let record_name = self.name.get_pending_record();
        let mut samples: Vec<Sample> = user.read_value(record_name)?;
        if samples.contains(&self.sample) {
            return Ok(Some(Refusal::Replay));
        }
        samples.push(self.sample.clone());
        let result = match self.name {
            ProfileName::Text => Profile::enrol(&samples, &user.model.models),
            ProfileName::Password => Profile::enrol_phrase(&samples),
        };
        let presses = &self.sample.presses;
        let entry_flaw = Flaw::needing(presses, *Profile::PHRASE_LENGTHS.start());
        let (keys, keys_needed, refusal) = match result {
            Ok((mut profile, enrolled)) => {
                if let Some(basis) = self.key_basis {
                    profile.record_key_basis(basis, &samples);
                }
                *state = ProfileState {
                    is_phrase: profile.model().is_none(),
                    ..ProfileState::default()
                };
                (state.progress.enrolled, state.progress.keys) = (true, enrolled.keys);
                user.records.remove_record(record_name);
                self.store_profile(user, &profile, &samples)?;
                return Ok(None);
            }
            Err(Error::TooLittleTyping {
                keys,
                needed,
                skipped,
            }) => {
                state.is_phrase = false;
                (
                    keys,
                    needed - keys,
                    Flaw::of(presses).map(Refusal::from).or(skipped),
                )
            }
            Err(Error::TooFewEntries {
                entries,
                needed,
                skipped,
            }) => {
                state.is_phrase = true;
                let length = find_usual_length(&samples);
                let refusal = entry_flaw.map(Refusal::from).or(skipped);
                (entries * length, (needed - entries) * length, refusal)
            }
            Err(error) => return Err(error.into()),
        };
        let has_counted = keys > state.progress.keys;
        (state.progress.keys, state.progress.keys_needed) = (keys, keys_needed);
        // A sample that does not count yet may prove to be an entry of a phrase.
        if has_counted || entry_flaw.is_none() && Profile::PHRASE_LENGTHS.contains(&presses.len()) {
            let latest = &samples[samples.len().saturating_sub(MAX_PENDING_SAMPLE_COUNT)..];
            let lifetime = (self.name == ProfileName::Text).then_some(PENDING_TEXT_LIFETIME);
            user.write_value(record_name, &latest, lifetime);
            state.expires_at = lifetime.map(|lifetime| user.records.timestamp + lifetime.as_secs());
        }
        Ok((!has_counted).then(|| refusal.unwrap_or(Refusal::OtherPhrase)))
    }

    fn store_profile(
        &self,
        user: &mut User,
        profile: &Profile,
        samples: &[Sample],
    ) -> anyhow::Result<()> {
        user.write_profile(self.name, profile);
        match profile.model() {
            Some(_) => self.refresher.retain_samples(user, samples),
            None => Ok(()),
        }
    }
}

/// The most frequent number of presses, within the lengths of a phrase.
fn find_usual_length(samples: &[Sample]) -> usize {
    let lengths = samples.iter().map(|sample| sample.presses.len());
    let count_samples = |length: &usize| lengths.clone().filter(|other| other == length).count();
    let length = lengths
        .clone()
        .max_by_key(count_samples)
        .unwrap_or_default();
    length.clamp(
        *Profile::PHRASE_LENGTHS.start(),
        *Profile::PHRASE_LENGTHS.end(),
    )
}
