//! Finds a backbone in the Hugging Face cache, or downloads it from the hub.
//!
//! `hf-hub` resolves the cache that Hugging Face's own tools fill. Its HTTP client is not used: it
//! has no timeout, ignores the system's certificates, and rejects a mirror that sends no ETag.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hf_hub::{Cache, Repo, RepoType};
use ureq::http::Response;
use ureq::tls::{Certificate, TlsConfig};
use ureq::{Agent, Body};

use super::files::{CONFIG_FILE, PICKLE_FILE, VOCABULARY_FILE, WEIGHTS_FILE};
use crate::error::{Error, Result};

/// Three times the size of BERT-large.
const MAX_FILE_BYTES: u64 = 4 << 30;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The default of `HF_HUB_DOWNLOAD_TIMEOUT`: how long the hub may send nothing, in seconds.
const READ_TIMEOUT_SECONDS: u32 = 120;
/// Rate limiting and temporary unavailability.
const RETRIED_STATUSES: [u16; 4] = [429, 502, 503, 504];
const MAX_RETRY_COUNT: u32 = 5;
/// Caps `Retry-After`.
const MAX_RETRY_DELAY_SECONDS: u64 = 60;

/// Returns `open` of a directory that holds the backbone `name`, which is `id` or `id@revision`.
/// A cached copy that `open` accepts is used without any request. One that it rejects is replaced.
pub fn fetch_backbone<T>(name: &str, open: impl Fn(&Path) -> Result<T>) -> Result<T> {
    let (id, revision) = parse_name(name)?;
    let build_error = |problem: String| Error::Hub {
        name: name.into(),
        problem,
    };
    let home = find_home()
        .ok_or_else(|| build_error("HF_HOME is not set, and there is no home directory".into()))?;
    let directory = home.join("fed").join(id).join(revision);
    let repo = Repo::with_revision(id.into(), RepoType::Model, revision.into());
    let shared_cache = Cache::new(home.join("hub")).repo(repo);
    let cached_directories = [
        Some(directory.clone()),
        // A commit hash names its snapshot directly; a branch or tag is resolved through `refs/`.
        Some(shared_cache.pointer_path(revision)),
        shared_cache
            .get(CONFIG_FILE)
            .and_then(|path| Some(path.parent()?.into())),
    ];
    if let Some(backbone) = cached_directories
        .iter()
        .flatten()
        .find_map(|path| open(path).ok())
    {
        return Ok(backbone);
    }
    if is_offline() {
        let problem = format!(
            "HF_HUB_OFFLINE is set, and {} has no valid copy",
            home.display()
        );
        return Err(build_error(problem));
    }

    tracing::info!(backbone = name, directory = %directory.display(), "downloading the backbone");
    let endpoint = get_variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let endpoint = endpoint.to_string_lossy();
    let base_url = format!("{}/{id}/resolve/{revision}", endpoint.trim_end_matches('/'));
    let agent = build_agent();
    for files in [
        &[VOCABULARY_FILE][..],
        &[WEIGHTS_FILE, PICKLE_FILE],
        &[CONFIG_FILE],
    ] {
        let (file, body) = request_first(&agent, &base_url, files).map_err(build_error)?;
        if file == PICKLE_FILE {
            // An invalid safetensors file from an earlier download would take precedence.
            let _ = fs::remove_file(directory.join(WEIGHTS_FILE));
        }
        let path = directory.join(file);
        save_body(body, &path).map_err(|error| {
            build_error(format!(
                "cannot save {base_url}/{file} as {}: {error}",
                path.display()
            ))
        })?;
    }
    open(&directory)
        .map_err(|error| build_error(format!("{base_url} sent an invalid file: {error}")))
}

/// Returns the id and the revision. Both are safe to use in a path and in a URL.
fn parse_name(name: &str) -> Result<(&str, &str)> {
    let (id, revision) = name.split_once('@').unwrap_or((name, "main"));
    let is_valid = |part: &str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        !part.is_empty() && !part.starts_with('.') && part.chars().all(is_allowed)
    };
    if id.split('/').count() > 2 || !id.split('/').chain([revision]).all(is_valid) {
        let problem = "it is neither a directory nor a hub id";
        return Err(Error::from_invalid(format!("the backbone {name}"), problem));
    }
    Ok((id, revision))
}

/// An empty environment variable counts as unset.
fn get_variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn find_home() -> Option<PathBuf> {
    get_variable("HF_HOME").map(PathBuf::from).or_else(|| {
        let cache = get_variable("XDG_CACHE_HOME").map(PathBuf::from);
        let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
        Some(cache.join("huggingface"))
    })
}

fn is_offline() -> bool {
    let value = get_variable("HF_HUB_OFFLINE").unwrap_or_default();
    ["1", "true", "yes", "on"]
        .iter()
        .any(|text| value.eq_ignore_ascii_case(text))
}

/// ureq itself reads `HTTPS_PROXY`, `NO_PROXY` and the related variables.
fn build_agent() -> Agent {
    let certificates = rustls_native_certs::load_native_certs().certs;
    let roots = certificates
        .iter()
        .map(|der| Certificate::from_der(der).to_owned());
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum algorithms, but is the only provider linked"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls_config = TlsConfig::builder()
        .root_certs(roots.into())
        .unversioned_rustls_crypto_provider(provider);
    let seconds =
        get_variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.to_str()?.parse().ok());
    let read_timeout = Duration::from_secs(seconds.unwrap_or(READ_TIMEOUT_SECONDS).into());
    Agent::config_builder()
        .tls_config(tls_config.build())
        .http_status_as_error(false)
        .timeout_resolve(Some(CONNECT_TIMEOUT))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(read_timeout))
        .build()
        .into()
}

/// Returns the name and the body of the first of `files` that the hub has.
fn request_first<'a>(
    agent: &Agent,
    base_url: &str,
    files: &[&'a str],
) -> Result<(&'a str, Body), String> {
    for file in files {
        let url = format!("{base_url}/{file}");
        let response =
            request_with_retries(agent, &url).map_err(|error| format!("{url}: {error}"))?;
        match response.status().as_u16() {
            200 => return Ok((file, response.into_body())),
            404 => {}
            _ => return Err(format!("{url}: HTTP status {}", response.status())),
        }
    }
    Err(format!("{base_url} has no {}", files.join(" or ")))
}

fn request_with_retries(agent: &Agent, url: &str) -> Result<Response<Body>, ureq::Error> {
    for retry_index in 0..MAX_RETRY_COUNT {
        let response = agent.get(url).call()?;
        let status = response.status().as_u16();
        if !RETRIED_STATUSES.contains(&status) {
            return Ok(response);
        }
        let delay_seconds = (response.headers().get("retry-after"))
            .and_then(|value| value.to_str().ok()?.parse().ok())
            .unwrap_or(1u64 << retry_index)
            .min(MAX_RETRY_DELAY_SECONDS);
        tracing::warn!(url, status, delay_seconds, "retrying a hub request");
        std::thread::sleep(Duration::from_secs(delay_seconds));
    }
    agent.get(url).call()
}

fn save_body(body: Body, path: &Path) -> io::Result<()> {
    let mut reader = body.into_with_config().limit(MAX_FILE_BYTES).reader();
    let staging = fed_storage::StagingDirectory::create(path)?;
    let mut file = File::create(staging.get_path())?;
    io::copy(&mut reader, &mut file)?;
    file.sync_all()?;
    staging.commit()
}
