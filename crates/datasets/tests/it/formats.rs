//! One recording gives the same presses in every format.

use fed_datasets::{Format, SkipReason};
use fed_keystrokes::Key;

use crate::fixtures::*;

const COUNT: usize = 260;
const EPOCH_MS: u64 = 1_700_000_000_000;

#[track_caller]
fn assert_reads(text: impl AsRef<[u8]>, format: Format, inferred: &[&str]) {
    let dataset = read_text(text, "").unwrap();
    assert_eq!(
        collect_presses(&dataset),
        to_presses(&generate_strokes(COUNT))
    );
    assert_eq!(Vec::from_iter(dataset.formats), [(format, 1)]);
    assert_eq!(Vec::from_iter(dataset.diagnostics.inferred), inferred);
    assert_eq!(
        dataset.diagnostics.by_reason.get(&SkipReason::MalformedRow),
        None
    );
}

fn format_event_table(header: &str, row: impl Fn(u64, bool, Stroke) -> String) -> String {
    format_table(
        header,
        list_events(&generate_strokes(COUNT)),
        |(time, down, s)| row(time, down, s),
    )
}

fn select_by_direction<T>(down: bool, words: [T; 2]) -> T {
    words.into_iter().nth(usize::from(!down)).unwrap()
}

/// Each stroke with the time since the previous press, or 0.
fn list_strokes_with_flights() -> impl Iterator<Item = (Stroke, u64)> {
    let strokes = generate_strokes(COUNT);
    (0..COUNT).map(move |n| {
        (
            strokes[n],
            strokes[n].down - strokes[n.saturating_sub(1)].down,
        )
    })
}

#[test]
fn lsia_and_its_extracts() {
    assert_reads(format_lsia(COUNT), Format::Lsia, &[]);
    let extract = format_table("VK,HT,FT", list_strokes_with_flights(), |(s, flight)| {
        format!("{},{},{flight}", s.code, s.up - s.down)
    });
    assert_reads(extract, Format::Lsia, &[]);

    let sided = read_text("VK,HT,FT\n160,0,0\n161,90,80\n0,70,9000\n97,80,100\n", "").unwrap();
    let expected = "VK,HT,FT\r\n16,0,-1\r\n16,90,80\r\n0,70,-1\r\n97,80,100\r\n";
    assert_eq!(
        fed_datasets::format_lsia_csv(&sided.corpus.users[0].samples[0]),
        expected
    );
}

#[test]
fn aalto_with_bare_quotes_line_breaks_other_encodings_and_rows_out_of_order() {
    let header = "PARTICIPANT_ID\tTEST_SECTION_ID\tSENTENCE\tUSER_INPUT\tKEYSTROKE_ID\t\
                  PRESS_TIME\tRELEASE_TIME\tLETTER\tKEYCODE";
    let mut rows = generate_strokes(COUNT);
    rows.swap(3, 90);
    let text = format_table(header, rows, |s| {
        let (down, up) = (EPOCH_MS + s.down, EPOCH_MS + s.up);
        format!(
            "7\t55\t\"Hi, @\t\"Hi\t1\t{down}\t{up}\t{}\t{}",
            s.character, s.code
        )
    });
    let latin: Vec<u8> = text
        .bytes()
        .map(|b| if b == b'@' { 0xf6 } else { b })
        .collect();
    assert_reads(&latin, Format::Aalto, &[]);
    assert_eq!(
        summarize_corpus(&read_text(latin, "").unwrap().corpus),
        "7:260"
    );
}

#[test]
fn klicke_with_clicks_and_auto_repeat() {
    let header = r#""","DownTime","UpTime","DownEvent","UpEvent","TextChange","Activity""#;
    let row = |down: u64, up: u64, key: &str| {
        format!("\"1\",{down},{up},\"{key}\",\"{key}\",\"a, \"\"b\"\"\nc\",\"Input\"\r")
    };
    let typed = format_table(header, generate_strokes(COUNT), |s| {
        row(s.down, s.up, s.dotnet)
    });
    assert_reads(&typed, Format::Klicke, &[]);

    let rows = [
        (10, 70, "Leftclick"),
        (100, 100, "Shift"),
        (600, 600, "Shift"),
        (630, 630, "Shift"),
        (650, 740, "C"),
    ];
    let dataset = read_text(
        format_table(header, rows, |(down, up, key)| row(down, up, key)),
        "",
    )
    .unwrap();
    let expected = "VK,HT,FT\r\n16,530,-1\r\n67,90,550\r\n";
    assert_eq!(
        fed_datasets::format_lsia_csv(&dataset.corpus.users[0].samples[0]),
        expected
    );
    let summary = "skipped 1 mouse or other event, 2 auto-repeats";
    assert_eq!(dataset.diagnostics.format_summary().unwrap(), summary);
}

