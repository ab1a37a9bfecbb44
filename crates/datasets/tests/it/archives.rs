//! Archives are read in place, and within limits.

use std::io::{Cursor, Write};

use fed_datasets::{SkipReason, limits};
use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder};
use zip::write::{SimpleFileOptions, ZipWriter};

use crate::fixtures::*;

pub fn list_corpus_files() -> Vec<(&'static str, String)> {
    vec![
        ("D/KM/1/KM-1-1-HUMAN.csv", format_lsia(9)),
        ("D/LSIA/1/LSIA-1-10-HUMAN.csv", format_lsia(60)),
        ("D/LSIA/1/LSIA-1-2-HUMAN.csv", format_lsia(50)),
        (
            "D/LSIA/1/LSIA-1-2-WithinSubject-AverageSynthesizer.csv",
            format_lsia(50),
        ),
        ("D/LSIA/2/LSIA-2-1-HUMAN.csv", format_lsia(70)),
        ("__MACOSX/D/LSIA/2/._LSIA-2-1-HUMAN.csv", "junk".into()),
    ]
}

pub fn build_tar(files: &[(&str, String)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, text) in files {
        archive
            .append(&build_tar_header(name, text.len() as u64), text.as_bytes())
            .unwrap();
    }
    archive.into_inner().unwrap()
}

/// Written by hand, as the builder would refuse an unsafe name.
fn build_tar_header(name: &str, size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_size(size);
    header.set_cksum();
    header
}

pub fn build_zip(files: &[(&str, String)]) -> Vec<u8> {
    let files: Vec<_> = files
        .iter()
        .map(|(name, text)| (*name, text.as_bytes()))
        .collect();
    build_stored_zip(&files)
}

fn build_stored_zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::STORE);
        archive.start_file(name, stored).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// A zip of one deflated file that claims to unpack to `size` bytes.
pub fn build_deflated_zip(text: &str, size: u32) -> Vec<u8> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    let mut bytes = build_stored_zip(&[("ann.csv", &encoder.finish().unwrap())]);
    let mut checksum = flate2::Crc::new();
    checksum.update(text.as_bytes());
    let index = bytes.windows(4).rposition(|b| b == b"PK\x01\x02").unwrap();
    // Where the method stands in the local header, and in the index.
    for method in [8, index + 10] {
        bytes[method] = 8;
        bytes[method + 6..][..4].copy_from_slice(&checksum.sum().to_le_bytes());
        bytes[method + 14..][..4].copy_from_slice(&size.to_le_bytes());
    }
    bytes
}

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_kind_of_archive_reads_like_its_directory() {
    let unpacked = fed_datasets::read_corpus(
        create_directory(&list_corpus_files()).path(),
        &parse_flags(""),
    )
    .unwrap();
    assert_eq!(summarize_corpus(&unpacked.corpus), "1:50,60 2:70");
    let tar = build_tar(&list_corpus_files());
    let archives = [
        ("a.ZIP", build_zip(&list_corpus_files())),
        ("a.tar.gz", compress_gzip(&tar)),
        ("a.tar.xz", liblzma::encode_all(&tar[..], 0).unwrap()),
        ("a.tar", tar),
    ];
    for (name, bytes) in archives {
        let dataset = read_named_file(name, bytes, "").unwrap();
        assert_eq!(dataset.corpus, unpacked.corpus, "{name}");
        assert_eq!(dataset.diagnostics, unpacked.diagnostics, "{name}");
    }
}

#[test]
fn compressed_table_is_read() {
    let text = format_press_log(40);
    let zip = build_deflated_zip(&text, text.len() as u32);
    for (name, bytes) in [
        ("a.zip", zip),
        ("ann.csv.gz", compress_gzip(text.as_bytes())),
    ] {
        assert_eq!(
            summarize_corpus(&read_named_file(name, bytes, "").unwrap().corpus),
            "ann:40"
        );
    }
}

#[test]
fn path_traversal_entries_are_skipped() {
    let files = [
        ("../bo.csv", format_lsia(5)),
        ("/cy.csv", format_lsia(5)),
        ("ann.csv", format_lsia(4)),
    ];
    for (name, bytes) in [("a.tar", build_tar(&files)), ("a.zip", build_zip(&files))] {
        let dataset = read_named_file(name, bytes, "").unwrap();
        assert_eq!(summarize_corpus(&dataset.corpus), "ann:4");
        assert_eq!(dataset.diagnostics.get_count(SkipReason::UnsafeEntry), 2);
    }
}

#[test]
fn corrupt_archive_is_rejected() {
    let packed = compress_gzip(&build_tar(&list_corpus_files()));
    assert_refused(
        read_named_file("a.tgz", &packed[..packed.len() - 4], ""),
        "truncated",
    );
    assert_refused(
        read_named_file("a.tar", &build_tar(&list_corpus_files())[..1700], ""),
        "truncated",
    );
    let mut zip = build_zip(&[("ann.csv", format_lsia(40))]);
    assert_refused(
        read_named_file("a.zip", &zip[..200], ""),
        "cannot read it as a zip",
    );
    zip[100] ^= 1;
    assert_refused(read_named_file("a.zip", zip, ""), "checksum is wrong");
    assert_refused(
        read_named_file("a.zip", build_deflated_zip(&format_lsia(40), 50), ""),
        "checksum is wrong",
    );
}

#[test]
fn sizes_over_the_limits_are_refused_before_anything_is_unpacked() {
    let expected_text = "limit of 200 times its size";
    assert_refused(
        read_named_file("a.zip", build_deflated_zip("x", 1 << 30), ""),
        expected_text,
    );
    assert_refused(
        read_named_file(
            "a.tgz",
            compress_gzip(build_tar_header("a.csv", 1 << 30).as_bytes()),
            "",
        ),
        expected_text,
    );

    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(limits::FILE_BYTES + 1).unwrap();
    assert_refused(
        fed_datasets::read_corpus(file.path(), &parse_flags("")),
        "limit of 2 GiB",
    );
}

#[test]
fn zip64_archive_in_lsia_layout_is_read() {
    let (text, mut names) = (format_lsia(3), Vec::new());
    for (corpus, users) in [("KM", 20), ("LSIA", 137)] {
        for (user, n) in (1..=users).flat_map(|user| (1..=17).map(move |n| (user, n))) {
            let forged = (1..=25).map(|kind| format!("BetweenSubject-S{kind}Synthesizer"));
            let kinds = forged.chain(["HUMAN".into()]);
            names.extend(kinds.map(|k| format!("{corpus}/{user}/{corpus}-{user}-{n}-{k}.csv")));
        }
    }
    assert!(names.len() > u16::MAX.into());
    let files: Vec<_> = names.iter().map(|n| (&**n, text.as_bytes())).collect();
    let dataset = read_named_file("DATASET.zip", build_stored_zip(&files), "").unwrap();
    assert_eq!(dataset.corpus.users.len(), 137);
    assert_eq!(dataset.corpus.count_samples(), 137 * 17);
    assert_eq!(
        dataset.diagnostics.get_count(SkipReason::Forgery),
        137 * 17 * 25
    );
    assert_eq!(
        dataset.diagnostics.get_count(SkipReason::OtherCorpus),
        20 * 17 * 26
    );
}
