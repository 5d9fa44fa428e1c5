//! Schedule headers as lines of `name:value`. `now` and `late` set the clock, in milliseconds.
#![no_main]

use belfry_message::{ControlHeaders, Timestamp};
use belfry_scheduler::{Cron, Plan, Schedule, Settings};

/// The end of the year 9999.
const LATEST: u64 = 253_402_300_799_999;
const FIRINGS: usize = 4;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let headers = input.lines().filter_map(|line| line.split_once(':'));
    let control_headers: ControlHeaders =
        headers.map(|(name, value)| (name.to_owned(), value.into())).collect();
    let text = |name| control_headers.get(name)?.as_text();
    let millis = |name| text(name)?.parse::<u64>().ok().filter(|&millis| millis <= LATEST);
    let now = Timestamp::from_millis(millis("now").unwrap_or(1_800_000_000_000));
    let settings = Settings { timezone: "America/New_York".parse().expect("it is a zone"), max_burst: 1000 };

    if let Some(Ok(cron)) =
        text("AMQ_SCHEDULED_CRON").map(|text| Cron::parse(text, settings.timezone.clone()))
    {
        assert!(!cron.describe().is_empty());
    }
    let Ok(Some(schedule)) = Schedule::from_control_headers(&control_headers, true, &settings, now) else {
        return;
    };
    let plan = schedule.start(now).expect("a schedule that is accepted fires");
    assert!(plan.next_due() >= now, "it is due in the past");
    fire_on_time(plan.clone());
    fire_late(plan, millis("late").unwrap_or(86_400_000));
});

fn fire_on_time(mut plan: Plan) {
    let announced = plan.upcoming(FIRINGS);
    assert!(announced.is_sorted());
    for due in announced {
        assert_eq!(Plan::decode(&plan.encode()).as_ref(), Ok(&plan));
        assert_eq!(plan.fire(due, Timestamp::EPOCH).occurrence.map(|copy| copy.due), Some(due));
    }
}

fn fire_late(mut plan: Plan, late: u64) {
    let now = Timestamp::from_millis(plan.next_due().as_millis() + late);
    for _ in 0..FIRINGS {
        let before = plan.clone();
        if before.next_due() > now || plan.fire(now, now).finished {
            return;
        }
        assert!(plan != before && plan.next_due() >= before.next_due(), "{before:?} became {plan:?}");
    }
}
