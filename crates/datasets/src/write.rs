//! Writes samples and corpora in LSIA's layout.

use std::fmt::Write;
use std::path::Path;

use fed_keystrokes::{Corpus, Sample};
use fed_storage::AtomicWriter;

use crate::error::Error;

/// The text of one LSIA file.
pub fn format_lsia_csv(sample: &Sample) -> String {
    let mut text = String::from("VK,HT,FT\r\n");
    for press in &sample.presses {
        let (key, hold, flight) = press.to_row();
        write!(text, "{key},{hold},{flight}\r\n").expect("writing to a String cannot fail");
    }
    text
}

/// Writes `<directory>/<user>/<name>-<user>-<n>-HUMAN.csv`, where `name` is the directory's own.
pub fn write_lsia(corpus: &Corpus, directory: &Path) -> Result<(), Error> {
    let corpus_name = directory.file_name().unwrap_or("LSIA".as_ref()).display();
    for user in &corpus.users {
        let name = &user.name;
        if Path::new(name).file_name() != Some(name.as_ref()) {
            let problem = format!("the user name {name:?} cannot be a directory's name");
            return Err(Error::from_problem(directory, problem));
        }
        let user_directory = directory.join(name);
        for (number, sample) in (1..).zip(&user.samples) {
            let file_name = format!("{corpus_name}-{name}-{number}-HUMAN.csv");
            write_private_file(
                &user_directory,
                &file_name,
                format_lsia_csv(sample).as_bytes(),
            )?;
        }
    }
    Ok(())
}

/// Creates `directory/name` with mode 0600 in a directory with mode 0700. Fails if the file exists.
pub(crate) fn write_private_file(directory: &Path, name: &str, bytes: &[u8]) -> Result<(), Error> {
    // Only the last directory holds keystrokes, so its parents get the default mode.
    let parent = directory.parent().unwrap_or(directory);
    std::fs::create_dir_all(parent).map_err(Error::map_write(parent))?;
    fed_storage::create_private_directory(directory).map_err(Error::map_write(directory))?;
    let writer = AtomicWriter::new()
        .with_private_mode(true)
        .with_replace(false);
    let path = directory.join(name);
    (writer.with_fsync(false).write(&path, bytes)).map_err(Error::map_write(&path))
}
