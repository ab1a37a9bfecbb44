//! The entry points: a path in, users and samples out.

use std::collections::BTreeMap;
use std::path::Path;

use fed_keystrokes::{Corpus, Forgery, KeyBasis, Sample};

use crate::corpus::checks::check_corpus;
use crate::corpus::collector::collect_files;
use crate::corpus::users::{DefaultUser, assemble_corpus};
use crate::diagnostics::Diagnostics;
use crate::error::Error;
use crate::options::ReadOptions;
use crate::parsed_file::Format;
use crate::reader::DatasetReader;

/// A corpus, with how it was read.
#[derive(Clone, Debug)]
pub struct LoadedDataset {
    /// Has at least one user. No user and no sample is empty.
    pub corpus: Corpus,
    /// Empty unless [`ReadOptions::with_forgeries`] is set.
    pub forgeries: Vec<Forgery>,
    /// How many files had each format.
    pub formats: BTreeMap<Format, usize>,
    /// What the keys' identifiers refer to. `None` if the files do not show it, or disagree.
    pub key_basis: Option<KeyBasis>,
    pub diagnostics: Diagnostics,
}

/// Reads a directory, archive or table of many users. A flat directory is one user per file.
pub fn read_corpus(path: &Path, options: &ReadOptions) -> Result<LoadedDataset, Error> {
    read_corpus_with(path, options, &[])
}

/// As [`read_corpus`], trying `custom_readers` on each line before the built-in readers.
pub fn read_corpus_with(
    path: &Path,
    options: &ReadOptions,
    custom_readers: &[&dyn DatasetReader],
) -> Result<LoadedDataset, Error> {
    read_dataset(path, &DefaultUser::ByPath, options, custom_readers)
}

/// Reads a file, directory or archive of one user's typing, as a corpus with one user.
pub fn read_one_user(path: &Path, options: &ReadOptions) -> Result<LoadedDataset, Error> {
    let name = path.file_stem().unwrap_or("user".as_ref()).display();
    let dataset = read_dataset(path, &DefaultUser::Fixed(name.to_string()), options, &[])?;
    match &dataset.corpus.users[..] {
        users @ [first, _, ..] => Err(Error::from_problem(
            path,
            format!(
                "it holds the typing of {} users; choose one, as in {}",
                users.len(),
                fed_shell::quote_flag("--user", &first.name)
            ),
        )),
        _ => Ok(dataset),
    }
}

/// Reads one user's typing as one sample, however long. An implausible sample is not an error,
/// so that a verifier can reject it with its reason.
pub fn read_sample(path: &Path, options: &ReadOptions) -> Result<(Sample, Diagnostics), Error> {
    read_sample_with_basis(path, options).map(|(sample, _, skipped)| (sample, skipped))
}

/// As [`read_sample`], with [`LoadedDataset::key_basis`].
pub fn read_sample_with_basis(
    path: &Path,
    options: &ReadOptions,
) -> Result<(Sample, Option<KeyBasis>, Diagnostics), Error> {
    let options = ReadOptions {
        skip_checks: true,
        ..options.clone()
    };
    let dataset = read_one_user(path, &options)?;
    let presses = dataset
        .corpus
        .iter_samples()
        .flat_map(|s| &s.presses)
        .copied();
    let presses = presses.collect();
    Ok((Sample { presses }, dataset.key_basis, dataset.diagnostics))
}

fn read_dataset(
    path: &Path,
    default_user: &DefaultUser,
    options: &ReadOptions,
    custom_readers: &[&dyn DatasetReader],
) -> Result<LoadedDataset, Error> {
    let (files, mut skipped) = collect_files(path, options, custom_readers)?;
    let mut formats = BTreeMap::new();
    for file in &files {
        *formats.entry(file.parsed.format).or_default() += 1;
    }
    let mut bases = files.iter().filter_map(|file| file.parsed.key_basis);
    let key_basis = bases
        .next()
        .filter(|&first| bases.all(|basis| basis == first));
    let (corpus, forgeries) = assemble_corpus(path, files, default_user, options, &mut skipped)?;
    if corpus.users.is_empty() {
        let problem = match &options.user {
            Some(user) if !formats.is_empty() => format!("it has no user named {user:?}"),
            _ => describe_empty_result(&skipped),
        };
        return Err(Error::from_problem(path, problem));
    }
    let dataset = LoadedDataset {
        corpus,
        forgeries,
        formats,
        key_basis,
        diagnostics: skipped,
    };
    if !options.skip_checks {
        let reject = |problem| {
            Error::from_problem(
                path,
                format!("{problem}, or add --skip-checks to read it anyway"),
            )
        };
        check_corpus(&dataset.corpus, &dataset.formats).map_err(reject)?;
    }
    Ok(dataset)
}

fn describe_empty_result(skipped: &Diagnostics) -> String {
    let mut entries = skipped.by_reason.values();
    let cause = entries.find_map(|entry| entry.examples.iter().max_by_key(|e| e.len()).cloned());
    let cause = cause.or_else(|| skipped.format_summary());
    let cause = cause.unwrap_or("it has no files".into());
    format!("found no keystrokes ({cause})")
}
