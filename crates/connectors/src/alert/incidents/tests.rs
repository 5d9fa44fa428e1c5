//! When incidents raise alerts, on a simulated clock.

use super::*;

const TIMING: Timing =
    Timing { repeat_interval: Duration::from_secs(900), recover_after: Duration::from_secs(60) };

/// One queue or connector, scanned once a second.
struct Story {
    key: IncidentKey,
    incidents: Incidents,
    second: u64,
    /// A queue shows its problem at every scan. A connector reports it once.
    present: Option<Observation>,
    raised: Vec<(u64, DueAlert)>,
}

impl Story {
    fn new(problem: Problem) -> Self {
        let key = IncidentKey { problem, name: "orders".into() };
        Self { key, incidents: Incidents::default(), second: 0, present: None, raised: Vec::new() }
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_millis(1_900_000_000_000 + self.second * 1000)
    }

    fn fail(&mut self, error: &str) {
        let is_counted = matches!(self.key.problem, Problem::Held | Problem::DeadLettered);
        let count = self.present.as_ref().map_or(0, |present| present.count) + u64::from(is_counted);
        let observation =
            Observation { failed_at: self.now(), error: Some(error.to_owned()), count, queue: None };
        self.incidents.observe(self.key.clone(), observation.clone(), self.now());
        self.present = Some(observation).filter(|_| self.key.problem.is_of_queue());
    }

    fn recover(&mut self) {
        self.present = None;
        self.incidents.clear(|_, _| true, self.now());
    }

    fn restart(&mut self) {
        self.incidents = serde_json::from_str(&serde_json::to_string(&self.incidents).unwrap()).unwrap();
    }

    fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            if let Some(present) = self.present.clone() {
                self.incidents.observe(self.key.clone(), present, self.now());
            }
            let due = self.incidents.take_due(TIMING, self.now());
            self.raised.extend(due.into_iter().map(|due| (self.second, due)));
            self.second += 1;
        }
    }
}

/// Each alert is given as its second, its stage, the error and the count.
#[track_caller]
fn check(problem: Problem, steps: &str, expected: &str) {
    let mut story = Story::new(problem);
    for step in steps.split("; ") {
        match step.split_once(' ').unwrap_or((step, "")) {
            ("fail", error) => story.fail(error),
            ("recover", _) => story.recover(),
            ("restart", _) => story.restart(),
            ("wait", seconds) => story.wait(seconds.parse().unwrap()),
            ("clock", second) => story.second = second.parse().unwrap(),
            _ => panic!("no step {step}"),
        }
    }
    story.wait(5000);
    let line = |(second, DueAlert { stage, latest, .. }): &(u64, DueAlert)| {
        format!("{second} {stage:?} {} {}", latest.error.as_deref().unwrap(), latest.count)
    };
    assert_eq!(story.raised.iter().map(line).collect::<Vec<_>>().join("; "), expected);
}

#[test]
fn a_problem_that_merely_lasts_is_raised_once() {
    check(Problem::Held, "fail a", "0 Began a 1");
    check(Problem::Stopped, "fail a", "0 Began a 0");
    check(Problem::TooOld, "fail a; wait 2000; fail b", "0 Began a 0");
}

#[test]
fn new_failures_wait_for_the_interval_and_share_one_alert() {
    check(Problem::Held, "fail a; wait 5; fail b; wait 5; fail c", "0 Began a 1; 900 Repeated c 3");
    check(Problem::Outage, "fail a; wait 2000; fail b", "0 Began a 0; 2000 Repeated b 0");
}

#[test]
fn recovery_is_raised_once_it_has_lasted() {
    check(Problem::DeadLettered, "fail a; wait 10; recover", "0 Began a 1; 70 Resolved a 0");
    check(
        Problem::Stopped,
        "fail a; wait 1; recover; wait 59; fail b; wait 1; recover",
        "0 Began a 0; 121 Resolved b 0",
    );
    check(
        Problem::Held,
        "fail a; wait 1; recover; wait 61; fail b",
        "0 Began a 1; 61 Resolved a 0; 62 Began b 1",
    );
    check(Problem::Stopped, "recover", "");
}

#[test]
fn a_failure_that_is_over_by_the_next_scan_is_still_raised() {
    check(Problem::DeadLettered, "fail a; recover", "0 Began a 0; 60 Resolved a 0");
    check(Problem::FileFailed, "fail a; wait 1; fail b; fail c; recover", "0 Began a 1; 61 Resolved c 3");
}

#[test]
fn a_restart_neither_repeats_nor_forgets() {
    check(Problem::Held, "fail a; wait 2000; restart", "0 Began a 1");
    check(Problem::Stopped, "fail a; wait 2000; restart; fail a", "0 Began a 0");
    check(
        Problem::Stopped,
        "fail a; wait 9; restart; fail a; wait 9; fail b",
        "0 Began a 0; 900 Repeated b 0",
    );
    check(Problem::Held, "fail a; wait 5; fail b; restart", "0 Began a 1; 900 Repeated b 2");
    check(Problem::FileFailed, "fail a; wait 5; restart; fail b", "0 Began a 1; 900 Repeated b 2");
    check(Problem::Outage, "fail a; wait 5; recover; wait 5; restart", "0 Began a 0; 65 Resolved a 0");
}

#[test]
fn a_clock_that_is_set_back_silences_nothing() {
    check(Problem::Held, "clock 90000; fail a; wait 1; clock 0; fail b", "90000 Began a 1; 900 Repeated b 2");
    check(Problem::Held, "clock 90000; fail a; wait 1; recover; clock 0", "90000 Began a 1; 60 Resolved a 0");
}

#[test]
fn the_stored_form_stays_readable() {
    let stored = r#"[[{"problem":"dead-lettered","name":"orders"},{"began_at":1,"latest":{"failed_at":2,"error":"e","count":3,"queue":"DLQ.orders"},"alerts":1,"told_at":4,"has_news":true,"clear_since":null}]]"#;
    assert_eq!(serde_json::to_string(&serde_json::from_str::<Incidents>(stored).unwrap()).unwrap(), stored);
}

#[test]
fn alerts_keep_their_order_and_their_rate_whatever_happens() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut story =
            Story::new(random.choice([Problem::Held, Problem::Outage, Problem::FileFailed]).unwrap());
        story.fail("first");
        for step in 0..60 {
            match random.u8(..5) {
                0 | 1 => story.fail(&step.to_string()),
                2 => story.recover(),
                3 => story.restart(),
                _ => story.wait(random.u64(..500)),
            }
        }
        story.recover();
        story.wait(61);

        let stages: Vec<_> = story.raised.iter().map(|(second, due)| (*second, due.stage)).collect();
        assert_eq!((stages[0].1, stages[stages.len() - 1].1), (Stage::Began, Stage::Resolved), "seed {seed}");
        for (&(before, earlier), &(second, stage)) in stages.iter().zip(&stages[1..]) {
            assert_eq!(earlier == Stage::Resolved, stage == Stage::Began, "seed {seed}: {stages:?}");
            assert!(stage != Stage::Repeated || second - before >= 900, "seed {seed}: {stages:?}");
        }
        assert_eq!(story.incidents.len(), 0, "seed {seed}");
    }
}
