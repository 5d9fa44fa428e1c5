//! Reading a schedule from headers, and refusing a bad one.

use super::*;
use crate::{ignores_schedule, is_schedule_header};

fn first_due(name: &str, value: Value, delayed_exchange: bool) -> Result<Option<u64>, String> {
    let schedule = read(&[(name.to_owned(), value)].into_iter().collect(), delayed_exchange)?;
    Ok(schedule.map(|schedule| schedule.start(at(0)).unwrap().next_due().as_millis() - START))
}

#[track_caller]
fn refused(headers: &str, expected: &str) {
    let error = read(&control_headers(headers), false).unwrap_err();
    assert!(error.starts_with(expected), "{headers}: {error}");
}

#[test]
fn a_delay_may_be_any_integer_or_decimal_text() {
    use Value::*;
    for value in [I8(99), I16(99), I32(99), I64(99), U8(99), U16(99), U32(99), U64(99), "99".into()] {
        assert_eq!(first_due("AMQ_SCHEDULED_DELAY", value.clone(), false), Ok(Some(100)), "{value:?}");
    }
    for value in [F64(99.0), Bool(true), Timestamp(99), Binary("99".into()), List(Vec::new())] {
        assert!(first_due("AMQ_SCHEDULED_DELAY", value.clone(), false).is_err(), "{value:?}");
    }
    assert_eq!(first_due("AMQ_SCHEDULED_DELAY", Null, false), Ok(None));
}

#[test]
fn every_spelling_of_a_time_is_that_time() {
    let millis = START as i64 + 1500;
    for name in
        ["AMQ_SCHEDULED_TIME", "_AMQ_SCHED_DELIVERY", "x-opt-delivery-time", "x-opt-scheduled-enqueue-time"]
    {
        for value in [Value::I64(millis), Value::Timestamp(millis), millis.to_string().into()] {
            assert_eq!(first_due(name, value, false), Ok(Some(1500)), "{name}");
        }
    }
    for text in ["2027-01-04T00:00:01.5Z", "2027-01-04T01:00:01.500+01:00", "2027-01-04 00:00:01.499001z"] {
        assert_eq!(first_due("AMQ_SCHEDULED_TIME", text.into(), false), Ok(Some(1500)), "{text}");
    }
}

#[test]
fn annotations_mean_what_the_headers_do() {
    let annotated = "x-opt-delivery-delay=5; x-opt-delivery-period=7; x-opt-delivery-repeat=2; x-opt-delivery-cron=@daily";
    assert_eq!(schedule(annotated), schedule("D=5; P=7; R=2; C=@daily"));
    assert_eq!(schedule("x-opt-delivery-delay=5; D=5"), schedule("D=5"));
    refused("x-opt-delivery-delay=9; D=5", "x-opt-delivery-delay: it contradicts AMQ_SCHEDULED_DELAY");
}

#[test]
fn a_past_time_is_now_and_a_past_annotation_is_nothing() {
    assert_eq!(first_due("AMQ_SCHEDULED_TIME", "1700000000000".into(), false), Ok(Some(0)));
    assert_eq!(first_due("x-opt-delivery-time", "1700000000000".into(), false), Ok(None));
    assert_eq!(schedule("x-opt-delivery-time=1700000000000; D=5"), schedule("D=5"));
    assert_eq!(schedule("_AMQ_SCHED_DELIVERY=0; D=5"), schedule("D=5"));
}

#[test]
fn x_delay_counts_on_a_delayed_exchange_only() {
    assert_eq!(first_due("x-delay", Value::I32(99), true), Ok(Some(100)));
    assert_eq!(first_due("x-delay", Value::F64(99.9), true), Ok(Some(100)));
    assert_eq!(first_due("x-delay", Value::I64(1 << 33), true), Ok(Some((1 << 33) + 1)));
    assert_eq!(first_due("x-delay", Value::I32(0), true), Ok(None));
    assert_eq!(first_due("x-delay", Value::I64(-99), true), Ok(None));
    assert!(first_due("x-delay", "soon".into(), true).unwrap_err().starts_with("x-delay: \"soon\""));
    assert_eq!(first_due("x-delay", Value::I32(99), false), Ok(None));
    assert_eq!(first_due("x-delay", "soon".into(), false), Ok(None));
}

#[test]
fn headers_that_ask_for_no_wait_make_no_job() {
    for headers in ["", "R=5", "T=0; BELFRY_MISSED=all"] {
        assert_eq!(read(&control_headers(headers), false), Ok(None), "{headers}");
    }
}

#[test]
fn a_senders_own_job_id_switches_off_activemqs_headers_only() {
    let copy = control_headers("scheduledJobId=1; D=5; C=nonsense");
    assert_eq!(read(&copy, false), Ok(None));
    assert!(ignores_schedule(&copy));
    assert_eq!(schedule("scheduledJobId=1; D=5; x-opt-delivery-delay=9"), schedule("D=9"));
    assert!(!ignores_schedule(&control_headers("scheduledJobId=1; x-opt-delivery-delay=9")));
    assert!(!ignores_schedule(&control_headers("D=5")));
    assert_eq!(schedule("scheduledJobId=1; BELFRY_OCCURRENCE=1; D=5"), schedule("D=5"));
}

