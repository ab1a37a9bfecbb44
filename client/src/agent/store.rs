//! The agent's directory: its consent and pause, the encrypted typing, and the default profile.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use fed_access::{Profile, RetainedTyping};
use fed_shell::quote_word;
use fed_storage::{AtomicWriter, DecryptionError, Envelope, StorageKey};
use serde::{Deserialize, Serialize};

use super::platform;

const STATE_ENVELOPE: Envelope = Envelope::new(1);
/// It exists only after the user's consent, and the systemd unit starts only if it exists.
const STATE_FILE: &str = "state.json";
const TYPING_FILE: &str = "typing.sealed";
const KEY_FILE: &str = "key";
const TYPING_ASSOCIATED_DATA: &[u8] = b"agent typing";
/// Far above the size that the retention limits allow.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// The duration since the Unix epoch.
pub fn get_wall_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub fn get_agent_directory() -> Result<PathBuf> {
    Ok(fed_storage::get_data_directory()?.join("agent"))
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredState {
    /// In seconds since the Unix epoch.
    pub consent_time: u64,
    pub is_paused: bool,
    /// The profile that `erase` deletes.
    pub profile: Option<PathBuf>,
}

impl StoredState {
    pub fn from_consent() -> Self {
        Self {
            consent_time: get_wall_time().as_secs(),
            is_paused: false,
            profile: None,
        }
    }

    /// `None` before the user's consent.
    pub fn load(directory: &Path) -> Result<Option<Self>> {
        let path = directory.join(STATE_FILE);
        let state = read_optional(&path)?.map(|bytes| STATE_ENVELOPE.decode(&bytes));
        (state.transpose()).with_context(|| format!("cannot read {}", quote_word(&path)))
    }
}

/// Exclusive access to the directory, until this value is dropped.
pub struct Store {
    pub directory: PathBuf,
    /// `None` until the stored typing has been read, so that it is never overwritten unread.
    key: Option<StorageKey>,
    _lock: File,
}

impl Store {
    pub fn open() -> Result<Self> {
        let directory = get_agent_directory()?;
        let lock = fed_storage::create_private_directory(&directory)
            .and_then(|()| File::create(directory.join("lock")))
            .with_context(|| format!("cannot write in {}", quote_word(&directory)))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("this user's agent is running; see `fed-client agent status`")
            }
            locked => locked.with_context(|| format!("cannot lock {}", quote_word(&directory)))?,
        }
        Ok(Self {
            directory,
            key: None,
            _lock: lock,
        })
    }

    pub fn save_state(&self, state: &StoredState) -> Result<()> {
        self.write_file(STATE_FILE, &STATE_ENVELOPE.encode(state)?)
    }

    pub fn has_loaded_typing(&self) -> bool {
        self.key.is_some()
    }

    /// Fails while the keyring that has the key is unavailable. Typing that is damaged, or whose
    /// key is lost, is replaced.
    pub async fn load_typing(&mut self) -> Result<RetainedTyping> {
        let path = self.directory.join(TYPING_FILE);
        let sealed = read_optional(&path)?;
        let key = self.load_key(sealed.is_some()).await?;
        let typing = match sealed.map(|sealed| key.open(&sealed, TYPING_ASSOCIATED_DATA)) {
            None => RetainedTyping::default(),
            Some(Err(DecryptionError::Authentication)) => {
                tracing::warn!(
                    event = "typing_discarded",
                    "{} is damaged or its key is lost, so it starts empty; the profile is kept",
                    quote_word(&path)
                );
                RetainedTyping::default()
            }
            Some(opened) => (opened.map_err(anyhow::Error::from))
                .and_then(|bytes| Ok(RetainedTyping::from_bytes(&bytes)?))
                .with_context(|| format!("cannot read {}", quote_word(&path)))?,
        };
        self.key = Some(key);
        Ok(typing)
    }

    pub fn save_typing(&self, typing: &RetainedTyping) -> Result<()> {
        let Some(key) = &self.key else {
            return Ok(());
        };
        let sealed = key.seal(&typing.to_bytes(), TYPING_ASSOCIATED_DATA);
        self.write_file(TYPING_FILE, &sealed)
    }

    /// Deletes the profile, the key and the directory, and withdraws the access to the keyboards.
    pub async fn erase_data(&self, profile: Option<&Path>) -> Result<()> {
        if let Some(path) = profile.filter(|path| Profile::check_destination(path).unwrap_or(false))
        {
            let target = fs::canonicalize(path)?;
            fs::remove_file(target)
                .with_context(|| format!("cannot delete {}", quote_word(path)))?;
            fs::remove_file(get_rejected_path(path)).ok();
        }
        let has_key_file = self.directory.join(KEY_FILE).exists();
        fs::remove_dir_all(&self.directory)
            .with_context(|| format!("cannot delete {}", quote_word(&self.directory)))?;
        if !has_key_file && let Err(error) = platform::delete_secret(&self.directory).await {
            tracing::debug!("no key was deleted from the keyring: {error:#}");
        }
        platform::revoke_keyboard_access().await
    }

    async fn load_key(&self, has_typing: bool) -> Result<StorageKey> {
        let path = self.directory.join(KEY_FILE);
        if !path.exists() {
            match platform::load_or_create_secret(&self.directory).await {
                Ok(secret) => return Ok(StorageKey::parse(&secret)?),
                Err(error) if has_typing => return Err(error.context("the keyring is unavailable")),
                Err(error) => tracing::info!(
                    event = "key_file",
                    "there is no unlocked keyring ({error}), so the key is in {}",
                    quote_word(&path)
                ),
            }
        }
        Ok(StorageKey::load_or_create(&path)?)
    }

    fn write_file(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.directory.join(name);
        let writer = AtomicWriter::new().with_private_mode(true);
        (writer.write(&path, bytes)).with_context(|| format!("cannot write {}", quote_word(&path)))
    }
}

