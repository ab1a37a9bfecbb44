//! What each published format declares beyond its columns.

use fed_datasets::{Format, SkipReason};
use fed_keystrokes::KeyBasis;

use crate::fixtures::*;

pub fn write_inputlog(participant: &str, strokes: &[Stroke]) -> String {
    let events = format_table("", strokes, |s| {
        format!(
            "<event type=\"keyboard\"><part type=\"wordlog\"><position>1</position></part>\
             <part type=\"winlog\"><startTime>{}</startTime><endTime>{}</endTime><key>VK_{}</key>\
             <value>&#x8;</value><keyboardstate><key>VK_LSHIFT</key></keyboardstate></part></event>",
            s.down,
            s.up,
            s.dotnet.to_uppercase()
        )
    });
    format!(
        "<?xml version=\"1.0\"?>\n<log><session><entry><key>Participant</key><value>{participant}</value>\
         </entry></session><event type=\"mouse\"><part type=\"winlog\"><startTime>1</startTime></part>\
         </event>{events}</log>"
    )
}

#[test]
fn inputlog_names_its_participant_and_ignores_held_modifiers() {
    let text = write_inputlog("A &amp; B", &generate_strokes(30));
    for text in [text.replace('\n', ""), text.clone()] {
        let directory = create_directory(&[("x/1.idfx", &text), ("y/2.idfx", &text)]);
        let dataset = fed_datasets::read_corpus(directory.path(), &parse_flags("")).unwrap();
        assert_eq!(summarize_corpus(&dataset.corpus), "A & B:30,30");
        assert_eq!(
            collect_presses(&dataset),
            to_presses(&generate_strokes(30)).repeat(2)
        );
        assert_eq!(dataset.diagnostics.get_count(SkipReason::NotAKey), 2);
    }
    assert_refused(
        read_text(text.replace("</key>", "</hunter2>"), ""),
        "the XML is broken at line 2",
    );
}

#[test]
fn evtest_skips_its_preamble_buttons_and_repeats_and_breaks_at_lost_events() {
    let key = |time: f64, code: u16, value: u8| {
        format!("Event: time {time:.6}, type 1 (EV_KEY), code {code} (KEY), value {value}\n")
    };
    let text = [
        "Input driver version is 1.0.1\n".into(),
        "    Event code 1 (KEY_ESC)\n".repeat(200),
        "Event: time 1.000000, type 4 (EV_MSC), code 4 (MSC_SCAN), value 7001e\n".into(),
        key(1.0, 30, 1) + &key(1.5, 30, 2) + &key(1.55, 30, 0) + &key(1.6, 272, 1),
        key(1.7, 48, 1) + &key(1.8, 48, 0),
        "Event: time 1.900000, >>>>>>>>>>>>>> SYN_DROPPED <<<<<<<<<<<<\n".into(),
        key(2.0, 46, 1) + &key(2.09, 46, 0),
    ];
    let dataset = read_text(text.concat(), "").unwrap();
    let rows = fed_datasets::format_lsia_csv(&fed_keystrokes::Sample {
        presses: collect_presses(&dataset),
    });
    assert_eq!(rows, "VK,HT,FT\r\n65,550,-1\r\n66,100,700\r\n67,90,-1\r\n");
    assert_eq!(
        dataset.diagnostics.format_summary().unwrap(),
        "skipped 1 mouse or other event, 1 auto-repeat"
    );
    assert_eq!(dataset.key_basis, Some(KeyBasis::Position));
}

#[test]
fn bb_mas_names_its_user_in_a_flat_directory() {
    let text = format_table(
        "EID,key,direction,time",
        list_events(&generate_strokes(20)),
        |(ms, is_down, s)| {
            format!(
                "0,{},{},2019-04-14 18:09:{:02}.{:03}",
                s.dotnet,
                u8::from(!is_down),
                ms / 1000,
                ms % 1000
            )
        },
    );
    let directory = create_directory(&[
        ("1_Desktop_Keyboard.csv", &text),
        ("12_Desktop_Keyboard.csv", &text),
    ]);
    let dataset = fed_datasets::read_corpus(directory.path(), &parse_flags("")).unwrap();
    assert_eq!(summarize_corpus(&dataset.corpus), "1:20 12:20");
}