#[test]
fn a_fixed_phrase_has_a_sample_per_entry() {
    let text = "subject,sessionIndex,rep,H.period,DD.period.five,UD.period.five,H.five,\
                DD.five.Shift.r,UD.five.Shift.r,H.Shift.r\n\
                s2,1,10,0.1,0.3,0.2,0.08,1.6,1.52,0.07\n\
                s2,1,2,0.1491,0.3979,0.2488,0.1069,0.1674,0.0605,0.1169\n\
                s3,1,1,0.1,0.3,0.2,0.08,0.2,0.12,0.07\n";
    let dataset = read_text(text, "").unwrap();
    assert_eq!(summarize_corpus(&dataset.corpus), "s2:3,3 s3:3");
    let expected = "VK,HT,FT\r\n190,149,-1\r\n53,107,398\r\n82,117,167\r\n";
    assert_eq!(
        fed_datasets::format_lsia_csv(&dataset.corpus.users[0].samples[0]),
        expected
    );
    assert_eq!(dataset.corpus.users[0].samples[1].presses[2].flight, None);
}

#[test]
fn a_row_per_press_in_each_unit() {
    type Written = fn(u64) -> String;
    let units: [(&str, Written); 5] = [
        ("seconds", |ms| format!("{}.{:03}", ms / 1000, ms % 1000)),
        ("milliseconds", |ms| ms.to_string()),
        ("microseconds", |ms| format!("{ms}000")),
        ("ticks of 100 ns", |ms| format!("{ms}0000")),
        ("nanoseconds", |ms| format!("{ms}000000")),
    ];
    for (unit, written) in units {
        for origin in [0, EPOCH_MS] {
            let text = format_table(
                "Release Time\tkeyCode\tPress Time",
                generate_strokes(COUNT),
                |s| {
                    format!(
                        "{}\t{}\t{}",
                        written(origin + s.up),
                        s.code,
                        written(origin + s.down)
                    )
                },
            );
            assert_reads(text, Format::PressLog, &[&format!("times in {unit}")]);
        }
    }
}

#[test]
fn a_clock_in_seconds_beside_holds_in_milliseconds() {
    let text = format_table("key,pressed_at,duration_ms", generate_strokes(COUNT), |s| {
        format!("{},{},{}", s.w3c, s.down as f64 / 1000.0, s.up - s.down)
    });
    assert_reads(text, Format::PressLog, &["the clock in seconds"]);
}

#[test]
fn events_with_timestamps_and_either_number_as_down() {
    for flags in [[0, 1], [1, 0]] {
        let text = format_event_table("EID,key,direction,time", |ms, down, s| {
            // Midnight passes.
            let ms = ms + 86_390_000;
            let (day, hour, minute) = (14 + ms / 86_400_000, ms / 3_600_000 % 24, ms / 60_000 % 60);
            let time = format!(
                "2019-04-{day} {hour:02}:{minute:02}:{:02}.{:03}",
                ms / 1000 % 60,
                ms % 1000
            );
            let key = match s.character {
                '\u{8}' | '\n' | ' ' => s.w3c.to_uppercase(),
                other => format!("\"{}\"", other.to_string().replace('"', "\"\"")),
            };
            format!("0,{key},{},{time}", select_by_direction(down, flags))
        });
        let inferred = format!("{} as down", flags[0]);
        assert_reads(text.replace("EID", "n"), Format::EventLog, &[&inferred]);
        // BB-MAS declares 0 as down.
        assert_reads(text, Format::BbMas, &[inferred.as_str()][..flags[0]]);
    }
}

