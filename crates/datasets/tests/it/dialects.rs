//! Files as people save them give the same presses as clean ones.

use fed_datasets::SkipReason;

use crate::fixtures::*;

const COUNT: usize = 120;

fn map_lines(text: &str, change: impl Fn(&str) -> String) -> String {
    format_table("", text.lines(), change)
}

#[track_caller]
fn assert_same_presses(description: &str, text: impl AsRef<[u8]>) {
    let dataset = read_text(text, "").unwrap_or_else(|error| panic!("{description}: {error}"));
    assert_eq!(
        collect_presses(&dataset),
        to_presses(&generate_strokes(COUNT)),
        "{description}"
    );
    assert!(
        dataset.diagnostics.by_reason.is_empty(),
        "{description}: {:?}",
        dataset.diagnostics
    );
}

#[test]
fn separators_case_marks_titles_and_extra_columns() {
    for clean in [
        format_lsia(COUNT).replace('\r', ""),
        format_press_log(COUNT),
    ] {
        for separator in [";", "\t", "|", ", ", " "] {
            assert_same_presses(separator, clean.replace(',', separator));
        }
        for ending in ["\r\n", "\r", "\r\r\n", "\n\n", "\n,,\n", ",\n"] {
            assert_same_presses(ending, clean.replace('\n', ending));
        }
        for title in [
            "\u{feff}",
            "Key press log, 5 May 2024\n\n",
            "Key press log\n",
            "sep=,\n",
            "# by hand\nUser,7,\n",
        ] {
            assert_same_presses(title, format!("{title}{clean}"));
        }
        assert_same_presses("lower case", clean.to_lowercase());
        assert_same_presses("upper case", clean.to_uppercase());
        assert_same_presses("no last line end", clean.trim_end());
        let quoted = map_lines(&clean, |line| format!("\"{}\"", line.replace(',', "\",\"")));
        assert_same_presses("quoted", quoted.trim_end());
        assert_same_presses("quoted, CRLF", quoted.replace('\n', "\r\n"));
        assert_same_presses(
            "extra",
            map_lines(&clean, |line| format!("x,{line},\"y,z\"")),
        );
        let reversed = |line: &str| line.rsplit(',').collect::<Vec<_>>().join(",");
        assert_same_presses("reordered", map_lines(&clean, reversed));
        let units = "\u{feff}".encode_utf16().chain(clean.encode_utf16());
        assert_same_presses(
            "UTF-16",
            units.flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
        );
    }
}

#[test]
fn decimal_commas_and_thousands() {
    let written = |separator: char, time: &dyn Fn(u64) -> String| {
        let text = format_table("key;down;up", generate_strokes(COUNT), |s| {
            format!("{};{};{}", s.w3c, time(s.down), time(s.up))
        });
        text.replace(';', &separator.to_string())
    };
    assert_same_presses(
        "comma",
        written(';', &|ms| format!("{},{:03}", ms / 1000, ms % 1000)),
    );
    assert_same_presses("quoted comma", written(',', &|ms| format!("\"{ms},0\"")));
    for mark in [",", ".", " "] {
        let grouped = |ms: u64| match ms {
            0..1000 => ms.to_string(),
            _ => format!("{}{mark}{:03}", ms / 1000, ms % 1000),
        };
        assert_same_presses(mark, written(';', &grouped));
    }
}

#[test]
fn numbers_with_exponents() {
    let text = format_table(
        "code,state,time",
        list_events(&generate_strokes(COUNT)),
        |(ms, down, s)| {
            format!("{:E},{:.1E},{ms:E}", s.code, f64::from(u8::from(down))).replace('E', "E+0")
        },
    );
    assert_same_presses("exponents", text);
}

#[test]
fn full_width_characters_and_accounting_negatives() {
    let widen = |c: char| match c.is_ascii_alphanumeric() {
        true => char::from_u32(c as u32 + 0xfee0).unwrap(),
        false => c,
    };
    let log = format_press_log(COUNT);
    let (header, rows) = log.split_once('\n').unwrap();
    assert_same_presses(
        "full width",
        format!("{header}\n{}", rows.chars().map(widen).collect::<String>()),
    );
    for negative in ["(1)", "1-", "\u{2212}1"] {
        assert_same_presses(negative, format_lsia(COUNT).replace("-1", negative));
    }
}

#[test]
fn a_table_without_a_header_may_end_its_rows_in_a_separator() {
    assert_same_presses(
        "trailing",
        format_press_log(COUNT)
            .replace("key,down,up\n", "")
            .replace('\n', ",\n"),
    );
}

#[test]
fn a_row_of_units_is_no_press() {
    let dataset = read_text(format_lsia(COUNT).replacen('\n', "\n-,-,-\n", 1), "").unwrap();
    assert_eq!(
        collect_presses(&dataset),
        to_presses(&generate_strokes(COUNT))
    );
    assert_eq!(dataset.diagnostics.get_count(SkipReason::MalformedRow), 1);
}

