//! The files of a directory or archive, one after another. Nothing is ever unpacked to disk.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::Error;
use crate::limits;
use crate::source::archive::{visit_tar, visit_zip};
use crate::source::content::{Content, FileVisitor};
use crate::source::decompress::Compression;

/// The kind of a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Directory,
    Zip,
    Tar(Compression),
    File(Compression),
}

const EXTENSIONS: [(&str, Source); 8] = [
    (".zip", Source::Zip),
    (".tar", Source::Tar(Compression::None)),
    (".tar.gz", Source::Tar(Compression::Gzip)),
    (".tgz", Source::Tar(Compression::Gzip)),
    (".tar.xz", Source::Tar(Compression::Xz)),
    (".txz", Source::Tar(Compression::Xz)),
    (".gz", Source::File(Compression::Gzip)),
    (".xz", Source::File(Compression::Xz)),
];

impl Source {
    pub fn from_path(path: &Path) -> Result<Source, Error> {
        if path.metadata().map_err(Error::map_read(path))?.is_dir() {
            return Ok(Source::Directory);
        }
        let name = path.to_string_lossy().to_lowercase();
        let known = EXTENSIONS
            .iter()
            .find(|(extension, _)| name.ends_with(extension));
        Ok(known.map_or(Source::File(Compression::None), |(_, source)| *source))
    }

    pub fn visit_files(self, path: &Path, visitor: &mut dyn FileVisitor) -> Result<(), Error> {
        let to_name =
            |name: Option<&std::ffi::OsStr>| name.unwrap_or_default().display().to_string();
        match self {
            Source::Directory => visit_directory(path, visitor),
            Source::Zip => visit_zip(path, visitor),
            Source::Tar(compression) => visit_tar(path, compression, visitor),
            // A pipe can be read only once.
            Source::File(Compression::None) if !path.is_file() => visitor.add_file(
                to_name(path.file_name()),
                Content::Unpacked(read_pipe(path)?),
            ),
            Source::File(Compression::None) => {
                visitor.add_file(to_name(path.file_name()), Content::OnDisk(path.into()))
            }
            Source::File(compression) => visitor.add_file(
                to_name(path.file_stem()),
                Content::Compressed(path.into(), compression),
            ),
        }
    }
}

/// Hidden files, and the metadata files of operating systems and editors.
pub(crate) fn is_system_file(name: &str) -> bool {
    name.starts_with('.')
        || name.starts_with("~$")
        || matches!(name, "__MACOSX" | "Thumbs.db" | "desktop.ini")
}

fn visit_directory(root: &Path, visitor: &mut dyn FileVisitor) -> Result<(), Error> {
    let walk = walkdir::WalkDir::new(root).min_depth(1).follow_links(true);
    let is_visible =
        |entry: &walkdir::DirEntry| !is_system_file(&entry.file_name().to_string_lossy());
    let mut files = Vec::new();
    for entry in walk.into_iter().filter_entry(is_visible) {
        let entry = entry.map_err(|error| Error::from_walk(root, error))?;
        if entry.file_type().is_file() {
            let path = entry.into_path();
            let name = path.strip_prefix(root).unwrap_or(&path).to_string_lossy();
            let name = name.replace(std::path::MAIN_SEPARATOR, "/");
            visitor.preview_name(&name);
            files.push((name, path));
            limits::check_count(root, files.len(), limits::FILES, "files")?;
        }
    }
    // The order of a listing differs between machines, and that of messages should not.
    files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    for (name, path) in files {
        if visitor.select_file(&name)? {
            visitor.add_file(name, Content::OnDisk(path))?;
        }
    }
    Ok(())
}

/// Reads a pipe or a device to its end. One that starts with NUL bytes may never end, so only that
/// prefix is returned, which is then refused as binary.
fn read_pipe(path: &Path) -> Result<Vec<u8>, Error> {
    let mut file = File::open(path).map_err(Error::map_read(path))?;
    let prefix = limits::read_all(path, file.by_ref().take(4096), 0)?;
    match prefix.iter().all(|&byte| byte == 0) {
        true => Ok(prefix),
        false => limits::read_all(path, prefix.chain(file), 0),
    }
}
