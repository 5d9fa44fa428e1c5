//! Creates a broker's schema, and upgrades an older one.

use crate::DatabaseError;
use crate::error::Result;
use crate::session::Session;

/// The version that the last of the scripts leaves.
pub(crate) const VERSION: i32 = 2;

pub(crate) const CREATE_VERSION_1: &str = include_str!("schema.sql");
const TO_VERSION_2: &str = include_str!("schema_2.sql");

/// The token of a lease that has never been taken.
const NEW_TOKEN: i64 = 0;

/// Statements that are sent together are one transaction, so no node sees a new schema at an earlier version.
pub(crate) async fn create(session: &Session) -> Result<()> {
    Ok(session.client.batch_execute(&format!("{CREATE_VERSION_1};{}", upgrade_script(NEW_TOKEN))).await?)
}

/// Only the holder of the lease upgrades, so an older node that is active goes on until it is stopped.
pub(crate) async fn upgrade(session: &mut Session, token: i64) -> Result<()> {
    if version(session).await? < VERSION {
        tracing::info!("upgrading the tables to version {VERSION}");
        session.client.batch_execute(&upgrade_script(token)).await?;
        if version(session).await? < VERSION {
            return Err(DatabaseError::Fenced);
        }
        tracing::info!("upgraded the tables to version {VERSION}");
    }
    Ok(())
}

pub(crate) async fn version(session: &mut Session) -> Result<i32> {
    match session.one("SELECT number FROM version", &[]).await?.try_get(0)? {
        found if found > VERSION => Err(DatabaseError::NewerSchema { found, known: VERSION }),
        found => Ok(found),
    }
}

fn upgrade_script(token: i64) -> String {
    format!("SELECT set_config('belfry.token', '{token}', true);{TO_VERSION_2}")
}
