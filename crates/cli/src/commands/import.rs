//! `belfry import-activemq`: copies ActiveMQ's pending jobs into Belfry, paused.
//!
//! The API cannot create a paused job. So each job is created as a placeholder that is due in the far
//! future, then paused, and only then given its real time. That way it cannot fire in between.

use belfry_api_model::{JobDetails, Sent};
use belfry_connectors::{ImportError, NewJob, OldJob, OldJobs, RemoteError, RemoteUrl, Verdict};
use belfry_message::Address;
use belfry_scheduler::header_names::{CRON, DELAY, JOB_ID, TIME};
use clap::Args;
use serde::Serialize;

use crate::context::{Context, Run};
use crate::error::{CliError, CliResult, ErrorKind};
use crate::output::table::Column::Left;
use crate::output::table::Table;
use crate::{output, text};

/// The due time of a placeholder: the start of 2190, shortly before cron's calendar ends.
/// A job that still has it is left over from an interrupted run.
const PLACEHOLDER_TIME: &str = "6942585600000";

/// The arguments of `import-activemq`.
#[derive(Args)]
#[command(after_help = "--timezone must be the zone that ActiveMQ runs in: cron jobs keep it.")]
pub(crate) struct Import {
    /// ActiveMQ's STOMP connector, such as stomp://old-broker:61613
    // Parsed later, because clap's error would repeat a bad address with its password.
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

/// The result of an import, which `--json` prints as it is.
#[derive(Serialize)]
struct ImportReport {
    jobs: Vec<ImportRow>,
    /// How many jobs ActiveMQ has but does not show.
    hidden: u64,
}

/// What happened to one of ActiveMQ's jobs.
#[derive(Serialize)]
struct ImportRow {
    id: String,
    destination: String,
    result: ImportStatus,
    due_at: Option<u64>,
    notes: Vec<String>,
}

/// Whether a job was imported, and if not, why.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum ImportStatus {
    Imported,
    WouldImport,
    /// Belfry has the job or once had it, so nothing is changed.
    ImportedBefore,
    /// The job has no firing left.
    Ended,
    /// The job cannot be imported. The notes say why.
    LeftOut,
}

impl Run for Import {
    fn run(self, context: &Context) -> CliResult {
        let source = self.source()?;
        // Reading can take minutes, which would be wasted if Belfry is not there.
        context.api.get(&["jobs"]).query("limit", 1).call()?;
        let OldJobs { jobs, hidden } = read(&source, context)?;
        let mut report = ImportReport { jobs: Vec::new(), hidden };
        for job in jobs {
            let row = self.import(job, context).map_err(|error| {
                let imported = text::counted(report.count(ImportStatus::Imported), "job");
                error.with_note(&format!("{imported} came over, and a second run brings the rest"))
            });
            report.jobs.push(row?);
        }
        report.print(context, self.dry_run)?;
        report.check_complete()
    }
}

impl Import {
    /// ActiveMQ's address, with the login from the address or from the flags.
    fn source(&self) -> CliResult<RemoteUrl> {
        let url: RemoteUrl =
            self.source.parse().map_err(|cause| ErrorKind::Usage.error(format!("SOURCE: {cause}")))?;
        let (user, password) = url.login().unwrap_or_default();
        let user = self.username.as_deref().unwrap_or(user);
        let password = Some(password).filter(|given| !given.is_empty()).or(self.password.as_deref());
        match (user, password) {
            ("", Some(_)) => Err(ErrorKind::Usage.error("ActiveMQ's password needs --username")),
            ("", None) => Ok(url.clone()),
            _ => Ok(url.clone().with_login(user, password.unwrap_or_default())),
        }
    }

    fn import(&self, job: OldJob, context: &Context) -> CliResult<ImportRow> {
        let OldJob { id, destination, verdict, mut notes } = job;
        let status = match &verdict {
            Verdict::Import(job) => self.create_job(&id, job, &mut notes, context),
            Verdict::Ended => Ok(ImportStatus::Ended),
            Verdict::Lost(reason) => Err(ErrorKind::Refused.error(reason)),
        };
        let result = match status {
            Ok(status) => status,
            Err(CliError { kind: ErrorKind::Refused | ErrorKind::Usage, cause }) => {
                notes = vec![cause];
                ImportStatus::LeftOut
            }
            Err(error) => return Err(error),
        };
        let due_at = match (verdict, result) {
            (Verdict::Import(job), ImportStatus::Imported | ImportStatus::WouldImport) => {
                Some(job.due.as_millis())
            }
            _ => None,
        };
        Ok(ImportRow { id: id.to_string(), destination, result, due_at, notes })
    }

