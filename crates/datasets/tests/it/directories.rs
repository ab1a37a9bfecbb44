//! The user of a file, from its path and its columns.

use fed_datasets::{Error, LoadedDataset, ReadOptions, SkipReason};

use crate::fixtures::*;

/// Reads files of `VK,HT,FT`, each with the given number of keys.
fn read_directory(files: &[(&str, usize)], options: &ReadOptions) -> Result<LoadedDataset, Error> {
    let files: Vec<_> = files
        .iter()
        .map(|&(name, keys)| (name, format_lsia(keys)))
        .collect();
    fed_datasets::read_corpus(create_directory(&files).path(), options)
}

fn summarize_directory(files: &[(&str, usize)], flag_text: &str) -> String {
    summarize_corpus(
        &read_directory(files, &parse_flags(flag_text))
            .unwrap()
            .corpus,
    )
}

const DATASET: [(&str, usize); 7] = [
    ("DATASET/GAY/2/GAY-2-1-HUMAN.csv", 9),
    ("DATASET/LSIA/10/LSIA-10-1-HUMAN.csv", 1900),
    ("DATASET/LSIA/2/LSIA-2-10-HUMAN.csv", 6),
    (
        "DATASET/LSIA/2/LSIA-2-10-BetweenSubject-GaussianSynthesizer.csv",
        7,
    ),
    ("DATASET/LSIA/2/LSIA-2-9-HUMAN.csv", 5),
    ("DATASET/LSIA/2/.DS_Store", 1),
    ("__MACOSX/DATASET/LSIA/2/LSIA-2-9-HUMAN.csv", 1),
];

#[test]
fn lsia_is_the_default_and_samples_are_in_order_of_number() {
    let dataset = read_directory(&DATASET, &parse_flags("")).unwrap();
    assert_eq!(summarize_corpus(&dataset.corpus), "2:5,6 10:1900");
    let summary = "skipped 1 forgery, 1 file of another corpus";
    assert_eq!(dataset.diagnostics.format_summary().unwrap(), summary);
    assert!(dataset.forgeries.is_empty());

    assert_eq!(summarize_directory(&DATASET, "--corpus gay"), "2:9");
    assert_eq!(
        summarize_directory(&DATASET, "--user 10 --sample-keys 900"),
        "10:900,1000"
    );
    assert_refused(
        read_directory(&DATASET, &parse_flags("--corpus KM")),
        "holds GAY, LSIA; choose",
    );
    assert_refused(
        read_directory(&DATASET, &parse_flags("--user 3")),
        "no user named \"3\"",
    );
    let sisters = [("KM/1/1.csv", 3), ("GUN/1/1.csv", 4)];
    assert_refused(read_directory(&sisters, &parse_flags("")), "--corpus NAME");
    assert_eq!(summarize_directory(&sisters, "--corpus KM"), "1:3");
}

#[test]
fn forgeries_are_separated_with_kind_and_user() {
    let options = ReadOptions {
        with_forgeries: true,
        ..ReadOptions::default()
    };
    let dataset = read_directory(&DATASET, &options).unwrap();
    assert_eq!(summarize_corpus(&dataset.corpus), "2:5,6 10:1900");
    let [forgery] = &dataset.forgeries[..] else {
        panic!("{:?}", dataset.forgeries);
    };
    assert_eq!(
        (
            forgery.user_index,
            forgery.source_sample_index,
            forgery.sample.presses.len()
        ),
        (0, Some(1), 7)
    );
    assert_eq!(forgery.kind, "BetweenSubject-GaussianSynthesizer");
}

#[test]
fn users_are_directories_or_else_files() {
    let extracts = [("x/ann/10.csv", 3), ("x/ann/2.csv", 4), ("x/bo/1.csv", 5)];
    assert_eq!(summarize_directory(&extracts, ""), "ann:4,3 bo:5");
    assert_eq!(summarize_directory(&extracts[..2], ""), "ann:4,3");
    assert_eq!(
        summarize_directory(&[("x/ann.csv", 3), ("x/bo.txt", 4)], ""),
        "ann:3 bo:4"
    );
    assert_eq!(
        summarize_directory(&[("a-1/my-set-a-1-2-HUMAN.csv", 3)], ""),
        "a-1:3"
    );
    let buffalo = [
        ("s0/baseline/001000.txt", 3),
        ("s0/rotation/076020.txt", 4),
        ("s1/baseline/001100.txt", 5),
    ];
    assert_eq!(summarize_directory(&buffalo, ""), "001:3,5 076:4");
}

