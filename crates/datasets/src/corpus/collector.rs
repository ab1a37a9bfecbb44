//! Chooses among the files of a directory or archive, and parses the chosen ones on all cores.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::diagnostics::{Diagnostics, SkipReason};
use crate::error::Error;
use crate::formats::detect::parse_file;
use crate::limits;
use crate::natural_order::compare_naturally;
use crate::normalize::replace_controls;
use crate::options::ReadOptions;
use crate::parsed_file::{ParseError, ParseResult, ParsedFile};
use crate::reader::DatasetReader;
use crate::source::content::{Content, FileVisitor};
use crate::source::paths::{self, LsiaName};
use crate::source::text::TextFile;
use crate::source::walk::{Source, is_system_file};

const BATCH_FILE_COUNT: usize = 2048;
const BATCH_BYTES: usize = 16 << 20;
const DEFAULT_CORPUS: &str = "LSIA";

/// A file that held keystrokes.
pub(crate) struct CorpusFile {
    pub name: String,
    pub parsed: ParsedFile,
}

/// The files of one corpus. Which corpus is selected may be clear only at the end of a tar archive.
#[derive(Default)]
struct FileGroup {
    file_count: usize,
    files: Vec<CorpusFile>,
    diagnostics: Diagnostics,
}

struct FileCollector<'a> {
    root: &'a Path,
    source: Source,
    options: &'a ReadOptions,
    custom_readers: &'a [&'a dyn DatasetReader],
    selected_corpus: Option<String>,
    /// By corpus. Files that name none are under the empty name.
    groups: BTreeMap<String, FileGroup>,
    batch: Vec<(String, Content)>,
    batch_bytes: usize,
    file_count: usize,
    sample_count: usize,
    key_count: usize,
}

/// The files at `root` that hold typing, in order of name.
pub(crate) fn collect_files(
    root: &Path,
    options: &ReadOptions,
    custom_readers: &[&dyn DatasetReader],
) -> Result<(Vec<CorpusFile>, Diagnostics), Error> {
    let source = Source::from_path(root)?;
    let mut collector = FileCollector {
        root,
        source,
        options,
        custom_readers,
        selected_corpus: options.corpus.clone(),
        groups: BTreeMap::new(),
        batch: Vec::new(),
        batch_bytes: 0,
        file_count: 0,
        sample_count: 0,
        key_count: 0,
    };
    source.visit_files(root, &mut collector)?;
    collector.parse_batch()?;
    collector.into_files()
}

impl FileVisitor for FileCollector<'_> {
    fn preview_name(&mut self, name: &str) {
        if self.selected_corpus.is_none()
            && name.contains(DEFAULT_CORPUS)
            && paths::parse_corpus_name(name) == Some(DEFAULT_CORPUS)
        {
            self.selected_corpus = Some(DEFAULT_CORPUS.into());
        }
    }

    fn select_file(&mut self, name: &str) -> Result<bool, Error> {
        self.file_count += 1;
        limits::check_count(self.root, self.file_count, limits::FILES, "files")?;
        let is_unsafe = paths::escapes_root(name);
        if !is_unsafe && name.split('/').any(is_system_file) {
            return Ok(false);
        }
        self.preview_name(name);
        let corpus = paths::parse_corpus_name(name);
        let is_other_corpus = (corpus.zip(self.selected_corpus.as_deref()))
            .is_some_and(|(corpus, selected_corpus)| !corpus.eq_ignore_ascii_case(selected_corpus));
        let is_forgery = || LsiaName::parse(name).is_some_and(|name| name.forged.is_some());
        let reason = match &self.options.files {
            _ if is_unsafe => Some(SkipReason::UnsafeEntry),
            _ if is_other_corpus => Some(SkipReason::OtherCorpus),
            Some(text) if !name.contains(text) => Some(SkipReason::NotSelected),
            None if paths::is_touch_screen(name) => Some(SkipReason::TouchScreen),
            _ if !paths::may_be_table(name) => Some(SkipReason::OtherFile),
            _ if !self.options.with_forgeries && is_forgery() => Some(SkipReason::Forgery),
            _ => None,
        };
        let group = self.get_group(corpus);
        group.file_count += 1;
        match reason {
            Some(reason @ (SkipReason::UnsafeEntry | SkipReason::OtherFile)) => {
                group
                    .diagnostics
                    .add_example(reason, || replace_controls(name));
            }
            Some(reason) => group.diagnostics.add_count(reason, 1),
            None => {}
        }
        Ok(reason.is_none())
    }

    fn add_file(&mut self, name: String, content: Content) -> Result<(), Error> {
        self.batch_bytes += content.get_buffered_bytes();
        self.batch.push((name, content));
        if self.batch.len() >= BATCH_FILE_COUNT || self.batch_bytes >= BATCH_BYTES {
            self.parse_batch()?;
        }
        Ok(())
    }
}

