//! No user is invented, and no two are merged.

use fed_datasets::{Error, SkipReason};

use crate::fixtures::*;

/// A press log whose rows take the `labels` in turn, `run_length` rows each.
fn write_labelled_log(column: &str, labels: &[&str], run_length: usize) -> String {
    let rows = generate_strokes(labels.len() * run_length)
        .into_iter()
        .enumerate();
    format_table(&format!("{column};key;down;up"), rows, |(index, s)| {
        format!(
            "{};{};{};{}",
            labels[index / run_length],
            s.w3c,
            s.down,
            s.up
        )
    })
}

fn list_users(paths: &[&str], options: &str) -> Result<String, Error> {
    let files: Vec<_> = paths
        .iter()
        .map(|path| (path, format_press_log(5)))
        .collect();
    let dataset =
        fed_datasets::read_corpus(create_directory(&files).path(), &parse_flags(options))?;
    Ok(dataset.corpus.list_user_names().join(" "))
}

#[test]
fn spellings_of_one_name_are_one_unbroken_recording() {
    for spellings in [
        ["José", "Jose\u{301}"],
        ["7", "7.0"],
        ["7", "７"],
        ["7", "7,00"],
        ["007", "7"],
        ["Ana B", " ana\u{a0}b"],
    ] {
        let dataset = read_text(write_labelled_log("user", &spellings, 10), "").unwrap();
        assert_eq!(
            summarize_corpus(&dataset.corpus),
            format!("{}:20", spellings[0])
        );
        assert_eq!(collect_presses(&dataset), to_presses(&generate_strokes(20)));
    }
    let distinct = read_text(
        write_labelled_log("user", &["1", "1.000", "1.1", "1.10"], 5),
        "",
    );
    assert_eq!(distinct.unwrap().corpus.users.len(), 4);
    assert_eq!(
        list_users(&["Ana/a.csv", "ana/b.csv", "bo/a.csv"], "--user ANA").unwrap(),
        "Ana"
    );
    assert_refused(
        read_text(write_labelled_log("user", &["1.23457E+11"], 9), ""),
        "rounded the users' IDs",
    );
}

#[test]
fn an_unknown_column_that_may_name_users_needs_a_flag_however_late_it_changes() {
    for column in ["worker", "badge_id", "name"] {
        let text = write_labelled_log(column, &["ana", "bo"], 100);
        assert_refused(read_text(&text, ""), &format!("--column user={column},"));
        assert_eq!(
            read_text(&text, "--column user=none")
                .unwrap()
                .corpus
                .users
                .len(),
            1
        );
        assert!(read_text(write_labelled_log(column, &["ana", "Ana"], 5), "").is_ok());
    }
    assert!(read_text(write_labelled_log("window_id", &["1", "2"], 5), "").is_ok());
}