#[test]
fn events_as_a_python_script_prints_them() {
    let text = format_event_table("timestamp,key,event", |ms, down, s| {
        let key = match s.character {
            '\u{8}' | '\n' | ' ' => format!("Key.{}", s.w3c.to_lowercase()),
            // Neither the comma nor the quote is quoted.
            other => other.to_string(),
        };
        let seconds = (EPOCH_MS + ms) as f64 / 1000.0;
        format!(
            "{seconds},{key},{}",
            select_by_direction(down, ["press", "release"])
        )
    });
    assert_reads(text, Format::EventLog, &["times in seconds"]);
}

#[test]
fn events_without_a_header() {
    let buffalo = format_event_table("", |ms, down, s| {
        format!(
            "{} {} {}",
            s.dotnet,
            select_by_direction(down, ["KeyDown", "KeyUp"]),
            63_578_429_792_961 + ms
        )
    });
    assert_reads(buffalo, Format::Buffalo, &[]);
    let clarkson = format_event_table("", |ms, down, s| {
        format!(
            "{}\t{}\t{}",
            636_172_286_538_589_004 + ms * 10_000,
            u8::from(!down),
            s.dotnet
        )
    });
    assert_reads(clarkson, Format::Clarkson, &["0 as down"]);
    let strokes = format_press_log(COUNT).replace("key,down,up\n", "");
    assert_reads(strokes, Format::PressLog, &["times in milliseconds"]);
}

#[test]
fn json_lines_and_documents() {
    let object = |ms, down, s: Stroke| {
        let (kind, key) = (
            select_by_direction(down, ["keydown", "keyup"]),
            s.character.to_string(),
        );
        serde_json::json!({"type": kind, "key": key, "code": s.w3c, "time": ms, "at": [1, 2]})
    };
    let lines = format_event_table("", |ms, down, s| {
        let line = object(ms, down, s).to_string();
        // A browser also sends `keypress`.
        match down {
            true => format!("{line}\n{}", line.replace("keydown", "keypress")),
            false => line,
        }
    });
    assert_reads(lines, Format::EventLog, &[]);

    let objects = list_events(&generate_strokes(COUNT))
        .into_iter()
        .map(|(ms, down, s)| object(ms, down, s));
    let array = serde_json::Value::from_iter(objects);
    assert_reads(format!("{array:#}"), Format::EventLog, &[]);
    let nested = serde_json::json!({"user": "ann", "sessions": [{"session": 1, "events": array}]});
    let dataset = read_text(nested.to_string(), "").unwrap();
    assert_eq!(summarize_corpus(&dataset.corpus), "ann:100,160");
}

#[test]
fn digraphs_and_gaps() {
    let all = generate_strokes(COUNT);
    let digraphs = format_table(
        "participant,key1,key2,DU.key1.key1,DD.key1.key2",
        0..COUNT,
        |n| {
            let seconds = |ms: u64| (ms as f64 / 1000.0).to_string();
            let next = all.get(n + 1);
            let flight = next.map_or(String::new(), |next| seconds(next.down - all[n].down));
            let (key, hold) = (all[n].w3c, seconds(all[n].up - all[n].down));
            format!(
                "p1,{key},{},{hold},{flight}",
                next.map_or("", |next| next.w3c)
            )
        },
    );
    assert_reads(digraphs, Format::KeyRecs, &[]);
    let gaps = format_table("key,hold_ms,ud_ms", 0..COUNT, |n| {
        let gap = n
            .checked_sub(1)
            .map_or(0, |p| all[n].down as i64 - all[p].up as i64);
        format!("{},{},{gap}", all[n].w3c, all[n].up - all[n].down)
    });
    assert_reads(gaps, Format::Intervals, &[]);
}

