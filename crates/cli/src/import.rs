use belfry_api_model::{JobDetails, Sent};
use belfry_connectors::{ImportError, NewJob, OldJob, OldJobs, RemoteError, RemoteUrl, Verdict};
use belfry_message::Address;
use clap::Args;
use serde::Serialize;

use crate::failure::{Failure, Kind, Outcome};
use crate::table::Column::Left;
use crate::table::Table;
use crate::{Context, Run, output, text};

const TIME: &str = "AMQ_SCHEDULED_TIME";

/// The start of 2190, shortly before cron's calendar ends. A job is made for this time, paused, and only
/// then given its own, so it cannot fire in between. One that still has it is from a run that was cut short.
const PARKED_UNTIL: &str = "6942585600000";

#[derive(Args)]
#[command(after_help = "--timezone must be the zone that ActiveMQ runs in: cron jobs keep it.")]
pub(crate) struct Import {
    /// ActiveMQ's STOMP connector, such as stomp://old-broker:61613
    // Text, because clap would repeat a bad address with its password.
    source: String,
    /// The login to ActiveMQ
    #[arg(long, value_name = "NAME")]
    username: Option<String>,
    #[arg(long, env = "ACTIVEMQ_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// List what would be imported, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Import jobs that show no body. JMS map, object and stream messages look so, and would arrive empty
    #[arg(long)]
    empty_bodies: bool,
}

#[derive(Serialize)]
struct Report {
    jobs: Vec<Row>,
    hidden: u64,
}

#[derive(Serialize)]
struct Row {
    id: String,
    destination: String,
    result: Fate,
    due_at: Option<u64>,
    notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Fate {
    Imported,
    WouldImport,
    /// Belfry has the job, or had it. It stays as it is.
    ImportedBefore,
    Ended,
    LeftOut,
}

impl Run for Import {
    fn run(self, context: &Context) -> Outcome {
        let source = self.source()?;
        // Reading can take minutes, which would be wasted if Belfry is not there.
        context.api.get(&["jobs"]).query("limit", 1).call()?;
        let OldJobs { jobs, hidden } = read(&source, context)?;
        let mut report = Report { jobs: Vec::new(), hidden };
        for job in jobs {
            let row = self.import(job, context).map_err(|failure| {
                let imported = text::counted(report.count(Fate::Imported), "job");
                failure.leaving(&format!("{imported} came over, and a second run brings the rest"))
            });
            report.jobs.push(row?);
        }
        report.print(context, self.dry_run)?;
        report.verdict()
    }
}

impl Import {
    fn source(&self) -> Outcome<RemoteUrl> {
        let url: RemoteUrl =
            self.source.parse().map_err(|cause| Kind::Usage.because(format!("SOURCE: {cause}")))?;
        let (user, password) = url.login().unwrap_or_default();
        let user = self.username.as_deref().unwrap_or(user);
        let password = Some(password).filter(|given| !given.is_empty()).or(self.password.as_deref());
        match (user, password) {
            ("", Some(_)) => Err(Kind::Usage.because("ActiveMQ's password needs --username")),
            ("", None) => Ok(url.clone()),
            _ => Ok(url.clone().with_login(user, password.unwrap_or_default())),
        }
    }

    fn import(&self, job: OldJob, context: &Context) -> Outcome<Row> {
        let OldJob { id, destination, verdict, mut notes } = job;
        let fate = match &verdict {
            Verdict::Import(job) => self.place(&id, job, &mut notes, context),
            Verdict::Ended => Ok(Fate::Ended),
            Verdict::Lost(reason) => Err(Kind::Refused.because(reason)),
        };
        let result = match fate {
            Ok(fate) => fate,
            Err(Failure { kind: Kind::Refused | Kind::Usage, cause }) => {
                notes = vec![cause];
                Fate::LeftOut
            }
            Err(failure) => return Err(failure),
        };
        let due_at = match (verdict, result) {
            (Verdict::Import(job), Fate::Imported | Fate::WouldImport) => Some(job.due.as_millis()),
            _ => None,
        };
        Ok(Row { id: id.to_string(), destination, result, due_at, notes })
    }