    /// Creates the job unless Belfry already has it, or finishes one that an interrupted run left.
    fn create_job(
        &self,
        id: &str,
        job: &NewJob,
        notes: &mut Vec<String>,
        context: &Context,
    ) -> CliResult<ImportStatus> {
        let has_placeholder = match context.api.get(&["jobs", id]).call() {
            Ok(response) => {
                let existing = response.json::<JobDetails>()?.job;
                if existing.schedule.get(TIME).is_none_or(|time| time != PLACEHOLDER_TIME) {
                    let [ours, theirs] =
                        [existing.due_at, job.due.as_millis()].map(|time| context.format_time(time));
                    let times_differ = existing.paused && ours != theirs;
                    *notes = Vec::from_iter(
                        times_differ.then(|| format!("due {ours} here, but by now {theirs} in ActiveMQ")),
                    );
                    return Ok(ImportStatus::ImportedBefore);
                }
                true
            }
            Err(CliError { kind: ErrorKind::NotFound, .. }) => false,
            Err(error) => return Err(error),
        };
        if job.may_lack_body && !self.empty_bodies {
            return Err(ErrorKind::Refused.error(
                "it shows no body, as a JMS map, object or stream message would; see --empty-bodies",
            ));
        } else if job.properties.iter().any(|(name, _)| name == "vhost") {
            return Err(
                ErrorKind::Refused.error("it has a property named vhost, which the HTTP API cannot set")
            );
        } else if self.dry_run {
            return Ok(ImportStatus::WouldImport);
        } else if !has_placeholder && create_placeholder(id, job, context)?.duplicate {
            *notes = vec!["it has since fired or been cancelled here".to_owned()];
            return Ok(ImportStatus::ImportedBefore);
        }
        context.api.post(&["jobs", id, "pause"]).call()?;
        set_real_time(id, job, context).map(|()| ImportStatus::Imported)
    }
}

/// Gives a placeholder its real time. A cron job may have none, and then the time is removed.
fn set_real_time(id: &str, job: &NewJob, context: &Context) -> CliResult {
    let given =
        |wanted| job.schedule.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str());
    let change = |name: &str, value: &str| {
        context.api.post(&["jobs", id, "reschedule"]).send_json(&serde_json::json!({ name: value })).map(drop)
    };
    match change(TIME, given(TIME).unwrap_or_default()) {
        // The time has passed in the meantime, and the broker refuses a past time for a recurring job.
        Err(CliError { kind: ErrorKind::Refused | ErrorKind::Usage, .. }) => match given(CRON) {
            Some(_) => change(TIME, ""),
            None => change(DELAY, "0"),
        },
        result => result,
    }
}

/// Reads all pending jobs from ActiveMQ.
fn read(source: &RemoteUrl, context: &Context) -> CliResult<OldJobs> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| ErrorKind::Other.error(error.to_string()))?;
    runtime.block_on(OldJobs::read(source, &context.zone, context.api.timeout())).map_err(|error| {
        let kind = match error {
            ImportError::Remote(RemoteError::Refused(_)) => ErrorKind::Refused,
            ImportError::Remote(RemoteError::NotStomp | RemoteError::Unreadable(_)) => ErrorKind::Other,
            ImportError::Remote(_) => ErrorKind::Unreachable,
            ImportError::OtherBroker(_) | ImportError::LostReplies => ErrorKind::Other,
        };
        kind.error(format!("{source}: {error}")).with_note("nothing was imported")
    })
}

/// Creates the job, due in the far future. The deduplication id keeps a second run from
/// creating it again after it has fired or been cancelled here.
fn create_placeholder(id: &str, job: &NewJob, context: &Context) -> CliResult<Sent> {
    let collection = if matches!(job.destination, Address::Queue(_)) { "queues" } else { "topics" };
    let request = context.api.post(&[collection, job.destination.name(), "messages"]);
    let request = request.query(JOB_ID, id).query("BELFRY_DEDUP_ID", format!("import:{id}"));
    let headers = job.schedule.iter().filter(|(name, _)| name != TIME);
    let request = headers.fold(request, |request, (name, value)| request.query(name, value));
    // In the URL, the broker would refuse properties that look like settings, such as `x-max-length`.
    request.query(TIME, PLACEHOLDER_TIME).properties(&job.properties).send(job.body.clone())?.json()
}

impl ImportReport {
    fn count(&self, status: ImportStatus) -> u64 {
        self.jobs.iter().filter(|row| row.result == status).count() as u64
    }

    fn print(&self, context: &Context, dry_run: bool) -> CliResult {
        if self.jobs.is_empty() {
            output::note(
                "ActiveMQ shows no job; it hides any whose time to live has passed since it was sent",
            );
        }
        if context.output.json {
            return output::write_line(&text::json(self));
        }
        let mut table = Table::new(["ID", "DESTINATION", "NEXT", "RESULT", "NOTES"].map(Left));
        for ImportRow { id, destination, result, due_at, notes } in &self.jobs {
            let next = due_at.map(|time| context.format_time(time)).unwrap_or_default();
            table.push([id.clone(), destination.clone(), next, text::plain(result), notes.join("; ")]);
        }
        output::write(table.take("").as_bytes())?;
        let (verb, status) = if dry_run {
            ("Would import", ImportStatus::WouldImport)
        } else {
            ("Imported", ImportStatus::Imported)
        };
        let (new, old) = (text::counted(self.count(status), "job"), self.count(ImportStatus::ImportedBefore));
        output::write_line(&format!(
            "{verb} {new}, paused; {old} had been imported before. ActiveMQ still fires its own."
        ))
    }

    /// Fails if any of ActiveMQ's jobs did not come over.
    fn check_complete(&self) -> CliResult {
        let (left_out, hidden) = (self.count(ImportStatus::LeftOut), self.hidden);
        let shortfalls = [
            (left_out > 0).then(|| format!("left out {}", text::counted(left_out, "job"))),
            (hidden > 0).then(|| {
                let jobs = text::counted(hidden, "more job");
                format!("ActiveMQ hides {jobs}, whose time to live has passed since the send")
            }),
        ];
        match shortfalls.into_iter().flatten().collect::<Vec<_>>() {
            none if none.is_empty() => Ok(()),
            shortfalls => Err(ErrorKind::Other.error(shortfalls.join("; "))),
        }
    }
}
