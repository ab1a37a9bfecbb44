//! The reader refuses a result that is not human typing, except in a sample for `verify`.

use fed_datasets::Format;

use crate::fixtures::*;

fn write_rows(header: &str, format_row: impl FnMut(usize) -> String) -> String {
    format_table(header, 0..40, format_row)
}

#[test]
fn implausible_data_is_refused_as_a_corpus_and_read_as_a_sample() {
    let cases = [
        (
            "median hold is 2 ms",
            write_rows("VK,HT,FT", |_| "65,2,150".into()),
        ),
        (
            "median flight is 1 ms",
            write_rows("VK,HT,FT", |_| "65,90,1".into()),
        ),
        (
            "100% of its flights",
            write_rows("VK,HT,FT", |_| "65,90,9000".into()),
        ),
        (
            "100% of its holds",
            write_rows("VK,HT,FT", |_| "65,-1,150".into()),
        ),
        (
            "100% of its keys",
            write_rows("VK,HT,FT", |_| "229,90,150".into()),
        ),
        (
            "two units",
            write_rows("key,hold,dd", |row| {
                if row < 25 { "a,90,150" } else { "a,0.09,0.15" }.into()
            }),
        ),
    ];
    for (expected, text) in cases {
        assert_refused(read_text(&text, ""), expected);
        assert_eq!(
            read_text(&text, "--skip-checks")
                .unwrap()
                .corpus
                .count_keys(),
            40
        );
        let directory = create_directory(&[("sample.csv", text)]);
        let (sample, _) =
            fed_datasets::read_sample(&directory.path().join("sample.csv"), &parse_flags(""))
                .unwrap();
        assert_eq!(sample.presses.len(), 40);
    }
}

#[test]
fn a_row_counter_is_not_a_user() {
    let text = write_rows("uid,key,hold,dd", |row| format!("{row},a,90,150"));
    assert_refused(read_text(text, ""), "40 of its 40 users");
}

#[test]
fn flights_can_have_a_unit_of_their_own_that_no_header_states() {
    let dataset = read_text("key,hold,dd\na,90,0.15\nb,85,0.21\n", "").unwrap();
    assert_eq!(collect_presses(&dataset)[1].flight.unwrap().get(), 210);
    assert!(dataset.diagnostics.inferred.contains("flights in seconds"));
}

#[test]
fn a_log_without_releases_keeps_doubled_letters_and_folds_auto_repeat() {
    let times = [
        ("h", 0),
        ("l", 150),
        ("l", 300),
        ("o", 450),
        ("o", 950),
        ("o", 980),
        ("o", 1010),
        ("k", 1200),
    ];
    for (header, direction) in [("key,time", ""), ("key,time,event", ",keydown")] {
        let text = format_table(header, times, |(key, ms)| format!("{key},{ms}{direction}"));
        let dataset = read_text(text, "").unwrap();
        let expected =
            "VK,HT,FT\r\n72,-1,-1\r\n76,-1,150\r\n76,-1,150\r\n79,-1,150\r\n75,-1,750\r\n";
        assert_eq!(
            fed_datasets::format_lsia_csv(&dataset.corpus.users[0].samples[0]),
            expected
        );
        assert_eq!(Vec::from_iter(dataset.formats), [(Format::PressOnlyLog, 1)]);
    }
}

#[test]
fn releases_under_an_unknown_name_are_not_taken_for_presses() {
    let with_direction = format_table(
        "key,time,tipo",
        list_events(&generate_strokes(30)),
        |(ms, is_down, s)| {
            format!(
                "{},{ms},{}",
                s.w3c,
                if is_down { "abajo" } else { "arriba" }
            )
        },
    );
    let without_direction = format_table(
        "key,time",
        list_events(&generate_strokes(30)),
        |(ms, _, s)| format!("{},{ms}", s.w3c),
    );
    for text in [with_direction, without_direction] {
        assert_refused(read_text(text, ""), "are not enough");
    }
    let with_release = format_press_log(30).replace("down,up", "time,soltar");
    let dataset = read_text(&with_release, "--column up=3").unwrap();
    assert_eq!(collect_presses(&dataset), to_presses(&generate_strokes(30)));
    let presses_only = read_text(with_release, "--column up=none").unwrap();
    assert!(
        collect_presses(&presses_only)
            .iter()
            .all(|press| press.hold.is_none())
    );
    let dataset = read_text(format_press_log(30).replace("up\n", "soltar\n"), "").unwrap();
    assert_eq!(collect_presses(&dataset), to_presses(&generate_strokes(30)));
}
