//! The syntax of cron expressions, and the ticks that they give.

use super::*;
use crate::Cron;

fn parse(expression: &str) -> Result<Cron, String> {
    Cron::parse(expression, "UTC".parse().unwrap()).map_err(|error| error.to_string())
}

/// The first ticks after Monday, 4 January 2027. What is left off a time is zero.
#[track_caller]
fn check(expression: &str, expected: &str) {
    let cron = parse(expression).unwrap();
    let mut now = at(0);
    for text in expected.split(", ") {
        now = cron.next_after(now).unwrap();
        let expected = time(&format!("{text}{}", &"0000-00-00 00:00:00Z"[text.len()..]));
        assert_eq!(cron.zone().format(now), cron.zone().format(expected), "{expression}");
    }
}

#[track_caller]
fn refused(expression: &str, expected: &str) {
    let error = parse(expression).unwrap_err();
    assert!(error.contains(expected), "{expression}: {error}");
}

#[test]
fn five_fields_are_unix_cron() {
    check("0,30 9 * * *", "2027-01-04 09:00, 2027-01-04 09:30, 2027-01-05 09:00");
    check("1-10/3 0 * * *", "2027-01-04 00:01, 2027-01-04 00:04, 2027-01-04 00:07, 2027-01-04 00:10");
    check("0-10/10,30 1 * * *", "2027-01-04 01:00, 2027-01-04 01:10, 2027-01-04 01:30");
    check("45/10 * ? * ?", "2027-01-04 00:45, 2027-01-04 00:55, 2027-01-04 01:45");
    check("0 0 */2 * *", "2027-01-05, 2027-01-07");
    check("0 0 1 */3 *", "2027-04-01, 2027-07-01");
    check("0 0 1 feb,Dec *", "2027-02-01, 2027-12-01");
    check("0 0 29 2 *", "2028-02-29, 2032-02-29");
    check("0 0 31 * *", "2027-01-31, 2027-03-31");
    check("0 0 * * FRI-SUN", "2027-01-08, 2027-01-09, 2027-01-10, 2027-01-15");
    for sunday in ["0 0 * * 0", "0 0 * * 7", " 0\t0  * * sun ", "@weekly"] {
        check(sunday, "2027-01-10, 2027-01-17");
    }
    check("@hourly", "2027-01-04 01:00, 2027-01-04 02:00");
    check("@daily", "2027-01-05, 2027-01-06");
    check("@monthly", "2027-02-01, 2027-03-01");
    check("@yearly", "2028-01-01, 2029-01-01");
}

#[test]
fn in_unix_cron_either_day_field_matches() {
    check("0 0 13 * 5", "2027-01-08, 2027-01-13, 2027-01-15");
    check("0 0 31 2 MON", "2027-02-01, 2027-02-08");
}

#[test]
fn a_day_field_that_begins_with_a_star_narrows_the_other() {
    check("0 0 */2 * MON", "2027-01-11, 2027-01-25, 2027-02-01");
    check("0 0 13 * */5", "2027-06-13, 2027-08-13");
    check("0 0 1-31/2 * MON", "2027-01-05, 2027-01-07, 2027-01-09, 2027-01-11");
}

#[test]
fn names_may_be_written_out() {
    check("0 0 * * Tuesday-thurs", "2027-01-05, 2027-01-06, 2027-01-07, 2027-01-12");
    check("0 0 1 April,SEPT *", "2027-04-01, 2027-09-01");
    check("0 0 0 1 November-February/3 ?", "2027-02-01, 2027-11-01");
    check("0 0 0 ? * FRIDAY#3", "2027-01-15");
}

#[test]
fn a_step_may_span_its_field_and_no_more() {
    check("*/60 */24 * * *", "2027-01-05, 2027-01-06");
    for expression in
        ["*/61 * * * *", "0 0,*/25 * * *", "0 0 */32 * *", "0 0 1 1/13 *", "0 0 * * */8", "0/61 * * * * ?"]
    {
        refused(expression, "AMQ_SCHEDULED_PERIOD");
    }
}

