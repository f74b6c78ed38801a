//! `pinnace doctor`.

mod checks;

use self::checks::{Check, Lack};
use crate::say;

/// The status is 1 only if no image can run at all.
pub fn run() -> u8 {
    let checks = checks::examine();
    for Check { name, needed_for, outcome } in &checks {
        match outcome {
            Ok(finding) => say!(stdout, "ok       {name:10}  {finding}"),
            Err(Lack { finding, fix }) => {
                let needed_for = needed_for.unwrap_or("everything");
                say!(
                    stdout,
                    "missing  {name:10}  {finding}\n{:21}needed for: {needed_for}\n{0:21}fix: {fix}",
                    ""
                )
            }
        }
    }
    checks.iter().any(|it| it.needed_for.is_none() && it.outcome.is_err()).into()
}