#[test]
fn a_job_id_alone_is_a_job_due_now() {
    let schedule = schedule("BELFRY_JOB_ID=nightly report");
    assert_eq!(schedule.job_id(), Some("nightly report"));
    assert_eq!(since_start(schedule.start(at(7)).unwrap().upcoming(9)), [7]);
}

#[test]
fn schedule_headers_are_removed_from_copies() {
    for name in
        ["AMQ_SCHEDULED_CRON", "_AMQ_SCHED_DELIVERY", "x-opt-delivery-delay", "x-delay", "BELFRY_JOB_ID"]
    {
        assert!(is_schedule_header(name), "{name}");
    }
    for name in ["scheduledJobId", "x-opt-delivery-time", "BELFRY_DUE_TIME", "AMQ_SCHEDULED_OTHER"] {
        assert!(!is_schedule_header(name), "{name}");
    }
}

#[test]
fn a_refusal_names_the_header_and_the_reason() {
    for value in ["", " 5", "1.5", "5s", "0x10"] {
        refused(&format!("D={value}"), &format!("AMQ_SCHEDULED_DELAY: {value:?} is not a whole number"));
    }
    refused("P=-1", "AMQ_SCHEDULED_PERIOD: \"-1\" is negative");
    refused("D=5; x-opt-delivery-delay=-1", "x-opt-delivery-delay: \"-1\" is negative");
    refused(
        "D=9223372036854775807",
        "AMQ_SCHEDULED_DELAY: \"9223372036854775807\" milliseconds reach beyond",
    );
    refused("D=253402300799999", "AMQ_SCHEDULED_DELAY: the first firing would be beyond the year 9999");
    refused("T=2027-01-05T09:00:00", "AMQ_SCHEDULED_TIME: \"2027-01-05T09:00:00\" is neither");
    refused("T=-5", "AMQ_SCHEDULED_TIME: \"-5\" is before 1970");
    refused("P=5; R=-2", "AMQ_SCHEDULED_REPEAT: \"-2\" is neither");
    refused("R=-1", "AMQ_SCHEDULED_REPEAT: -1 (endless) needs");
    refused("D=5; P=0; R=-1", "AMQ_SCHEDULED_REPEAT: -1 (endless) needs");
    refused("C=@daily; P=5; R=-1", "AMQ_SCHEDULED_REPEAT: -1 (endless) cannot go with cron");
    refused("D=5; R=1000", "AMQ_SCHEDULED_REPEAT: 1001 copies would be due at once, and the limit is 1000");
    refused("C=@daily; R=1000", "AMQ_SCHEDULED_REPEAT: 1001 copies");
    refused("C=0 0 31 2 *", "AMQ_SCHEDULED_CRON: \"0 0 31 2 *\" can never fire");
    refused("C=0 0 0 * * ? 2026", "AMQ_SCHEDULED_CRON: \"0 0 0 * * ? 2026\" can never fire");
    refused("C=60 * * * *", "AMQ_SCHEDULED_CRON: \"60\" is not a valid minute field");
    refused("C=@daily; BELFRY_TIMEZONE=Mars/Base", "BELFRY_TIMEZONE: \"Mars/Base\" is not a time zone");
    refused("C=@daily; BELFRY_TIMEZONE=Etc/Unknown", "BELFRY_TIMEZONE: \"Etc/Unknown\" is not a time zone");
    refused("D=5000; BELFRY_UNTIL=@4000", "BELFRY_UNTIL: the job can never fire");
    refused("C=@daily; BELFRY_UNTIL=@4000", "BELFRY_UNTIL: the job can never fire");
    refused("D=5; BELFRY_MISSED=some", "BELFRY_MISSED: \"some\" is none of once, all and skip");
    refused("BELFRY_JOB_ID=", "BELFRY_JOB_ID: the id is empty");
    refused("BELFRY_JOB_ID=a\nb", "BELFRY_JOB_ID: the id contains a control character");
    refused(&format!("BELFRY_JOB_ID={}", "a".repeat(257)), "BELFRY_JOB_ID: the id is longer");
}

#[test]
fn the_limits_themselves_are_accepted() {
    assert_eq!(plan("D=5; R=999").upcoming(2000).len(), 1000);
    assert_eq!(plan("P=5; R=5000").upcoming(9000).len(), 5001);
    assert_eq!(schedule(&format!("BELFRY_JOB_ID={}", "a".repeat(256))).job_id().unwrap().len(), 256);
}

#[test]
fn a_plans_headers_give_the_same_plan() {
    for headers in [
        "D=0",
        "D=0; R=2",
        "x-opt-delivery-delay=5",
        "T=@9000; P=5; R=-1; BELFRY_UNTIL=@99000; BELFRY_MISSED=skip",
        "C=0 9 * * MON; D=5; P=7; R=2; BELFRY_TIMEZONE=US/Eastern; BELFRY_MISSED=all",
    ] {
        let again = read(&plan(headers).headers().into_iter().collect(), false).unwrap().unwrap();
        assert_eq!(again.start(at(0)).unwrap(), plan(headers), "{headers}");
    }
    assert_eq!(plan("x-opt-delivery-delay=5").headers(), [("AMQ_SCHEDULED_DELAY".to_owned(), Value::I64(5))]);
}