#[test]
fn six_or_seven_fields_are_quartz() {
    check("0/20 * * * * ?", "2027-01-04 00:00:20, 2027-01-04 00:00:40, 2027-01-04 00:01");
    check("0 0 0 ? * 1", "2027-01-10, 2027-01-17");
    check("0 0 0 ? * 7", "2027-01-09, 2027-01-16");
    check("0 0 0 ? * L", "2027-01-09, 2027-01-16");
    check("0 0 0 ? * 2/3", "2027-01-07, 2027-01-11");
    check("0 0 0 * * 2 *", "2027-01-11");
    check("0 0 0 ? * 6L", "2027-01-29, 2027-02-26");
    check("0 0 0 ? * 6#3", "2027-01-15, 2027-02-19");
    check("0 0 0 ? * MON#5", "2027-03-29, 2027-05-31");
    check("0 0 0 L * ?", "2027-01-31, 2027-02-28");
    check("0 0 0 LW * ?", "2027-01-29, 2027-02-26, 2027-03-31");
    check("0 0 0 L-3 * ?", "2027-01-28, 2027-02-25");
    check("0 0 0 L-30 * ?", "2027-03-01, 2027-05-01");
    check("0 0 0 L-1W * ?", "2027-01-29, 2027-02-26, 2027-03-30, 2027-04-29, 2027-05-31");
    check("0 0 0 15W 5,8 ?", "2027-05-14, 2027-08-16");
    check("0 0 0 1W 5 ?", "2027-05-03");
    check("0 0 0 1 1 ? 2029,2040", "2029-01-01, 2040-01-01");
}

#[test]
fn quartz_ranges_may_run_over_the_end() {
    check("0 0 23-1 * * ?", "2027-01-04 01:00, 2027-01-04 23:00, 2027-01-05 00:00");
    check("0 0 0 1 NOV-FEB/3 ?", "2027-02-01, 2027-11-01");
    check("0 0 0 ? * SAT-MON", "2027-01-09, 2027-01-10, 2027-01-11, 2027-01-16");
}

#[test]
fn springs_expressions_work_unless_they_number_weekdays() {
    check("0 0 0 * * SAT,SUN", "2027-01-09, 2027-01-10");
    check("0 0 0 * * FRI#2", "2027-01-08");
    check("0 0 0 13 * FRI", "2027-08-13, 2028-10-13");
    for weekday in ["1", "1-5", "5L", "5#2", "*/2", "MON,3"] {
        refused(&format!("0 0 9 * * {weekday}"), "Use names");
    }
}

#[test]
fn a_refusal_names_the_field() {
    refused("", "but this has 0");
    refused("* * * *", "but this has 4");
    refused("* * * * * ? * *", "but this has 8");
    refused("@reboot", "is none of @hourly");
    refused("60 * * * *", "\"60\" is not a valid minute field, which takes 0 to 59");
    refused("*/0 * * * *", "minute field");
    refused("5-1 * * * *", "minute field");
    refused("1,,2 * * * *", "minute field");
    refused("0 24 * * *", "hour field");
    refused("0 0 32 * *", "day-of-month field");
    refused("0 0 0 * *", "day-of-month field");
    refused("0 0 * 13 *", "month field");
    refused("0 0 * * 8", "weekday field");
    refused("0 0 * * MONDAI", "weekday field");
    refused("0 0 * MONDAY *", "month field");
    refused("60 * * * * ?", "second field");
    refused("0 0 0 L-31 * ?", "day-of-month field");
    refused("0 0 0 ? * 0", "weekday field, which takes 1 (Sunday) to 7");
    refused("0 0 0 ? * 2#6", "weekday field");
    refused("0 0 0 * * ? soon", "year field");
    refused(&"1,".repeat(600), "longer than the limit");
}

#[test]
fn an_expression_is_described_in_english() {
    for (expression, words) in [
        ("30 9 * * 1,5", "At 09:30, on Monday and Friday."),
        ("0 30 9 ? * 2,6", "At 09:30, on Monday and Friday."),
        ("0 0 12 ? * 6#3", "At 12:00, on the 3rd Friday of the month."),
        ("0 0 12 L-3 * ?", "At 12:00, 3 days before the last day of the month."),
        ("0 0 13 * 5", "At 00:00, on day 13 or Friday."),
        ("*/5 * * * *", "Every 5 minutes."),
    ] {
        assert_eq!(parse(expression).unwrap().describe(), words);
    }
}

#[test]
fn no_expression_panics_or_goes_back_in_time() {
    let pieces = [
        "*", "*", "*", "?", "0", "1", "2", "7", "31", "59", "65535", "-", "/", ",", "#", "L", "W", "MON",
        "FEB", "+", "é",
    ];
    let mut random = fastrand::Rng::with_seed(2);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let mut fields = vec!["*".to_owned(); random.usize(5..=7)];
        let odd = random.usize(..fields.len());
        fields[odd] = (0..random.usize(1..5)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        if let Ok(cron) = parse(&fields.join(" ")) {
            assert!(cron.next_after(at(0)).is_none_or(|tick| tick > at(0)), "{fields:?}");
            assert!(!cron.describe().is_empty());
            accepted += 1;
        }
    }
    assert!(accepted > 1000, "{accepted}");
}
