//! A `DatasetReader` from outside the crate.

use std::io::BufRead;

use fed_datasets::{
    DatasetReader, Format, Header, ParseError, ParseResult, ParsedFile, ReadOptions, Recording,
    TextFile,
};
use fed_keystrokes::{Key, Millis, Press, Sample};

use crate::fixtures::*;

/// A `KEYLOG 1` line, then a `code/hold/flight` line per press, in a file named `<user>+<n>.log`.
struct KeylogReader;

impl DatasetReader for KeylogReader {
    fn matches_signature(&self, header: &Header, _: &ReadOptions) -> bool {
        header.line == "KEYLOG 1"
    }

    fn read_file(&self, file: &TextFile, _: &Header, _: &ReadOptions) -> ParseResult {
        let mut presses = Vec::new();
        for (line_number, line) in (1..).zip(file.open_reader()?.lines()).skip(1) {
            let line = line.map_err(|error| file.wrap_io_error(error))?;
            let problem = || ParseError::Unusable(format!("line {line_number} is malformed"));
            presses.push(parse_press(&line).ok_or_else(problem)?);
        }
        let recording = Recording {
            user: None,
            start_ms: 0.0,
            samples: vec![Sample { presses }],
        };
        let parsed = ParsedFile::new(Format::Custom("keylog"), vec![recording]);
        Ok((parsed, Default::default()))
    }

    fn parse_user<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.split_once('+').map(|(user, _)| user)
    }
}

fn parse_press(line: &str) -> Option<Press> {
    let mut fields = line.split('/');
    Some(Press {
        key: Key::from_code(fields.next()?.parse().ok()?),
        hold: Millis::new(fields.next()?.parse().ok()?),
        flight: Millis::new(fields.next()?.parse().ok()?),
    })
}

#[test]
fn custom_reader_gets_user_grouping_and_plausibility_checks() {
    let read_logs = |hold_ms: u32| {
        let log = |count| format_table("KEYLOG 1", 0..count, |_| format!("65/{hold_ms}/150"));
        let files = [
            ("ana+1.log", log(12)),
            ("ana+2.log", log(0)),
            ("bo+1.log", log(20)),
        ];
        fed_datasets::read_corpus_with(
            create_directory(&files).path(),
            &parse_flags(""),
            &[&KeylogReader],
        )
    };
    let dataset = read_logs(90).unwrap();
    assert_eq!(summarize_corpus(&dataset.corpus), "ana:12 bo:20");
    assert_eq!(
        Vec::from_iter(dataset.formats),
        [(Format::Custom("keylog"), 3)]
    );
    assert_refused(read_logs(2), "median hold is 2 ms");
}