#[test]
fn sibling_json_arrays_are_not_merged() {
    let rows = r#"[{"key":"a","down":100,"up":190},{"key":"b","down":300,"up":385}]"#;
    let text = format!(r#"{{"data":{{"ana":{rows},"bo":{rows}}}}}"#);
    assert_refused(read_text(&text, ""), "--column user=array_name");
    assert_eq!(
        summarize_corpus(&read_text(&text, "--column user=array_name").unwrap().corpus),
        "ana:2 bo:2"
    );
    let nested = format!(r#"{{"user":{{"id":"cy"}},"log":{{"rows":{rows}}}}}"#);
    assert_eq!(
        summarize_corpus(&read_text(nested, "").unwrap().corpus),
        "cy:2"
    );
}

#[test]
fn a_summary_row_or_a_missing_value_is_no_user() {
    for text in [
        "user,key,hold,dd\nana,a,90,150\nRazem,,90,150\n",
        "user,vk,hold,dd\nana,65,90,150\nGrand Total,65,90,150\n",
        "user,key,hold,dd\nana,a,90,150\n#REF!,b,90,150\n",
        "user,key,hold,dd\nana,a,90,150\nNaN,b,90,150\n",
        "subject,H.a,DD.a.b,H.b\nana,0.1,0.2,0.1\nunit,-,-,-\n",
        "subject,H.a,DD.a.b,H.b\nana,0.1,0.2,0.1\nAverage,0.1,0.2,0.1\n",
    ] {
        let dataset = read_text(text, "").unwrap();
        assert_eq!(dataset.corpus.list_user_names(), ["ana"]);
        assert_eq!(dataset.diagnostics.get_count(SkipReason::MalformedRow), 1);
    }
}

#[test]
fn files_of_one_person_are_not_users() {
    for (paths, pattern, expected) in [
        (
            ["ana_1.csv", "ana_2.csv", "bo_1.csv"],
            r"^([^\W_]+)",
            "ana bo",
        ),
        (
            ["x/u1s1.csv", "x/u1s2.csv", "x/u2s1.csv"],
            r"^x/u(\d+)",
            "1 2",
        ),
        (
            ["ana-mon/k.csv", "ana-tue/k.csv", "bo-mon/k.csv"],
            r"^([^\W_]+)",
            "ana bo",
        ),
    ] {
        assert_refused(
            list_users(&paths, ""),
            &format!("--user-pattern '{pattern}'"),
        );
        assert_eq!(
            list_users(&paths, &format!("--user-pattern {pattern}")).unwrap(),
            expected
        );
    }
    let dates = ["ana/log_2024-03-01.csv", "ana/log_2024-03-02.csv"];
    assert_refused(list_users(&dates, ""), "look like sessions");
    assert_eq!(
        list_users(&dates, "--user-pattern (?<user>[^/]+)/log").unwrap(),
        "ana"
    );
    assert_refused(
        list_users(&dates, "--user-pattern ^nobody"),
        "does not match ana/log_2024-03-01.csv",
    );
}

#[test]
fn task_directories_are_not_users() {
    for tasks in [["task1", "task2"], ["free", "fixed"], ["emails", "essays"]] {
        let paths = tasks.map(|task| [1, 2].map(|user| format!("{task}/user{user}.csv")));
        let paths: Vec<_> = paths.iter().flatten().map(String::as_str).collect();
        assert_refused(list_users(&paths, ""), "--user-level 2");
        assert_eq!(list_users(&paths, "--user-level 2").unwrap(), "user1 user2");
    }
}

#[test]
fn ordinary_names_need_no_flag() {
    for paths in [
        ["user_1.csv", "user_2.csv", "user_3.csv"],
        ["ana_diaz.csv", "ana_lopez.csv", "bo_li.csv"],
        [
            "p1_2024-03-01.csv",
            "p2_2024-03-01.csv",
            "p3_2024-03-02.csv",
        ],
        ["ana/session1.csv", "bo/session1.csv", "cy/session2.csv"],
    ] {
        assert_eq!(list_users(&paths, "").unwrap().split(' ').count(), 3);
    }
}

#[test]
fn file_names_that_recur_as_user_names_need_a_flag() {
    let list_paths = |directories: &[&str], stems: &[&str]| -> Vec<String> {
        let join = |directory| {
            stems
                .iter()
                .map(move |stem| format!("{directory}/{stem}.csv"))
        };
        directories.iter().flat_map(join).collect()
    };
    let read_users = |paths: &[String], options| {
        list_users(&Vec::from_iter(paths.iter().map(String::as_str)), options)
    };
    for (directories, users) in [
        (["taskA", "taskB"], &["ana", "bo"][..]),
        (["poem", "letter"], &["ana", "bo", "cy"]),
        (["poem", "letter"], &["p01", "p02"]),
    ] {
        let paths = list_paths(&directories, users);
        assert_refused(read_users(&paths, ""), "--user-level 2");
        assert_eq!(
            read_users(&paths, "--user-level 2").unwrap(),
            users.join(" ")
        );
    }
    for stems in [
        ["1", "2", "3"],
        ["log1", "log2", "log3"],
        ["free", "fixed", "poem"],
    ] {
        let paths = list_paths(&["ana", "bo"], &stems);
        assert_eq!(read_users(&paths, "").unwrap(), "ana bo");
    }
}