#[test]
fn nested_directories_need_a_level() {
    let files = [
        ("ann/mon/k.csv", 3),
        ("ann/tue/k.csv", 4),
        ("bo/mon/k.csv", 5),
    ];
    assert_refused(read_directory(&files, &parse_flags("")), "--user-level 1");
    assert_eq!(
        summarize_directory(&files, "--user-level 1"),
        "ann:3,4 bo:5"
    );
    assert_eq!(
        summarize_directory(&files, "--user-level 2"),
        "mon:3,5 tue:4"
    );
}

#[test]
fn other_files_are_skipped_with_their_reasons() {
    let files = [
        ("1/1_Desktop_Keyboard.csv", format_press_log(30)),
        ("1/1_HandPhone_Keyboard_(x).csv", format_press_log(7)),
        ("1/1_Mouse_Move.csv", "EID,rX,rY,time\n0,1,2,3\n".into()),
        ("2/2_Desktop_Keyboard.csv", format_press_log(20)),
        ("2/empty.csv", String::new()),
        ("guide.pdf", "%PDF".into()),
    ];
    let directory = create_directory(&files);
    let dataset = fed_datasets::read_corpus(directory.path(), &parse_flags("")).unwrap();
    assert_eq!(summarize_corpus(&dataset.corpus), "1:30 2:20");
    let counts = [
        SkipReason::TouchScreen,
        SkipReason::OtherFile,
        SkipReason::UnusableFile,
    ];
    assert_eq!(
        counts.map(|reason| dataset.diagnostics.get_count(reason)),
        [1, 2, 1]
    );
    let phones =
        fed_datasets::read_corpus(directory.path(), &parse_flags("--files HandPhone")).unwrap();
    assert_eq!(phones.corpus.count_keys(), 7);
    assert_refused(
        fed_datasets::read_corpus(directory.path(), &parse_flags("--files Mouse")),
        "found no keystrokes",
    );
    assert_refused(
        fed_datasets::read_corpus(&directory.path().join("absent"), &parse_flags("")),
        "cannot read",
    );
}

#[test]
fn user_and_session_columns_group_rows_in_order_of_time() {
    let rows = [
        ("bo", "x", 0, 3),
        ("ann", "late", 9, 250),
        ("ann", "early", 0, 5),
    ];
    let text = rows.map(|(user, session, day, keys): (_, _, u64, _)| {
        let start = 1_700_000_000_000 + day * 86_400_000;
        format_table("", generate_strokes(keys), |s| {
            format!(
                "{user},{session},{},{},{}",
                s.code,
                start + s.down,
                start + s.up
            )
        })
    });
    let directory = create_directory(&[(
        "all.csv",
        format!("user,session,vk,down,up\n{}", text.concat()),
    )]);
    let path = directory.path().join("all.csv");
    assert_eq!(
        summarize_corpus(
            &fed_datasets::read_corpus(&path, &parse_flags(""))
                .unwrap()
                .corpus
        ),
        "ann:5,100,150 bo:3"
    );

    assert_refused(
        fed_datasets::read_one_user(&path, &parse_flags("")),
        "2 users; choose one, as in --user",
    );
    let (sample, _) = fed_datasets::read_sample(&path, &parse_flags("--user ann")).unwrap();
    assert_eq!(sample.presses.len(), 255);
}

#[test]
fn read_one_user_ignores_file_names() {
    let directory = create_directory(&[
        ("me/b.csv", format_press_log(9)),
        ("me/a.csv", format_lsia(4)),
    ]);
    let dataset =
        fed_datasets::read_one_user(&directory.path().join("me"), &parse_flags("")).unwrap();
    assert_eq!(summarize_corpus(&dataset.corpus), "me:4,9");
}