/// The profile's file. While the agent runs, only its own writes are kept.
pub struct ProfileFile {
    pub path: PathBuf,
    modified: Option<SystemTime>,
}

impl ProfileFile {
    pub fn load(path: PathBuf) -> Result<(Self, Option<Profile>)> {
        let path = std::path::absolute(path)?;
        let modified = get_modification_time(&path);
        let exists = Profile::check_destination(&path)?;
        let profile = exists.then(|| Profile::load(&path)).transpose()?;
        Ok((Self { path, modified }, profile))
    }

    pub fn save_profile(&mut self, profile: &Profile) -> Result<()> {
        profile.replace(&self.path)?;
        self.modified = get_modification_time(&self.path);
        Ok(())
    }

    /// If another program has changed the file, moves its version aside, writes `profile`, and
    /// describes what happened. Otherwise `enroll --replace` would make an impostor the user.
    pub fn restore_profile(&mut self, profile: Option<&Profile>) -> Result<Option<String>> {
        let modified = get_modification_time(&self.path);
        if std::mem::replace(&mut self.modified, modified) == modified {
            return Ok(None);
        }
        let rejected_path = get_rejected_path(&self.path);
        let reason = match fs::rename(&self.path, &rejected_path) {
            Ok(()) => format!(
                "another program changed it while the agent ran; that version is in {}",
                quote_word(&rejected_path)
            ),
            Err(error) if error.kind() == ErrorKind::NotFound => "it had been deleted".into(),
            Err(error) => return Err(error).context("cannot restore the profile"),
        };
        self.modified = None;
        profile.map(|p| self.save_profile(p)).transpose()?;
        Ok(Some(reason))
    }
}

fn get_rejected_path(profile_path: &Path) -> PathBuf {
    profile_path.with_added_extension("rejected")
}

fn get_modification_time(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|m| m.modified()).ok()
}

fn read_optional(path: &Path) -> Result<Option<Vec<u8>>> {
    match fed_storage::read_bounded(path, MAX_FILE_BYTES) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => (read.map(Some)).with_context(|| format!("cannot read {}", quote_word(path))),
    }
}