#[test]
fn the_format_flag_selects_a_reader_whose_signature_is_incomplete() {
    let text = format_table(
        "",
        list_events(&generate_strokes(20)),
        |(ms, is_down, s)| {
            format!(
                "{} {} {ms}",
                s.dotnet,
                if is_down { "KeyDown" } else { "KeyUp" }
            )
        },
    );
    for (options, format, expected) in [
        ("", Format::EventLog, "001000:20"),
        ("--format buffalo", Format::Buffalo, "001:20"),
    ] {
        let dataset = read_named_file("001000.txt", &text, options).unwrap();
        assert_eq!(Vec::from_iter(dataset.formats), [(format, 1)]);
        assert_eq!(summarize_corpus(&dataset.corpus), expected);
    }
    let as_table = read_text(format_lsia(250), "--format table").unwrap();
    assert_eq!(summarize_corpus(&as_table.corpus), "log:100,150");
}

#[test]
fn a_positional_phrase_may_give_intervals_to_the_next_key_or_absolute_times() {
    for text in [
        "hold_1,dd_1,hold_2,dd_2,hold_3,dd_3\n90,150,80,160,70,\n",
        "press-0,release-0,press-1,release-1,press-2,release-2\n0,90,150,230,310,380\n",
        "H0,H1,H2,UD0,UD1\n90,80,70,60,80\n",
    ] {
        let sample = &read_text(text, "").unwrap().corpus.users[0].samples[0];
        assert_eq!(
            fed_datasets::format_lsia_csv(sample),
            "VK,HT,FT\r\n65,90,-1\r\n66,80,150\r\n67,70,160\r\n"
        );
    }
    let text = "hold_1,dd_1,hold_2,dd_2,hold_3,dd_3\n90,150,80,160,70,170\n";
    assert_refused(read_text(text, ""), "from the previous key or to the next");
}

#[test]
fn dataset_reports_key_basis() {
    let by_character = format_press_log(30).replace("Key", "");
    for (text, expected) in [
        (format_press_log(30), KeyBasis::Position),
        (by_character, KeyBasis::Character),
        (format_lsia(30), KeyBasis::Character),
    ] {
        assert_eq!(read_text(text, "").unwrap().key_basis, Some(expected));
    }
    let mixed = create_directory(&[
        ("ana.csv", format_press_log(30)),
        ("bo.csv", format_lsia(30)),
    ]);
    assert_eq!(
        fed_datasets::read_corpus(mixed.path(), &parse_flags(""))
            .unwrap()
            .key_basis,
        None
    );
}

#[test]
fn neuroqwerty_skips_the_press_that_precedes_the_recording() {
    let to_seconds = |ms: u64| ms as f64 / 1e3;
    let rows = format_table("", generate_strokes(30), |s| {
        let [hold, up, down] = [s.up - s.down, s.up, s.down].map(to_seconds);
        format!("\"{}\",{hold},{up},{down}", s.dotnet)
    });
    let first_row = "\"Return\",1500000000.1,0.1,-1500000000.0\n";
    let dataset = read_text(format!("{first_row}{rows}"), "").unwrap();
    assert_eq!(collect_presses(&dataset), to_presses(&generate_strokes(30)));
    assert_eq!(dataset.diagnostics.get_count(SkipReason::MalformedRow), 1);
}

#[test]
fn evtest_accepts_no_break_spaces() {
    let format_event = |time: f64, value: u8| {
        format!("Event: time {time}, type 1 (EV_KEY), code\u{a0}30 (KEY_A), value {value}\n")
    };
    let dataset = read_text(format_event(1.0, 1) + &format_event(1.09, 0), "").unwrap();
    assert_eq!(collect_presses(&dataset)[0].to_row(), (65, 90, -1));
}
