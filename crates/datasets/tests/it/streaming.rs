//! A file that is too large for one buffer reads like a small one.

use fed_datasets::SkipReason;

use crate::fixtures::*;

/// Enough for three windows of text and two flushes of the recorder.
const KEY_COUNT: usize = 300_000;

fn write_log<'a>(strokes: impl IntoIterator<Item = &'a Stroke>) -> String {
    format_table("key,down,up,note", strokes, |s| {
        format!("{},{},{},ñandú", s.w3c, s.down, s.up)
    })
}

#[test]
fn rows_in_any_order_give_the_same_presses() {
    let mut rows = generate_strokes(KEY_COUNT);
    let expected = to_presses(&rows);
    rows.chunks_mut(7).for_each(<[_]>::reverse);
    assert!(
        collect_presses(&read_text(write_log(&rows), "").unwrap()) == expected,
        "locally reversed"
    );
    rows.rotate_left(7);
    assert!(
        collect_presses(&read_text(write_log(&rows), "").unwrap()) == expected,
        "first rows last"
    );
}

#[test]
fn a_late_row_is_reported_by_its_line() {
    let dataset = read_text(write_log(&generate_strokes(KEY_COUNT)) + "a,b,c,d\n", "").unwrap();
    let example = &dataset.diagnostics.by_reason[&SkipReason::MalformedRow].examples[0];
    assert!(
        example.contains(&format!("log.txt:{}: ", KEY_COUNT + 2)),
        "{example}"
    );
}

#[test]
fn last_row_can_determine_locale_and_flight_direction() {
    let rows = "a,90,150,a note that pads the row\nb,80,250,\n".repeat(KEY_COUNT / 2);
    let dataset = read_text(format!("key,hold,dd,note\n{rows}c,\"1,200\",,\n"), "").unwrap();
    let presses = collect_presses(&dataset);
    assert_eq!(presses.len(), KEY_COUNT + 1);
    assert_eq!(presses[1].flight.unwrap().get(), 150);
    assert_eq!(presses[KEY_COUNT].hold.unwrap().get(), 1200);
}

#[test]
fn large_zip_entry_is_streamed_and_verified() {
    let strokes = generate_strokes(2 * KEY_COUNT);
    let text = write_log(&strokes);
    assert!(text.len() > 16 << 20);
    let mut zip = crate::archives::build_deflated_zip(&text, text.len() as u32);
    assert!(collect_presses(&read_named_file("a.zip", &zip, "").unwrap()) == to_presses(&strokes));
    zip = crate::archives::build_deflated_zip(&text, text.len() as u32 - 1);
    assert_refused(read_named_file("a.zip", zip, ""), "checksum is wrong");
}

#[cfg(unix)]
#[test]
fn pipe_of_nul_bytes_is_refused_after_its_prefix() {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    let (reader, mut writer) = std::io::pipe().unwrap();
    let writing = std::thread::spawn(move || writer.write_all(&vec![0; 16 << 20]));
    let path = format!("/dev/fd/{}", reader.as_raw_fd());
    assert_refused(
        fed_datasets::read_corpus(path.as_ref(), &parse_flags("")),
        "NUL bytes",
    );
    drop(reader);
    assert!(writing.join().unwrap().is_err(), "the whole pipe was read");
}
