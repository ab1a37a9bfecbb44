//! Where two readings fit, the reader stops and names the flag that settles it.

use crate::fixtures::*;

#[test]
fn ambiguous_direction_needs_down_value() {
    let text = format_table("key,state,time", 0..40, |n| {
        format!("a,{},{}", n % 2, n / 2 * 250 + n % 2 * 100)
    });
    assert_refused(read_text(&text, ""), "add --down-value 0 or --down-value 1");
    for (flag, hold) in [("--down-value 0", 100), ("--down-value 1", 150)] {
        assert_eq!(
            collect_presses(&read_text(&text, flag).unwrap())[0]
                .hold
                .unwrap()
                .get(),
            hold
        );
    }
}

#[test]
fn ambiguous_or_implausible_unit_needs_time_unit() {
    let log = |hold: u64, step: u64| {
        format_table("key,down,up", 0..20, |n| {
            format!(
                "{},{},{}",
                ["a", "b"][n as usize % 2],
                n * step,
                n * step + hold
            )
        })
    };
    assert_refused(
        read_text(log(400_000, 900_000), ""),
        "add --time-unit us or --time-unit ticks",
    );
    assert_refused(
        read_text(log(2, 5), ""),
        "no unit of time gives plausible holds; add --time-unit",
    );
    let resolved = read_text(log(400_000, 900_000), "--time-unit ticks").unwrap();
    assert_eq!(collect_presses(&resolved)[0].hold.unwrap().get(), 40);
    assert_eq!(resolved.diagnostics.format_summary(), None);
}

#[test]
fn duplicate_role_needs_column_flag() {
    let text = format_table(
        "key,event,time,timestamp",
        list_events(&generate_strokes(30)),
        |(time, down, s)| {
            format!(
                "{},{},{},{time}",
                s.w3c,
                if down { "down" } else { "up" },
                time * 2
            )
        },
    );
    assert_refused(
        read_text(&text, ""),
        "--column time=3 for \"time\" or --column time=4",
    );
    for flag in ["--column time=4", "--column time=TimeStamp"] {
        assert_eq!(
            collect_presses(&read_text(&text, flag).unwrap()),
            to_presses(&generate_strokes(30))
        );
    }
}

#[test]
fn ambiguous_flight_column_needs_column_flag() {
    let text = "key,dwell,flight\na,100,\nb,90,150\n";
    assert_refused(
        read_text(text, ""),
        "--column flight=3 if from the previous press",
    );
    for (flag, flight) in [("--column flight=3", 150), ("--column gap=flight", 250)] {
        assert_eq!(
            collect_presses(&read_text(text, flag).unwrap())[1]
                .flight
                .unwrap()
                .get(),
            flight
        );
    }
    assert_refused(
        read_text("key,time,hold\na,100,90\n", ""),
        "--column down=2",
    );
}

#[test]
fn unknown_columns_are_mapped_by_flag() {
    let text = format_press_log(30).replace("key,down,up", "tecla,abajo,arriba");
    let resolved = read_text(
        &text,
        "--column key=tecla --column down=abajo --column up=3",
    )
    .unwrap();
    assert_eq!(
        collect_presses(&resolved),
        to_presses(&generate_strokes(30))
    );

    let headerless = format_table("", generate_strokes(30), |s| {
        format!("ann,{},{},{}", s.w3c, s.down, s.up)
    });
    assert_refused(read_text(&headerless, ""), "--column ROLE=COLUMN");
    let resolved = read_text(
        &headerless,
        "--column user=1 --column key=2 --column down=3 --column up=4",
    );
    assert_eq!(summarize_corpus(&resolved.unwrap().corpus), "ann:30");
    assert_refused(
        read_text(format_press_log(9), "--column user=who"),
        "names no column",
    );
}

#[test]
fn scan_codes_are_not_taken_for_virtual_keys() {
    let text = format_table("code,down,up", 0..60, |n| {
        format!("{},{},{}", [30, 18, 57, 24][n % 4], n * 200, n * 200 + 90)
    });
    assert_refused(read_text(text, ""), "perhaps scan codes");
}

#[test]
fn ambiguous_date_needs_date_order() {
    let log = |dates: &[&str]| {
        format_table("key,down,up", dates.iter().zip('a'..), |(date, key)| {
            format!("{key},{date}/2024 10:00:00.100,{date}/2024 10:00:00.200")
        })
    };
    let typed = |dates, flags| -> String {
        let presses = collect_presses(&read_text(log(dates), flags).unwrap());
        presses
            .iter()
            .filter_map(|p| p.key.to_character())
            .collect()
    };
    let either = ["01/02", "02/01"];
    assert_refused(
        read_text(log(&either), ""),
        "--date-order mdy or --date-order dmy",
    );
    assert_eq!(typed(&either, "--date-order mdy"), "ab");
    assert_eq!(typed(&either, "--date-order dmy"), "ba");
    assert_eq!(typed(&["01/02", "02/01", "13/01"], ""), "bca");
    assert_eq!(typed(&["01/02", "02/01", "01/13"], ""), "acb");
}
