//! The troubles that somebody should hear of, and which of them have been announced.

use sqlx::Row;

use crate::database::row::Columns;
use crate::{Catalog, EnvName, Result, Run, Timestamp, View};

/// What is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TroubleKind {
    /// The last sweep failed on a dataset or a followed directory.
    Failing,
    /// The brake stopped it.
    Braked,
    /// A copied table waits for an operator.
    Waiting,
    /// An erasure request is past its deadline.
    Overdue,
}

/// The names are a stored format.
const KINDS: [(TroubleKind, &str); 4] = [
    (TroubleKind::Failing, "failing"),
    (TroubleKind::Braked, "braked"),
    (TroubleKind::Waiting, "waiting"),
    (TroubleKind::Overdue, "overdue"),
];

impl TroubleKind {
    fn name(self) -> &'static str {
        KINDS[self as usize].1
    }
}

/// One trouble. Its cause may change while it lasts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trouble {
    /// Where it is.
    pub environment: String,
    /// What is wrong.
    pub kind: TroubleKind,
    /// A dataset as `ENV/NAME`, `ENV/` for the followed directories, or an erasure's id.
    pub subject: String,
    /// The cause, or an erasure's scope. It is empty for one that has ended.
    pub detail: String,
}

impl Trouble {
    fn key(&self) -> (&str, TroubleKind, &str) {
        (&self.environment, self.kind, &self.subject)
    }
}

impl View {
    /// The troubles now, and those that have been announced. Each list is in order.
    async fn troubles(&mut self, only: Option<&EnvName>, now: Timestamp) -> Result<[Vec<Trouble>; 2]> {
        let query = sqlx::query(
            "SELECT * FROM (
                 SELECT environment, CASE WHEN braked = 1 THEN 'braked' ELSE 'failing' END AS kind,
                        environment || '/' || name AS subject, last_error AS detail, CAST(0 AS BIGINT) AS is_announced
                 FROM sweep_states WHERE last_error IS NOT NULL
                 UNION ALL SELECT environment, 'failing', environment || '/', root_error, 0
                 FROM totals WHERE root_error IS NOT NULL
                 UNION ALL SELECT environment, 'waiting', environment || '/' || name, COALESCE(flag, ''), 0
                 FROM datasets WHERE copy_of IS NOT NULL
                 UNION ALL SELECT environment, 'overdue', CAST(id AS TEXT), scope, 0
                 FROM erasures WHERE is_active = 1 AND deadline < $2 AND environment IN (SELECT name FROM environments)
                 UNION ALL SELECT environment, kind, subject, '', 1 FROM alerts
             ) troubles WHERE $1 IS NULL OR environment = $1",
        );
        let query = query.bind(only.map(EnvName::as_str)).bind(now.timestamp_micros());
        let mut lists = [Vec::new(), Vec::new()];
        for row in query.fetch_all(self.connection()).await? {
            let name: String = row.try_get("kind")?;
            let Some(&(kind, _)) = KINDS.iter().find(|(_, known)| *known == name) else { continue };
            let (environment, subject) = (row.try_get("environment")?, row.try_get("subject")?);
            let trouble = Trouble { environment, kind, subject, detail: row.try_get("detail")? };
            lists[usize::from(row.flag("is_announced")?)].push(trouble);
        }
        lists.iter_mut().for_each(|list| list.sort());
        Ok(lists)
    }

    async fn mark_announced(&mut self, begun: &[Trouble], ended: &[Trouble]) -> Result<()> {
        let insert = "INSERT INTO alerts (environment, kind, subject) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        let delete = "DELETE FROM alerts WHERE environment = $1 AND kind = $2 AND subject = $3";
        for (sql, troubles) in [(insert, begun), (delete, ended)] {
            for Trouble { environment, kind, subject, .. } in troubles {
                sqlx::query(sql).bind(environment).bind(kind.name()).bind(subject).execute(self.connection()).await?;
            }
        }
        Ok(())
    }
}

impl Catalog {
    /// The troubles that have begun since the last announcement, and those that have ended. They now count as announced,
    /// so that of several workers only one gets them.
    pub async fn take_news(&self, only: Option<&EnvName>, now: Timestamp) -> Result<[Vec<Trouble>; 2]> {
        let mut view = self.lock().await?;
        let [current, announced] = view.troubles(only, now).await?;
        let only_in = |these: &[Trouble], others: &[Trouble]| -> Vec<_> {
            these.iter().filter(|one| others.binary_search_by_key(&one.key(), Trouble::key).is_err()).cloned().collect()
        };
        let (begun, ended) = (only_in(&current, &announced), only_in(&announced, &current));
        view.mark_announced(&begun, &ended).await?;
        view.transaction.commit().await?;
        Ok([begun, ended])
    }

    /// Takes back [`Catalog::take_news`] after a failure to deliver, so that the next sweep tries again.
    pub async fn return_news(&self, [begun, ended]: &[Vec<Trouble>; 2]) -> Result<()> {
        let mut view = self.lock().await?;
        view.mark_announced(ended, begun).await?;
        Ok(view.transaction.commit().await?)
    }
}

impl Run {
    /// Whether the run's pass is over and nothing in it has failed. Of all the runs of a pass, only one gets a yes.
    ///
    /// A dataset that a run of another pass is working on is left to that pass.
    pub async fn take_success_of_the_pass(&self) -> Result<bool> {
        let (environment, name) = self.scope_filter();
        let take = sqlx::query(
            "UPDATE runs SET success_reported = 1 WHERE id = $1 AND success_reported = 0
               AND NOT EXISTS (SELECT 1 FROM runs r JOIN run_totals t ON t.run_id = r.id WHERE r.pass = $1 AND t.errors > 0)
               AND NOT EXISTS (
                   SELECT 1 FROM leases l JOIN sweep_states s ON s.environment = l.environment AND s.name = l.name
                   LEFT JOIN runs holder ON holder.id = l.held_by
                   WHERE ($2 IS NULL OR l.environment = $2) AND ($3 IS NULL OR l.name = $3)
                     AND (s.last_error IS NOT NULL OR l.done_for < $1 AND COALESCE(holder.pass, $1) = $1))",
        );
        Ok(take.bind(self.pass).bind(environment).bind(name).execute(&self.catalog.work).await?.rows_affected() == 1)
    }
}
