//! `fed-sim eval --scores`: every comparison of an evaluation, as CSV.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fed_biometrics::ScoreTable;
use fed_keystrokes::Corpus;
use fed_report::escape_formula;
use fed_storage::AtomicWriter;

const HEADER: &str = "user,sample,claimed_user,genuine,score\n";

/// Fails unless `path` can be written without replacing anything but earlier scores.
pub fn check_scores_path(path: &Path) -> Result<()> {
    let directory = fed_storage::get_parent_directory(path);
    ensure!(
        directory.is_dir(),
        "--scores {}: the directory {} does not exist",
        path.display(),
        directory.display()
    );
    let mut start = Vec::new();
    if path.is_file() {
        let read = File::open(path)
            .and_then(|file| file.take(HEADER.len() as u64).read_to_end(&mut start));
        read.with_context(|| format!("cannot read {}", path.display()))?;
    }
    let is_replaceable = path.is_file() && HEADER.as_bytes().starts_with(&start);
    ensure!(
        is_replaceable || !path.exists(),
        "--scores {} exists and is not a file of scores; remove it, or name another file",
        path.display()
    );
    Ok(())
}

/// `table` has a row for each sample of `test`, and a column for each of its users.
pub fn write_scores(path: &Path, table: &ScoreTable, test: &Corpus) -> Result<()> {
    let names = Vec::from_iter(test.users.iter().map(|user| escape_formula(&user.name)));
    let sample_indices = test.users.iter().flat_map(|user| 0..user.samples.len());
    let rows = table
        .scores
        .chunks(table.user_count)
        .zip(&table.true_labels);
    let mut writer = csv::Writer::from_writer(HEADER.as_bytes().to_vec());
    for ((scores, &user), sample_index) in rows.zip(sample_indices) {
        for (claimed_user, score) in scores.iter().enumerate() {
            let is_genuine = u8::from(user == claimed_user);
            writer.serialize((
                &names[user],
                sample_index,
                &names[claimed_user],
                is_genuine,
                score,
            ))?;
        }
    }
    (AtomicWriter::new().write(path, &writer.into_inner()?))
        .with_context(|| format!("cannot write {}", path.display()))
}
