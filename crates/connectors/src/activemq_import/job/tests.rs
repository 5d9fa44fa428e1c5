//! How ActiveMQ's schedules are translated.

use super::*;

/// Monday 2030-01-07 10:00 UTC.
const NOW: u64 = 1_894_010_400_000;
const HOUR: u64 = 3_600_000;

fn translate(id: &str, headers: &[(&str, &str)], next: u64) -> OldJob {
    let all = [("original-destination", "/queue/a")].iter().chain(headers);
    let headers = all.map(|(name, value)| header(name, value)).collect();
    let reply = Reply { id: id.into(), headers, body: "body".into() };
    let next = NextTime { at: Timestamp::from_millis(next), is_exact: true };
    OldJob::new(&reply, Some(next), false, &"UTC".parse().unwrap(), Timestamp::from_millis(NOW))
}

/// The schedule without the headers' prefixes, and the notes.
fn schedule(headers: &[(&str, &str)], next: u64) -> (String, String) {
    let OldJob { verdict, notes, .. } = translate("ID:old-1-2-3:1:1:1:7", headers, next);
    let Verdict::Import(job) = verdict else { panic!("{verdict:?}") };
    let words =
        job.schedule.iter().map(|(name, value)| format!("{}={value}", name.rsplit('_').next().unwrap()));
    (words.collect::<Vec<_>>().join(" "), notes.join("; "))
}

fn reason(id: &str, headers: &[(&str, &str)]) -> String {
    match translate(id, headers, NOW + HOUR).verdict {
        Verdict::Lost(reason) => reason,
        verdict => panic!("{verdict:?}"),
    }
}

#[test]
fn remaining_repeats_follow_from_the_next_time() {
    let sent = (NOW - 1).to_string();
    let headers = [(DELAY, "1000"), (PERIOD, "3600000"), (REPEAT, "10"), ("timestamp", &sent)];
    let first = NOW + 1000;
    for (next, left) in [
        (first, 10),
        (first - 9000, 10),
        (first + 3 * HOUR + 900, 7),
        (first + 3 * HOUR - 9000, 7),
        (first + 99 * HOUR, 0),
    ] {
        let (words, notes) = schedule(&headers, next);
        assert_eq!(words, format!("TIME={next} PERIOD=3600000 REPEAT={left}"));
        assert_eq!(notes.starts_with(&format!("{left} of 10 repeats")), left < 10, "{notes}");
    }
}

#[test]
fn a_count_that_cannot_be_worked_out_is_kept() {
    let (words, notes) = schedule(&[(PERIOD, "5"), (REPEAT, "3"), ("timestamp", "0")], NOW);
    assert!(words.ends_with("REPEAT=3") && notes.contains("no timestamp"), "{words} {notes}");
    assert!(schedule(&[(PERIOD, "5"), (REPEAT, "-7"), ("timestamp", "9")], NOW).0.ends_with("REPEAT=-1"));
    assert!(
        schedule(&[(DELAY, "5"), (REPEAT, "3"), ("timestamp", "9")], NOW).0.ends_with("PERIOD=0 REPEAT=3")
    );
}

#[test]
fn a_delay_puts_off_only_a_cron_jobs_first_tick() {
    let next = NOW + 25 * HOUR;
    let expected = format!("CRON=0 * * * * TIMEZONE=UTC TIME={next}");
    assert_eq!(schedule(&[(CRON, "0 * * * *"), (DELAY, "86400000")], next + 500), (expected, String::new()));
}

#[test]
fn a_cron_job_keeps_its_repeats_for_each_tick() {
    let headers = [(CRON, "0 * * * *"), (PERIOD, "300000"), (REPEAT, "2")];
    let expected = ("CRON=0 * * * * TIMEZONE=UTC DELAY=0 PERIOD=300000 REPEAT=2".to_owned(), String::new());
    assert_eq!(schedule(&headers, NOW + HOUR), expected);
    assert_eq!(schedule(&headers, NOW + HOUR + 300_000), expected);
    assert!(reason("ID:old-1-2-3:9", &headers).contains("one tick's repeats"));
}

#[test]
fn a_tick_at_another_time_points_to_the_zone() {
    let (_, notes) = schedule(&[(CRON, "0 12 * * *")], NOW + HOUR);
    assert!(
        notes.contains("12:00:00 +00:00, but Mon 2030-01-07 11:00:00") && notes.contains("zone"),
        "{notes}"
    );
}

#[test]
fn what_cannot_be_brought_over_says_why() {
    assert!(reason("a", &[(CRON, "0 0 31 2 *")]).contains("never fire"));
    assert!(reason("a", &[(CRON, "0 24 * * *")]).contains("no real time"));
    assert!(reason("a", &[(DELAY, "-5")]).starts_with("AMQ_SCHEDULED_DELAY is \"-5\""));
    assert!(reason("a", &[("original-destination", "/remote-temp-queue/x")]).contains("temporary"));
}