#[test]
fn digits_and_numbers_are_read_by_the_rest_of_their_column() {
    let keys = |header: &str, cells: &[&str]| {
        let text = format_table(header, cells.iter().enumerate(), |(n, cell)| {
            format!("{cell},{},{}", n * 200, n * 200 + 90)
        });
        let presses = collect_presses(&read_text(text, "").unwrap());
        presses.iter().map(|press| press.key).collect::<Vec<_>>()
    };
    assert_eq!(keys("key,down,up", &["8", "65"]), [Key::BACKSPACE, Key(65)]);
    assert_eq!(keys("key,down,up", &["8", "a"]), [Key(56), Key(65)]);
    assert_eq!(keys("key,down,up", &["8", "1"]), [Key(56), Key(49)]);
    assert_eq!(
        keys("code,down,up", &["8", "KeyA"]),
        [Key::BACKSPACE, Key(65)]
    );
    assert_eq!(
        keys("key,down,up", &["110", "111"].repeat(20))[..2],
        [Key(78), Key(79)]
    );
}

#[test]
fn a_log_of_several_megabytes_reads_like_a_small_one() {
    let strokes = generate_strokes(40_000);
    // Cells that span lines must survive being split among threads.
    let note = format!("\"{}\"", "a line\n".repeat(8));
    let text = format_table("key,note,down,up", &strokes, |s| {
        format!("{},{note},{},{}", s.w3c, s.down, s.up)
    });
    let dataset = read_text(text, "").unwrap();
    assert!(collect_presses(&dataset) == to_presses(&strokes));
    assert!(dataset.diagnostics.by_reason.is_empty());
    assert_eq!(dataset.corpus.count_samples(), 400);
}

#[test]
fn digraphs_in_order_of_release_with_bare_quotes_and_a_trailing_separator() {
    let mut all = generate_strokes(COUNT);
    // Held until after the next key has come up, as Shift is.
    all[26].up = all[27].up + 5;
    let expected = to_presses(&all);
    all.sort_by_key(|s| s.up);
    let name = |s: &Stroke| match s.character {
        '"' => "\"".to_owned(),
        ',' => "\",\"".to_owned(),
        _ => s.w3c.to_owned(),
    };
    for (header_end, row_end) in [(",", ","), (",", ""), ("", ",")] {
        let header = format!("participant,key1,key2,DU.key1.key1,DD.key1.key2{header_end}");
        let text = format_table(&header, 0..COUNT, |n| {
            let seconds = |from: u64, to: u64| ((to as f64 - from as f64) / 1000.0).to_string();
            let (this, next) = (&all[n], all.get(n + 1));
            let flight = next.map_or(String::new(), |next| seconds(this.down, next.down));
            let (next, hold) = (next.map(name), seconds(this.down, this.up));
            format!(
                "p1,{},{},{hold},{flight}{row_end}",
                name(this),
                next.unwrap_or_default()
            )
        });
        assert_eq!(collect_presses(&read_text(text, "").unwrap()), expected);
    }
}

#[test]
fn rounded_timestamps_fall_back_to_intervals() {
    let all = generate_strokes(COUNT);
    let text = format_table("userId;keyCode;keyDown;keyUp;D1U1;D1D2", 0..COUNT, |n| {
        let (this, next) = (all[n], all.get(n + 1));
        let key = serde_json::to_string(&this.character).unwrap();
        let flight = next.map_or(String::new(), |next| (next.down - this.down).to_string());
        let (key, hold) = (&key[1..key.len() - 1], this.up - this.down);
        format!("7;{key};1,58E+12;1,58E+12;{hold};{flight}")
    });
    assert_reads(text, Format::Intervals, &["times in milliseconds"]);
}

#[test]
fn rows_that_are_quoted_whole() {
    let plain = format_event_table("EID,key,direction,time", |ms, down, s| {
        let key = match s.character {
            '\u{8}' | '\n' | ' ' => format!("Key.{}", s.w3c.to_lowercase()),
            other => format!("'{other}'"),
        };
        format!("0,{key},{},{}000000", u8::from(!down), EPOCH_MS + ms)
    });
    let inferred = ["0 as down", "times in nanoseconds"];
    assert_reads(&plain, Format::EventLog, &inferred);
    let doubled = plain.replace('"', "\"\"");
    let by_row = format_table("", doubled.lines(), |row| format!("\"{row}\""));
    assert_reads(by_row, Format::EventLog, &inferred);
    let (header, rows) = doubled.split_once('\n').unwrap();
    let with_breaks = format!("\"{header}\"\n\"{}\"\n", rows.replace('\n', "\n\",\""));
    assert_reads(with_breaks, Format::EventLog, &inferred);
}
