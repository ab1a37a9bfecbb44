//! Random secrets as text, and the private files that hold them.

use std::io::{self, ErrorKind};
use std::path::Path;

use ring::rand::{SecureRandom, SystemRandom};

use crate::atomic::{AtomicWriter, create_private_directory, get_parent_directory};
use crate::bounded::read_text_bounded;

const MAX_SECRET_FILE_BYTES: u64 = 4096;

pub(crate) fn generate_random_bytes<const LENGTH: usize>() -> [u8; LENGTH] {
    let mut bytes = [0; LENGTH];
    SystemRandom::new()
        .fill(&mut bytes)
        .expect("the operating system provides random bytes");
    bytes
}

/// 256 random bits, as 64 hexadecimal digits.
pub fn generate_secret() -> String {
    let bytes = generate_random_bytes::<32>();
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The text of `path`, without surrounding white space.
pub fn read_secret(path: &Path) -> io::Result<String> {
    let text = read_text_bounded(path, MAX_SECRET_FILE_BYTES)?;
    Ok(text.trim().to_owned())
}

/// [`read_secret`], after writing a new secret with mode 0600 if `path` does not exist.
/// Concurrent callers get the same secret.
pub fn read_or_create_secret(path: &Path) -> io::Result<String> {
    match read_secret(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        result => return result,
    }
    create_private_directory(get_parent_directory(path))?;
    let writer = AtomicWriter::new()
        .with_private_mode(true)
        .with_replace(false);
    match writer.write(path, (generate_secret() + "\n").as_bytes()) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => read_secret(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn concurrent_callers_get_one_secret_from_a_private_file() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("new/secret");
        let secrets = std::thread::scope(|scope| {
            let threads = [(); 8].map(|()| scope.spawn(|| read_or_create_secret(&path).unwrap()));
            threads.map(|thread| thread.join().unwrap())
        });
        assert_eq!(secrets[0].len(), 64);
        assert!(secrets.iter().all(|secret| *secret == secrets[0]));
        #[cfg(unix)]
        {
            use std::os::unix::fs::PermissionsExt;
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        }
    }
}