    fn place(&self, id: &str, job: &NewJob, notes: &mut Vec<String>, context: &Context) -> Outcome<Fate> {
        let is_half_made = match context.api.get(&["jobs", id]).call() {
            Ok(answer) => {
                let here = answer.json::<JobDetails>()?.job;
                if here.schedule.get(TIME).is_none_or(|time| time != PARKED_UNTIL) {
                    let [ours, theirs] =
                        [here.due_at, job.due.as_millis()].map(|time| context.zone.show(time));
                    let has_parted = here.paused && ours != theirs;
                    *notes = Vec::from_iter(
                        has_parted.then(|| format!("due {ours} here, but by now {theirs} in ActiveMQ")),
                    );
                    return Ok(Fate::ImportedBefore);
                }
                true
            }
            Err(Failure { kind: Kind::NotFound, .. }) => false,
            Err(failure) => return Err(failure),
        };
        if job.may_lack_body && !self.empty_bodies {
            return Err(Kind::Refused.because(
                "it shows no body, as a JMS map, object or stream message would; see --empty-bodies",
            ));
        } else if job.properties.iter().any(|(name, _)| name == "vhost") {
            return Err(Kind::Refused.because("it has a property named vhost, which the HTTP API cannot set"));
        } else if self.dry_run {
            return Ok(Fate::WouldImport);
        } else if !is_half_made && park(id, job, context)?.duplicate {
            *notes = vec!["it has since fired or been cancelled here".to_owned()];
            return Ok(Fate::ImportedBefore);
        }
        context.api.post(&["jobs", id, "pause"]).call()?;
        unpark(id, job, context).map(|()| Fate::Imported)
    }
}

/// Gives a parked job its own time. A cron job may have none.
fn unpark(id: &str, job: &NewJob, context: &Context) -> Outcome {
    let given =
        |wanted| job.schedule.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str());
    let change = |name: &str, value: &str| {
        context.api.post(&["jobs", id, "reschedule"]).send_json(&serde_json::json!({ name: value })).map(drop)
    };
    match change(TIME, given(TIME).unwrap_or_default()) {
        // The time has passed by now, which is refused for a job that recurs.
        Err(Failure { kind: Kind::Refused | Kind::Usage, .. }) => match given("AMQ_SCHEDULED_CRON") {
            Some(_) => change(TIME, ""),
            None => change("AMQ_SCHEDULED_DELAY", "0"),
        },
        outcome => outcome,
    }
}

fn read(source: &RemoteUrl, context: &Context) -> Outcome<OldJobs> {
    let zone = match &context.zone.chosen {
        Some(name) => name.parse().map_err(|error| Kind::Usage.because(format!("--timezone: {error}")))?,
        None => belfry_scheduler::Zone::local(),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Kind::Other.because(error.to_string()))?;
    runtime.block_on(OldJobs::read(source, &zone, context.api.timeout)).map_err(|error| {
        let kind = match error {
            ImportError::Remote(RemoteError::Refused(_)) => Kind::Refused,
            ImportError::Remote(RemoteError::NotStomp | RemoteError::Unreadable(_)) => Kind::Other,
            ImportError::Remote(_) => Kind::Unreachable,
            ImportError::OtherBroker(_) | ImportError::LostReplies => Kind::Other,
        };
        kind.because(format!("{source}: {error}")).leaving("nothing was imported")
    })
}

/// Makes the job, due in the far future. The duplicate id keeps it from coming back with a second
/// run after it has fired or been cancelled here.
fn park(id: &str, job: &NewJob, context: &Context) -> Outcome<Sent> {
    let collection = if matches!(job.destination, Address::Queue(_)) { "queues" } else { "topics" };
    let request = context.api.post(&[collection, job.destination.name(), "messages"]);
    let request = request.query("BELFRY_JOB_ID", id).query("BELFRY_DEDUP_ID", format!("import:{id}"));
    let headers = job.schedule.iter().filter(|(name, _)| name != TIME).chain(&job.properties);
    let request = headers.fold(request, |request, (name, value)| request.query(name, value));
    request.query(TIME, PARKED_UNTIL).send(&job.body)?.json()
}

impl Report {
    fn count(&self, fate: Fate) -> u64 {
        self.jobs.iter().filter(|row| row.result == fate).count() as u64
    }

    fn print(&self, context: &Context, dry_run: bool) -> Outcome {
        if self.jobs.is_empty() {
            output::note(
                "ActiveMQ shows no job; it hides any whose time to live has passed since it was sent",
            );
        }
        if context.output.json {
            return output::write_line(&text::json(self));
        }
        let mut table = Table::new(["ID", "DESTINATION", "NEXT", "RESULT", "NOTES"].map(Left));
        for Row { id, destination, result, due_at, notes } in &self.jobs {
            let next = due_at.map(|time| context.zone.show(time)).unwrap_or_default();
            table.push([id.clone(), destination.clone(), next, text::plain(result), notes.join("; ")]);
        }
        output::write(table.take("").as_bytes())?;
        let (verb, fate) =
            if dry_run { ("Would import", Fate::WouldImport) } else { ("Imported", Fate::Imported) };
        let (new, old) = (text::counted(self.count(fate), "job"), self.count(Fate::ImportedBefore));
        output::write_line(&format!(
            "{verb} {new}, paused; {old} had been imported before. ActiveMQ still fires its own."
        ))
    }

    fn verdict(&self) -> Outcome {
        let (left_out, hidden) = (self.count(Fate::LeftOut), self.hidden);
        let shortfalls = [
            (left_out > 0).then(|| format!("left out {}", text::counted(left_out, "job"))),
            (hidden > 0).then(|| {
                let jobs = text::counted(hidden, "more job");
                format!("ActiveMQ hides {jobs}, whose time to live has passed since the send")
            }),
        ];
        match shortfalls.into_iter().flatten().collect::<Vec<_>>() {
            none if none.is_empty() => Ok(()),
            shortfalls => Err(Kind::Other.because(shortfalls.join("; "))),
        }
    }
}