impl FileCollector<'_> {
    fn get_group(&mut self, corpus: Option<&str>) -> &mut FileGroup {
        let corpus = corpus.unwrap_or_default();
        self.groups.entry(corpus.to_owned()).or_default()
    }

    /// A file's path, for messages.
    fn get_display_path(&self, name: &str) -> PathBuf {
        match self.source {
            Source::File(_) => self.root.into(),
            _ => self.root.join(replace_controls(name)),
        }
    }

    fn parse_batch(&mut self) -> Result<(), Error> {
        self.batch_bytes = 0;
        let batch = std::mem::take(&mut self.batch).into_par_iter();
        let parsed = batch.map(|(name, content)| {
            let display_path = self.get_display_path(&name);
            let content = content.verify_checksum(&display_path)?;
            let result = TextFile::open(&display_path, &content)
                .and_then(|file| parse_file(file, &name, self.options, self.custom_readers));
            Ok((name, result))
        });
        for parsed in parsed.collect::<Vec<Result<_, Error>>>() {
            let (name, result) = parsed?;
            self.record_result(name, result)?;
        }
        limits::check_count(self.root, self.sample_count, limits::SAMPLES, "samples")?;
        limits::check_count(self.root, self.key_count, limits::KEYS, "keys")?;
        Ok(())
    }

    fn record_result(&mut self, name: String, result: ParseResult) -> Result<(), Error> {
        let is_single_file = matches!(self.source, Source::File(_));
        let (reason, problem) = match result {
            Ok((parsed, diagnostics)) => {
                for sample in parsed.recordings.iter().flat_map(|r| &r.samples) {
                    self.sample_count += 1;
                    self.key_count += sample.presses.len();
                }
                let group = self.get_group(paths::parse_corpus_name(&name));
                group.diagnostics.merge(diagnostics);
                group.files.push(CorpusFile { name, parsed });
                return Ok(());
            }
            Err(ParseError::Unrecognized(problem)) if !is_single_file => {
                (SkipReason::OtherFile, problem)
            }
            Err(ParseError::Unusable(problem)) if !is_single_file => {
                (SkipReason::UnusableFile, problem)
            }
            Err(ParseError::Source(error)) => return Err(*error),
            Err(ParseError::Reread) => {
                (SkipReason::UnusableFile, "its reader gave no result".into())
            }
            Err(
                ParseError::Unrecognized(problem)
                | ParseError::Unusable(problem)
                | ParseError::Fatal(problem),
            ) => {
                return Err(Error::from_problem(&self.get_display_path(&name), problem));
            }
        };
        let diagnostics = &mut self.get_group(paths::parse_corpus_name(&name)).diagnostics;
        diagnostics.add_example(reason, || format!("{}: {problem}", replace_controls(&name)));
        Ok(())
    }

    fn into_files(self) -> Result<(Vec<CorpusFile>, Diagnostics), Error> {
        let names: Vec<_> = self.groups.keys().filter(|n| !n.is_empty()).collect();
        let selected_corpus = match (&self.selected_corpus, &names[..]) {
            (None, []) => String::new(),
            (None, [only]) => only.to_string(),
            (Some(selected_corpus), _)
                if names
                    .iter()
                    .any(|n| n.eq_ignore_ascii_case(selected_corpus)) =>
            {
                selected_corpus.clone()
            }
            (Some(_), []) => {
                let problem = "its files name no corpus; leave out --corpus";
                return Err(Error::from_problem(self.root, problem));
            }
            _ => {
                let names: Vec<_> = names
                    .iter()
                    .take(10)
                    .map(|name| replace_controls(name))
                    .collect();
                let names = names.join(", ");
                let problem = format!("it holds {names}; choose one with --corpus NAME");
                return Err(Error::from_problem(self.root, problem));
            }
        };
        let (mut files, mut diagnostics) = (Vec::new(), Diagnostics::default());
        for (corpus, group) in self.groups {
            if corpus.is_empty() || corpus.eq_ignore_ascii_case(&selected_corpus) {
                files.extend(group.files);
                diagnostics.merge(group.diagnostics);
            } else {
                diagnostics.add_count(SkipReason::OtherCorpus, group.file_count);
            }
        }
        // A tar archive can hold several versions of a file, and the last one counts.
        files.reverse();
        files.par_sort_by(|a, b| compare_naturally(&a.name, &b.name));
        files.dedup_by(|a, b| a.name == b.name);
        Ok((files, diagnostics))
    }
}