#[test]
fn timestamps_in_several_spellings() {
    for pattern in [
        "2024-02-29T10:00:S.MZ",
        "2024/02/29 10:00:S,M+02:00",
        "29.02.2024 10:00:S.M",
        "10:00:S.M000",
        "29 Feb 2024 10:00:S.M",
        "2/29/2024 10:00:S.M PM",
        "2024-02-29 10:00:S:M",
        "2024-02-29T10:00:S.M-0500",
    ] {
        let time = |ms: u64| {
            let text = pattern.replace('S', &format!("{:02}", ms / 1000));
            text.replacen('M', &format!("{:03}", ms % 1000), 1)
        };
        let text = format_table("key;down;up", generate_strokes(COUNT), |s| {
            format!("{};{};{}", s.w3c, time(s.down), time(s.up))
        });
        assert_same_presses(pattern, text);
    }
}

#[test]
fn row_order_is_irrelevant() {
    let log = |mut rows: Vec<_>, order: fn(&(u64, bool, Stroke)) -> i64| {
        rows.sort_by_key(order);
        format_table("key,type,t", rows, |(t, down, s)| {
            format!("{},{},{t}", s.w3c, if down { "down" } else { "up" })
        })
    };
    let events = list_events(&generate_strokes(COUNT));
    assert_same_presses("reversed", log(events.clone(), |e| -(e.0 as i64)));
    assert_same_presses("by key", log(events.clone(), |e| e.2.code.into()));
    assert_same_presses("by direction", log(events.clone(), |e| e.1.into()));
    assert_same_presses(
        "shuffled",
        log(events.clone(), |e| (e.0 * 7919 % 101) as i64),
    );
    assert_same_presses("halves swapped", log(events, |e| (e.0 < 12_000).into()));
}

#[test]
fn concatenated_recordings_are_not_interleaved() {
    let twice = format_press_log(COUNT) + format_press_log(COUNT).split_once('\n').unwrap().1;
    let dataset = read_text(twice, "").unwrap();
    assert_eq!(
        collect_presses(&dataset),
        to_presses(&generate_strokes(COUNT)).repeat(2)
    );
}

#[test]
fn a_malformed_row_is_reported_by_line_without_its_text() {
    let mut lines: Vec<_> = format_press_log(COUNT).lines().map(str::to_owned).collect();
    lines.insert(4, "hunter2,hunter2,hunter2".into());
    lines.insert(9, "hunter2".into());
    let dataset = read_text(lines.join("\n"), "").unwrap();
    assert_eq!(
        collect_presses(&dataset),
        to_presses(&generate_strokes(COUNT))
    );
    let examples = &dataset.diagnostics.by_reason[&SkipReason::MalformedRow].examples;
    assert!(examples[0].contains("log.txt:5: a time is"), "{examples:?}");
    assert!(
        examples[1].contains("log.txt:10: a cell is missing"),
        "{examples:?}"
    );
    assert!(!format!("{:?}", dataset.diagnostics).contains("hunter2"));

    for text in [
        "key,down,up\na,hunter2,1\n",
        "hunter2,hunter2,hunter2\n",
        "{\"hunter2\": 1}",
    ] {
        assert!(
            !read_text(text, "")
                .unwrap_err()
                .to_string()
                .contains("hunter2")
        );
    }
}

#[test]
fn files_without_keystrokes_report_the_cause() {
    assert_refused(read_text("", ""), "it is empty");
    assert_refused(read_text("VK,HT,FT\r\n", ""), "a header, but no keys");
    assert_refused(
        read_text("name,age,town\nann,3,x\n", ""),
        "no columns of keystrokes",
    );
    assert_refused(
        read_text("key,time,x\na,100,1\n", ""),
        "key, time are not enough",
    );
    assert_refused(
        read_text("VK,HT,FT\n300,1,1\n", ""),
        "on line 2, the key is not a code",
    );
    assert_refused(read_text("[{\"key\": 1},", ""), "JSON is broken at line 1");
    assert_refused(
        read_text(
            format!("{}{}", format_press_log(9), "x".repeat(2 << 20)),
            "",
        ),
        "line 11 is over the limit",
    );
}

#[test]
fn short_entries_on_restarting_clocks_are_separate_samples() {
    let strokes = generate_strokes(6);
    let expected = to_presses(&strokes).repeat(20);
    let event_rows = format_table("", list_events(&strokes), |(ms, is_down, s)| {
        format!("1,{},{},{ms}", s.w3c, if is_down { "down" } else { "up" })
    });
    let to_object = |s: &Stroke| serde_json::json!({"key": s.w3c, "down": s.down, "up": s.up});
    let entry = serde_json::Value::from_iter(strokes.iter().map(to_object));
    for text in [
        format!("session,key,event,time\n{}", event_rows.repeat(20)),
        serde_json::Value::from(vec![entry; 20]).to_string(),
    ] {
        let dataset = read_text(text, "").unwrap();
        assert_eq!(collect_presses(&dataset), expected);
        assert_eq!(dataset.corpus.count_samples(), 20);
    }
}

#[test]
fn long_hold_listed_at_its_release_is_no_clock_restart() {
    let mut strokes = generate_strokes(COUNT);
    for index in [7, 31, 67] {
        strokes[index].up = strokes[index + 6].up + 5;
    }
    let expected = to_presses(&strokes);
    strokes.sort_by_key(|s| s.up);
    let text = format_table("key,down,up", strokes, |s| {
        format!("{},{},{}", s.w3c, s.down, s.up)
    });
    assert_eq!(collect_presses(&read_text(text, "").unwrap()), expected);
}
