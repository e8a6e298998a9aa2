//! What a simulation prints.

use serde_json::json;

use super::*;

fn replay(rows: &str, options: &[&str]) -> Ran {
    simulate(format!("{HEADER}{rows}"), options)
}

#[test]
fn each_timepoint_is_shown_after_its_charges_until_nothing_is_owed() {
    let rows: String = (0..5).map(|timepoint| format!("{},smoothed,1500\n", timepoint * 30)).collect();
    let ran = replay(&rows, &["--size", "10", "--format", "json"]).ok().says("interactive-delay for 30s");
    let after_the_charges = json!({"at_seconds": 150, "usage": 0.0, "carry_forward": 6000.0, "percent_10m": 100.0,
        "percent_60m": 100.0 / 6.0, "percent_24h": 100.0 / 144.0, "stage": "none"});
    let rows = ran.json();
    assert_eq!((&rows[4]["stage"], &rows[5]), (&json!("interactive-delay"), &after_the_charges));
    assert_eq!((rows.as_array().unwrap().len(), &rows[24]["carry_forward"]), (25, &json!(300.0)));
}

#[test]
fn a_large_job_goes_through_every_stage() {
    let ran = replay("0,background,432000\n", &["--size", "F2", "--format", "csv"]).ok().says("paid after 60h");
    let ran = ran.says("interactive-delay for 50m, interactive-rejection for 23h, background-rejection for 36h");
    assert_eq!(ran.out.lines().nth(1), Some("0,150.0,0.0,250.0,250.0,250.0,background-rejection"));
    assert!(!ran.err.contains('█'), "a chart is only for a terminal");
}

#[test]
fn the_table_is_rounded_and_starts_at_the_first_charge() {
    let ran = replay("1800000010.5,interactive,100\n", &["--size", "f2"]).ok().says("Never throttled.");
    let first = Vec::from_iter(ran.out.lines().nth(2).unwrap().split_whitespace());
    assert_eq!(first, ["1800000000", "10.000", "0.000", "8.333", "1.389", "0.058", "none"]);
}

#[test]
fn without_a_size_it_takes_the_smallest_that_never_throttles() {
    for (cost, size) in [(7680, "F2"), (7681, "F4"), (61_441, "F32"), (8_000_000, "4096")] {
        let ran = replay(&format!("0,interactive,{cost}\n"), &[]).ok().says("Never throttled.");
        ran.says(&format!("at size {size},")).says(&format!("never have throttled is {size}."));
    }
    replay("0,smoothed,1000000000\n", &[]).ok().says("Even the largest size");
}

#[test]
fn a_simulation_that_is_too_long_is_refused_before_any_row() {
    let ran = replay("0,background,1000000000\n", &["--size", "F2"]).exits(2).says("at most 400 days");
    assert_eq!(ran.says("F2 would take 5788 days").says("throttled is 16384").out, "");
    replay("0,background,1\n1800000000,background,1\n", &[]).exits(2).says("check that times are in seconds");
}

#[test]
fn a_bad_size_or_path_is_bad_input() {
    for size in ["F3", "0", "-2", "NaN"] {
        replay("0,background,1\n", &["--size", size]).exits(2).says("give F2, F4");
    }
    User::new().run(&["capacity", "simulate", "absent.csv"]).exits(2).says("absent.csv can't be read");
}
