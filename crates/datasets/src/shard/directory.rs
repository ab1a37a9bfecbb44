//! Reads, writes and finds shard directories.

use std::path::{Path, PathBuf};

use crate::corpus::load::{LoadedDataset, read_one_user};
use crate::diagnostics::Diagnostics;
use crate::error::Error;
use crate::limits;
use crate::options::ReadOptions;
use crate::shard::data::{SHARD_FILE_NAME, Shard};
use crate::shard::stored::{decode_shard, encode_shard};
use crate::write::write_private_file;

impl Shard {
    /// Makes `directory` this shard's directory, private to its owner. Never replaces a shard.
    pub fn write_directory(&self, directory: &Path) -> Result<(), Error> {
        write_private_file(directory, SHARD_FILE_NAME, &encode_shard(self))
    }

    /// Reads a shard's directory, or any file or directory of one user's typing.
    pub fn read_path(path: &Path, options: &ReadOptions) -> Result<Shard, Error> {
        Shard::read_with_diagnostics(path, options).map(|(shard, _)| shard)
    }

    /// As [`Shard::read_path`], with what the reader left out.
    pub fn read_with_diagnostics(
        path: &Path,
        options: &ReadOptions,
    ) -> Result<(Shard, Diagnostics), Error> {
        let file = path.join(SHARD_FILE_NAME);
        let (shard, diagnostics) = if file.is_file() {
            (
                decode_shard(&file, &limits::read_file(&file)?)?,
                Diagnostics::default(),
            )
        } else {
            let LoadedDataset {
                corpus,
                diagnostics,
                ..
            } = read_one_user(path, options)?;
            let (train, held_out) = corpus.split_by_time();
            let shard = Shard {
                id: corpus.list_user_names().concat(),
                labels: None,
                train,
                held_out,
            };
            (shard, diagnostics)
        };
        if shard.train.count_samples() == 0 {
            let problem = "the shard is empty: no sample is left to train on once the latest \
                           are held out; add more typing";
            return Err(Error::from_problem(path, problem));
        }
        Ok((shard, diagnostics))
    }

    /// The shard directories at or just under `path`, in order of name. Empty if there are none.
    pub fn find_directories(path: &Path) -> Result<Vec<PathBuf>, Error> {
        let mut found = Vec::new();
        for entry in walkdir::WalkDir::new(path)
            .follow_links(true)
            .max_depth(2)
            .sort_by_file_name()
        {
            let entry = entry.map_err(|error| Error::from_walk(path, error))?;
            if entry.file_type().is_dir() && entry.path().join(SHARD_FILE_NAME).is_file() {
                found.push(entry.into_path());
            }
        }
        Ok(found)
    }
}
