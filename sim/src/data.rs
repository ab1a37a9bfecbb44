//! The `--data` and `--probes` flags, which commands share.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use fed_cli::Progress;
use fed_datasets::{LoadedDataset, ReadOptions};
use fed_keystrokes::{Corpus, Forgery, Synthetic, User};
use fed_shell::escape_controls;

#[derive(Clone, Debug, clap::Args)]
pub struct DataArgs {
    /// A directory, archive or table of many users' typing [default: built-in synthetic users]
    #[arg(long, value_name = "CORPUS")]
    pub data: Option<PathBuf>,
    #[command(flatten)]
    pub reader: fed_cli::ReadArgs,
}

impl DataArgs {
    /// Reads the corpus, and logs what was read and what was skipped.
    pub fn load_corpus(&self) -> anyhow::Result<Corpus> {
        Ok(self.read_dataset(&self.reader.to_options())?.0)
    }

    /// As [`DataArgs::load_corpus`], with the forgeries stored beside the samples.
    pub fn load_with_forgeries(&self) -> anyhow::Result<(Corpus, Vec<Forgery>)> {
        let mut options = self.reader.to_options();
        options.with_forgeries = true;
        self.read_dataset(&options)
    }

    fn read_dataset(&self, options: &ReadOptions) -> anyhow::Result<(Corpus, Vec<Forgery>)> {
        let (corpus, forgeries) = match &self.data {
            None => (Synthetic::default().generate(), Vec::new()),
            Some(path) => {
                let dataset = read_with_progress(path, options)?;
                if let Some(summary) = dataset.diagnostics.format_summary() {
                    tracing::info!("{summary}");
                }
                (dataset.corpus, dataset.forgeries)
            }
        };
        tracing::info!(
            data = %self.get_label(),
            users = corpus.users.len(),
            samples = corpus.count_samples(),
            keys = corpus.count_keys(),
            "loaded the corpus"
        );
        Ok((corpus, forgeries))
    }

    /// The label of the data in results.
    pub fn get_label(&self) -> String {
        match &self.data {
            Some(path) => escape_controls(path.display()),
            None => "synthetic typists".into(),
        }
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct ProbeArgs {
    /// Enrol on all of --data, and test on these corpora, such as later visits; users match by name
    #[arg(long, value_name = "CORPUS", num_args = 1.., requires = "data")]
    pub probes: Vec<PathBuf>,
}

impl ProbeArgs {
    /// The users of `enrolled`, in its order, each with their samples from every `--probes` corpus.
    /// A user who is in none has no samples. Returns `None` without `--probes`.
    pub fn load_probes(
        &self,
        data: &DataArgs,
        enrolled: &Corpus,
    ) -> anyhow::Result<Option<Corpus>> {
        if self.probes.is_empty() {
            return Ok(None);
        }
        read_probes(&self.probes, &data.reader.to_options(), enrolled).map(Some)
    }
}

/// See [`ProbeArgs::load_probes`].
pub fn read_probes(
    paths: &[PathBuf],
    options: &ReadOptions,
    enrolled: &Corpus,
) -> anyhow::Result<Corpus> {
    let names = enrolled.list_user_names();
    let indices: HashMap<&String, usize> = names.iter().zip(0..).collect();
    let users = names.iter().map(|name| User {
        name: name.clone(),
        samples: Vec::new(),
    });
    let mut users: Vec<User> = users.collect();
    for path in paths {
        let (dataset, label) = (
            read_with_progress(path, options)?,
            escape_controls(path.display()),
        );
        if let Some(summary) = dataset.diagnostics.format_summary() {
            tracing::info!("{summary}");
        }
        let (user_count, mut skipped_users) = (dataset.corpus.users.len(), 0);
        for user in dataset.corpus.users {
            match indices.get(&user.name) {
                Some(&index) => users[index].samples.extend(user.samples),
                None => skipped_users += 1,
            }
        }
        ensure!(
            skipped_users < user_count,
            "--probes {label}: none of its {user_count} users is in --data; users match by name"
        );
        if skipped_users > 0 {
            tracing::warn!(probes = %label, skipped_users, "skipped users who are not in --data");
        }
    }
    Ok(Corpus { users })
}

pub fn read_with_progress(path: &Path, options: &ReadOptions) -> anyhow::Result<LoadedDataset> {
    let _progress = Progress::start("reading");
    Ok(fed_datasets::read_corpus(path, options)?)
}
